"""How PPO acts and learns. A feed-forward network is just one whose state is empty.

With several agents, each value, reward and log-probability has a last axis for them: see team.py.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rl_runner.agents.on_policy import OnPolicyAgent, Targets
from rl_runner.agents.optimizers import Adam
from rl_runner.agents.ppo import losses
from rl_runner.agents.ppo.policy import ActorCritic
from rl_runner.agents.returns import explained_variance, generalized_advantages
from rl_runner.agents.schedules import SCHEDULES
from rl_runner.agents.updater import Loss, Metrics, Objective
from rl_runner.backends import ranks
from rl_runner.backends.runtime import Runtime
from rl_runner.experience.batch import Batch
from rl_runner.experience.collector import Decision
from rl_runner.experience.rollout import Rollout
from rl_runner.interfaces import BatchedEnv, Observation, State


class Ppo(OnPolicyAgent):
    policy: ActorCritic
    per_sample = True

    def __init__(self, config: Any, policy: ActorCritic, env: BatchedEnv, runtime: Runtime) -> None:
        self.sequence_length = config.sequence_length if policy.has_memory else 1
        super().__init__(config, policy, env, runtime)
        self.reward_sums = torch.zeros(self.collector.episodes.returns.shape, device=runtime.device)

    def act(self, observation: Observation, state: Tensor, first: Tensor) -> Decision:
        head = self.policy.head
        distribution, value, state, _ = self.policy(observation.at(None), state, first[None])
        sample = head.sample(distribution[0])
        log_prob = head.log_prob(distribution[0], sample)
        extras = {"sample": sample, "log_prob": log_prob, "value": value[0]}
        action = head.to_action(sample)
        return Decision(action, self.policy.remember(state, action), extras)

    def targets(self, rollout: Rollout) -> Targets:
        value, valued = rollout["value"], self.valued(rollout)
        terminated, truncated = self.endings(rollout)
        advantage = generalized_advantages(
            reward=self.scaled_rewards(rollout),
            value=value,
            next_value=rollout.next_values(value, self.value_of),
            terminated=terminated,
            truncated=truncated,
            gamma=self.config.gamma,
            gae_lambda=self.config.gae_lambda,
        )
        targets = {"advantage": advantage, "return": advantage + value}
        counted = ... if valued is None else valued
        explained = explained_variance(value[counted], targets["return"][counted])
        return targets, {"explained_variance": explained}

    def loss(self, batch: Batch) -> Loss:
        observation, samples = batch.observation, batch.extras["sample"]
        outputs = self.policy(observation, batch.state, batch.first, samples)
        actor_loss, metrics = self.actor_loss(outputs.distribution, batch)
        returns = batch.extras["return"]
        value_loss = losses.value_loss(outputs.value, returns, self.value_weights(batch))
        loss = actor_loss + self.config.vf_coef * value_loss
        if auxiliary := self.auxiliary_loss(outputs.features, batch):
            loss, metrics = loss + auxiliary[0], metrics | auxiliary[1]
        return loss, metrics | {"value_loss": value_loss, "loss": loss}

    def auxiliary_loss(self, features: Tensor, batch: Batch) -> Loss | None:
        """A subclass returns a further term here, given the actor's features[T, B, D]."""
        return None

    def actor_loss(self, distribution: Tensor, batch: Batch) -> Loss:
        head, extras, clip_range = self.policy.head, batch.extras, self.scheduled["clip_range"]
        log_ratio = head.log_prob(distribution, extras["sample"]) - extras["log_prob"]
        ratio, advantage = log_ratio.exp(), extras["advantage"]
        weights = self.weights(batch)
        if self.config.normalize_advantage:
            whole = extras.get("advantage_mean"), extras.get("advantage_std")
            advantage = losses.standardize(advantage, weights, *whole)
        policy_loss = losses.clipped_policy_loss(ratio, advantage, clip_range, weights)
        entropy = head.entropy(distribution, weights)
        return policy_loss - self.config.ent_coef * entropy, {
            "policy_loss": policy_loss,
            "entropy": entropy,
            "approx_kl": losses.mean(ratio - 1 - log_ratio, weights),
            "clip_fraction": losses.mean(((ratio - 1).abs() > clip_range).float(), weights),
        }

    def minibatches(self) -> Sequence[Any]:
        """A loss that sees only a share of its minibatch is told the statistics of the whole."""
        drawn = super().minibatches()
        if not self.updater.shares_minibatches:
            return drawn
        places, in_play = torch.stack(list(drawn)).flatten(1), self.in_play(self.rollout)
        advantage = self.rollout["advantage"].flatten(0, 1)[places].flatten(1)
        counted = None if in_play is None else in_play.flatten(0, 1)[places].flatten(1)
        moments = ranks.mean(losses.moments(advantage, counted))
        size = ranks.count() * advantage.shape[1] if counted is None else None
        return list(zip(drawn, losses.statistics(moments, size), strict=True))

    def batch(self, drawn: Any) -> Batch:
        if isinstance(drawn, Tensor):
            return super().batch(drawn)
        batch, whole = super().batch(drawn[0]), zip(losses.STATISTICS, drawn[1], strict=True)
        return batch._replace(extras={**batch.extras, **dict(whole)})

    def weights(self, batch: Batch) -> Tensor | None:
        return losses.weights_of(batch.observation.in_play, batch.extras.get("in_play_share"))

    def value_weights(self, batch: Batch) -> Tensor | None:
        return self.weights(batch)

    def should_stop(self, metrics: Metrics) -> bool | Tensor:
        limit = self.config.target_kl
        return limit is not None and metrics["approx_kl"] > 1.5 * limit

    def endings(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """Return where each return is terminated, and where it is truncated."""
        return rollout["terminated"], rollout["truncated"]

    def in_play(self, rollout: Rollout) -> Tensor | None:
        return rollout["in_play"] if "in_play" in rollout.columns else None

    def valued(self, rollout: Rollout) -> Tensor | None:
        """Mark the steps whose values the critic learns, unless it learns them all."""
        return self.in_play(rollout)

    def scaled_rewards(self, rollout: Rollout) -> Tensor:
        config, scaler, reward = self.config, self.policy.reward_scaler, rollout["reward"]
        if not config.normalize_reward:
            return reward
        ended, valued = torch.logical_or(*self.endings(rollout)), self.valued(rollout)
        self.reward_sums.copy_(scaler.update(reward, ended, self.reward_sums, config.gamma, valued))
        limit = config.clip_reward or torch.inf
        return scaler(reward).clamp(-limit, limit)

    def value_of(self, observation: Observation, state: Tensor) -> Tensor:
        never_first = state.new_zeros(1, len(state), dtype=torch.bool)
        return self.policy.values(observation.at(None), state, never_first)[0]

    def schedule(self, progress: float) -> dict[str, float]:
        clip_range = self.config.clip_range * SCHEDULES[self.config.clip_schedule](progress)
        return super().schedule(progress) | {"clip_range": clip_range}

    def objectives(self) -> dict[str, Objective]:
        adam = Adam(self.policy.trained_parameters(), max_norm=self.config.max_grad_norm, eps=1e-5)
        return {"loss": Objective(self.loss, {"policy": adam})}

    def state_size(self) -> int:
        return self.policy.joint_state_size

    def state_dict(self) -> State:
        return super().state_dict() | {"reward_sums": self.reward_sums}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        if state["collector"]:  # Otherwise the episodes restart, and so do their sums.
            self.reward_sums.copy_(state["reward_sums"])
