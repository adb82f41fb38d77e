"""How discrete SAC acts and learns."""

from functools import partial

import torch
from torch import Tensor

from rl_runner.agents.driver import Loss, Objective
from rl_runner.agents.off_policy import OffPolicyAgent
from rl_runner.agents.optimizers import Adam
from rl_runner.agents.sac_discrete import losses
from rl_runner.agents.sac_discrete.policy import SoftActorCritic
from rl_runner.experience.collector import Decision
from rl_runner.experience.store import Batch
from rl_runner.interfaces import Observation


class SacDiscrete(OffPolicyAgent):
    policy: SoftActorCritic

    def act(self, observation: Observation, state: Tensor, first: Tensor) -> Decision:
        index = self.policy.choose(observation, deterministic=False)
        return Decision(self.policy.actions.to_action(index), state, {"action": index})

    def act_at_random(self, observation: Observation, state: Tensor, first: Tensor) -> Decision:
        index = self.policy.actions.legal(observation).float().multinomial(1).squeeze(1)
        return Decision(self.policy.actions.to_action(index), state, {"action": index})

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        """Return [B]. Only a termination stops the bootstrap; a time limit does not."""
        assert batch.next_obs
        policy, menu = self.policy, self.policy.menu(batch.next_obs)
        q = torch.minimum(*(target.of_menu(menu) for target in policy.targets))
        next_value = losses.soft_value(policy.log_probs(menu), q, policy.log_temperature.exp())
        return batch.reward + self.config.gamma * ~batch.terminated * next_value

    def loss(self, batch: Batch) -> Loss:
        """The networks share no weights, so the sum of their losses trains each on its own."""
        policy, features, action = self.policy, batch.observation.features, batch.extras["action"]
        with torch.no_grad():
            menu, temperature = policy.menu(batch.observation), policy.log_temperature.exp()
            q = torch.minimum(*(critic.of_menu(menu) for critic in policy.critics))
        taken_q = torch.stack([critic.of_actions(features, action) for critic in policy.critics])
        log_probs = policy.log_probs(menu)
        entropy = losses.entropy(log_probs.detach())
        terms = {
            "critic_loss": losses.critic_loss(taken_q, self.targets(batch)),
            "actor_loss": losses.actor_loss(log_probs, q, temperature),
        }
        if (share := self.config.target_entropy_share) is not None:
            terms["ent_coef_loss"] = losses.temperature_loss(
                policy.log_temperature, entropy, menu.legal, share
            )
        metrics = {"ent_coef": temperature, "entropy": entropy.mean(), "q": taken_q.mean()}
        return torch.stack(list(terms.values())).sum(), terms | metrics

    def objectives(self) -> dict[str, Objective]:
        config, policy = self.config, self.policy
        adam = partial(
            Adam,
            max_norm=config.max_grad_norm,
            max_value=config.max_grad_value,
            weight_decay=config.weight_decay,
        )
        optimizers = {"actor": adam(policy.actor.parameters())}
        optimizers |= {f"critic_{i}": adam(q.parameters()) for i, q in enumerate(policy.critics)}
        optimizers["temperature"] = Adam([policy.log_temperature])
        return {"loss": Objective(self.loss, optimizers)}

    def target_networks(self) -> tuple[torch.nn.Module, torch.nn.Module]:
        return self.policy.targets, self.policy.critics
