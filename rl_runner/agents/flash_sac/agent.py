"""How FlashSAC acts and learns. Every minibatch updates the critics, and some update the actor."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from rl_runner.agents.flash_sac import losses
from rl_runner.agents.flash_sac.policy import VALUE_LIMIT, FlashPolicy
from rl_runner.agents.flash_sac.trunk import BatchNorm, UnitLinear
from rl_runner.agents.optimizers import Adam, UnitAdam
from rl_runner.agents.soft import SoftAgent
from rl_runner.agents.updater import Loss, Objective, in_mode
from rl_runner.backends.runtime import Runtime
from rl_runner.experience.batch import Batch, Columns
from rl_runner.experience.collector import Decision
from rl_runner.interfaces import BatchedEnv, Observation, State
from rl_runner.networks.recall import RecallingTower

LEAST_DECAY = 1e-3  # A goal's reward is foreseen as if it faded at least this fast.


def held_noise(noise: Tensor, left: Tensor, longest: int) -> tuple[Tensor, Tensor]:
    """Keep noise[N, A] while it has steps left[N, 1], or else draw it anew. Return both.

    New noise is held for k steps, up to the longest, with a probability in proportion to 1/k².
    """
    odds = torch.arange(1.0, longest + 1, device=noise.device).square().reciprocal()
    more_steps = (odds.cumsum(0) < odds.sum() * torch.rand_like(left)).float().sum(1, keepdim=True)
    is_held = left > 0
    return noise.where(is_held, torch.randn_like(noise)), (left - 1).where(is_held, more_steps)


class FlashSac(SoftAgent):
    """The state that `act` carries is the actor's, then the noise, and then its steps left."""

    policy: FlashPolicy

    def __init__(self, config: Any, policy: FlashPolicy, env: BatchedEnv, runtime: Runtime) -> None:
        self.action_size = policy.bounds.middle.numel()
        for layer in policy.modules():
            if isinstance(layer, BatchNorm):
                layer.momentum = config.norm_momentum
        super().__init__(config, policy, env, runtime)
        self.reward_sums = torch.zeros(env.num_envs, device=runtime.device)
        if self.goals:  # HER gives success rewards early, so widen the value range now.
            horizon = 1 if self.goals.ends_at_goal else 1 / max(1 - config.gamma, LEAST_DECAY)
            policy.reward_scaler.make_room(torch.tensor(self.goals.best_reward * horizon))
        if self.demonstrations:
            policy.reward_scaler.make_room(torch.tensor(self.demonstrations.greatest_return))

    def act(self, observation: Observation, state: Tensor, first: Tensor) -> Decision:
        memory, noise, left = state.split([self.policy.state_size, self.action_size, 1], dim=1)
        noise, left = held_noise(noise, left, self.config.noise_steps)
        action, memory = self.policy.choose(observation, memory, first, noise)
        state = torch.cat([memory, noise, left], dim=1)
        return Decision(self.policy.bounds(action), state, {"action": action})

    def act_at_random(self, observation: Observation, state: Tensor, first: Tensor) -> Decision:
        action = 2 * torch.rand(len(state), self.action_size, device=state.device) - 1
        return Decision(self.policy.bounds(action), state, {"action": action})

    def critic_loss(self, batch: Batch) -> Loss:
        assert batch.next_obs
        assert batch.discount is not None
        policy, action = self.policy, batch.extras["action"]
        with torch.no_grad(), in_mode(policy.actor, training=False):
            gaussian = policy.actor(policy.actor.tower.recall(batch.next_obs, batch.next_past))
            next_action, next_log_prob = gaussian.squashed_sample()
        if self.config.joint_batch:
            logits, next_logits = self._logits_together(batch, next_action)
        else:
            critics, targets = policy.critics, policy.targets
            logits = critics(critics.tower.recall(batch.observation, batch.past), action)
            next_logits = targets(
                targets.tower.recall(batch.next_obs, batch.next_past), next_action
            )
        target = losses.soft_target(
            next_probs=next_logits.softmax(-1),
            bins=policy.bins,
            reward=policy.reward_scaler(batch.reward),
            discount=batch.discount,
            bonus=-policy.log_temperature.detach().exp() * next_log_prob,
            limit=VALUE_LIMIT,
        )
        loss = losses.critic_loss(logits, target)
        return loss, {"critic_loss": loss}

    def _logits_together(self, batch: Batch, next_action: Tensor) -> tuple[Tensor, Tensor]:
        """Pass present and next pairs as one batch, so that they share its statistics."""
        critics, targets = self.policy.critics, self.policy.targets

        def both(tower: RecallingTower) -> Tensor:
            assert batch.next_obs
            present = tower.recall(batch.observation, batch.past)
            return torch.cat([present, tower.recall(batch.next_obs, batch.next_past)])

        actions, size = torch.cat([batch.extras["action"], next_action]), len(next_action)
        logits = critics(both(critics.tower), actions)
        y = both(targets.tower)
        with in_mode(targets.twins, training=True):
            return logits[:, :size], targets(y, actions)[:, size:]

    def actor_loss(self, batch: Batch) -> Loss:
        policy = self.policy
        gaussian = policy.actor(policy.actor.tower.recall(batch.observation, batch.past))
        action, log_prob = gaussian.squashed_sample()
        with in_mode(policy.critics, training=False):
            y = policy.critics.tower.recall(batch.observation, batch.past).detach()
            q = torch.minimum(*policy.q(policy.critics(y, action))).mean()
        temperature, entropy = policy.log_temperature.exp(), -log_prob.mean()
        loss = -q - temperature.detach() * entropy

        # The temperature rises while the entropy is below that of a Gaussian of the target's std.
        wanted = self.action_size * 0.5 * math.log(2 * math.pi * math.e * self.config.target_std**2)
        temperature_loss = temperature * (entropy.detach() - wanted)
        scale = policy.reward_scaler.scale
        metrics = {"actor_loss": loss, "entropy": entropy, "ent_coef": temperature}
        metrics |= {"q": q / scale, "reward_scale": scale, "action_std": gaussian.std}
        return loss + temperature_loss, metrics

    def objectives(self) -> dict[str, Objective]:
        policy = self.policy
        actor = {"actor": self._adam(policy.actor), "temperature": Adam([policy.log_temperature])}
        return {
            "critic_loss": Objective(self.critic_loss, {"critic": self._adam(policy.critics)}),
            "actor_loss": Objective(self.actor_loss, actor, every=self.config.policy_delay),
        }

    def _adam(self, network: nn.Module) -> Adam:
        layers = list(network.modules())
        matrices = [layer.weight for layer in layers if isinstance(layer, UnitLinear)]
        kinds = (BatchNorm, nn.RMSNorm) if self.config.rescale_norms else ()
        norms: Any = [list(layer.parameters()) for layer in layers if isinstance(layer, kinds)]
        return UnitAdam(network.parameters(), matrices, self.config.max_grad_norm, norms)

    def target_networks(self) -> tuple[nn.Module, nn.Module]:
        return self.policy.targets, self.policy.critics

    def schedule(self, progress: float) -> dict[str, float]:
        floor = self.config.lr_floor
        falling = super().schedule(progress)["learning_rate"]
        return {"learning_rate": floor * self.config.learning_rate + (1 - floor) * falling}

    def observe_rewards(self, steps: Columns, counted: Tensor | None) -> None:
        """By default the sums run on past a time limit, as the critics' values do."""
        ended, scaler = steps["terminated"], self.policy.reward_scaler
        if self.config.restart_sums:
            ended = ended | steps["truncated"]
        ended = ended if counted is None else ended & counted
        sums = scaler.update(steps["reward"], ended, self.reward_sums, self.config.gamma, counted)
        self.reward_sums.copy_(sums)

    def to_stored(self, action: Tensor) -> Tensor:
        return self.policy.bounds.to_unit(action).clamp(-1, 1)

    def state_size(self) -> int:
        return self.policy.state_size + self.action_size + 1

    def state_dict(self) -> State:
        return super().state_dict() | {"reward_sums": self.reward_sums}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.reward_sums.copy_(state["reward_sums"])
