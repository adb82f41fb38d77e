"""How multi-agent DDPG acts and learns. Each minibatch updates the critics, and then each actor."""

from functools import partial

import torch
from torch import Tensor, nn

from rl_runner.agents.maddpg.policy import Member, TeamPolicy
from rl_runner.agents.off_policy import OffPolicyAgent
from rl_runner.agents.optimizers import Adam
from rl_runner.agents.updater import Loss, Objective
from rl_runner.experience.batch import Batch
from rl_runner.experience.collector import Decision
from rl_runner.interfaces import Observation


def next_noise(noise: Tensor, first: Tensor, theta: float, sigma: float | Tensor) -> Tensor:
    """Take one step of Ornstein-Uhlenbeck noise[N, A], which is 0 before an episode's first."""
    return (1 - theta) * noise * ~first.unsqueeze(-1) + sigma * torch.randn_like(noise)


class Maddpg(OffPolicyAgent):
    """The exploration noise is the state that `act` carries, so it is saved with the episodes."""

    policy: TeamPolicy

    def act(self, observation: Observation, state: Tensor, first: Tensor) -> Decision:
        noise = next_noise(state, first, self.config.noise_theta, self.scheduled["noise_sigma"])
        shares = (self.policy.shares(observation) + noise).clamp(0, 1)
        return Decision(self.policy.to_action(shares), noise, {"action": shares})

    def act_at_random(self, observation: Observation, state: Tensor, first: Tensor) -> Decision:
        shares = torch.rand_like(state)
        return Decision(self.policy.to_action(shares), state, {"action": shares})

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        """Return [agents, B]. Only a termination stops the bootstrap; a time limit does not."""
        assert batch.next_obs
        assert batch.discount is not None
        views, targets = self.policy.views(batch.next_obs), self.policy.targets
        actions = [member.logits(views).sigmoid() for member in targets]
        next_values = torch.stack([member.value(views, actions) for member in targets])
        return batch.reward.T + batch.discount * next_values

    def critic_loss(self, batch: Batch) -> Loss:
        views, actions = self.policy.views(batch.observation), self.stored_actions(batch)
        values = torch.stack([member.value(views, actions) for member in self.policy.members])
        errors = (values - self.targets(batch)).square().mean(1)
        return errors.sum(), {f"critic_loss_{m.name}": errors[m.index] for m in self.policy.members}

    def actor_loss(self, member: Member, batch: Batch) -> Loss:
        """Only the member's own action carries a gradient."""
        views, actions = self.policy.views(batch.observation), self.stored_actions(batch)
        if self.config.update_order == "leader_follower":
            with torch.no_grad():  # Those that learnt earlier in this turn act by their new actors.
                for other in self.policy.members:
                    if other is not member:
                        actions[other.index] = other.logits(views).sigmoid()
        logits = member.logits(views)
        actions[member.index] = logits.sigmoid()
        penalty = self.config.logit_penalty * logits.square().mean()
        loss = penalty - member.value(views, actions).mean()
        return loss, {f"actor_loss_{member.name}": loss}

    def stored_actions(self, batch: Batch) -> list[Tensor]:
        return list(batch.extras["action"].split(self.policy.action_sizes, dim=-1))

    def objectives(self) -> dict[str, Objective]:
        config, members = self.config, self.policy.members
        adam = partial(Adam, max_norm=config.max_grad_norm)
        factor = config.critic_learning_rate / config.learning_rate
        critics = {
            f"critic_{member.index}": adam(member.critic.parameters(), rate_factor=factor)
            for member in members
        }
        objectives = {"critic_loss": Objective(self.critic_loss, critics)}
        for member in sorted(members, key=lambda member: member.name != config.leader):
            actor = {f"actor_{member.index}": adam(member.actor.parameters())}
            objectives[f"actor_loss_{member.name}"] = Objective(
                partial(self.actor_loss, member), actor
            )
        return objectives

    def target_networks(self) -> tuple[nn.Module, nn.Module]:
        return self.policy.targets, self.policy.members

    def schedule(self, progress: float) -> dict[str, float]:
        config = self.config
        fallen = min(progress / config.noise_fraction, 1)
        sigma = config.noise_sigma + fallen * (config.noise_sigma_final - config.noise_sigma)
        return super().schedule(progress) | {"noise_sigma": sigma}

    def observe(self, observation: Observation) -> None:
        self.policy.normalizer.update(observation.features)

    def state_size(self) -> int:
        return sum(self.policy.action_sizes)
