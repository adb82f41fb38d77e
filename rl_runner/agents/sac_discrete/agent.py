"""How discrete SAC acts and learns."""

from functools import partial

import torch
from torch import Tensor

from rl_runner.agents.optimizers import Adam
from rl_runner.agents.sac_discrete import losses
from rl_runner.agents.sac_discrete.policy import SoftActorCritic
from rl_runner.agents.soft import SoftAgent
from rl_runner.agents.updater import Loss, Objective
from rl_runner.experience.batch import Batch
from rl_runner.experience.collector import Decision
from rl_runner.interfaces import Observation


class SacDiscrete(SoftAgent):
    policy: SoftActorCritic

    def act(self, observation: Observation, state: Tensor, first: Tensor) -> Decision:
        index, state = self.policy.step(observation, state, first, deterministic=False)
        return Decision(self.policy.actions.to_action(index), state, {"action": index})

    def act_at_random(self, observation: Observation, state: Tensor, first: Tensor) -> Decision:
        legal = self.policy.actions.legal(observation)
        index = torch.rand(legal.shape, device=legal.device).where(legal, -1).argmax(1)
        return Decision(self.policy.actions.to_action(index), state, {"action": index})

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        """Return [B]. Only a termination stops the bootstrap; a time limit does not."""
        assert batch.next_obs
        assert batch.discount is not None
        policy, menu = self.policy, self.policy.menu(batch.next_obs, batch.next_past)
        q = torch.minimum(*(target.of_menu(menu) for target in policy.targets))
        next_value = losses.soft_value(policy.log_probs(menu), q, policy.log_temperature.exp())
        return batch.reward + batch.discount * next_value

    def loss(self, batch: Batch) -> Loss:
        """The networks share no weights, so the sum of their losses trains each on its own."""
        policy, temperature = self.policy, self.policy.log_temperature.detach().exp()
        menu = policy.menu(batch.observation, batch.past)
        q, taken_q = policy.values(menu, batch.observation, batch.extras["action"])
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

    def to_stored(self, action: Tensor) -> Tensor:
        return self.policy.actions.to_index(action)

    def target_networks(self) -> tuple[torch.nn.Module, torch.nn.Module]:
        return self.policy.targets, self.policy.critics
