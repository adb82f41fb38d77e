"""How PPO acts and learns. A feed-forward network is just one whose state is empty.

With several agents, each value, reward and log-probability has a last axis for them: see team.py.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rl_runner.agents.on_policy import OnPolicyAgent, Targets
from rl_runner.agents.optimizers import Adam
from rl_runner.agents.ppo import losses
from rl_runner.agents.ppo.policy import ActorCritic
from rl_runner.agents.ppo.symmetry import Symmetry
from rl_runner.agents.returns import explained_variance, generalized_advantages
from rl_runner.agents.schedules import SCHEDULES
from rl_runner.agents.updater import Loss, Metrics, Objective
from rl_runner.backends import ranks
from rl_runner.backends.runtime import Runtime
from rl_runner.experience.batch import Batch
from rl_runner.experience.collector import Decision
from rl_runner.experience.rollout import Rollout
from rl_runner.interfaces import BatchedEnv, Iteration, Observation, State
from rl_runner.networks.heads import GaussianHead


class Ppo(OnPolicyAgent):
    policy: ActorCritic
    per_sample = True

    def __init__(self, config: Any, policy: ActorCritic, env: BatchedEnv, runtime: Runtime) -> None:
        self.sequence_length = config.sequence_length if policy.has_memory else 1
        self.adapts_rate, self.adapted_rate = config.lr_schedule == "adaptive", config.learning_rate
        # Other distributions have their KL estimated from the samples.
        self.has_exact_kl = self.adapts_rate and isinstance(policy.head, GaussianHead)
        self.symmetry = Symmetry(config, policy, env, runtime.device) if config.symmetry else None
        super().__init__(config, policy, env, runtime)
        self.reward_sums = torch.zeros(self.collector.episodes.returns.shape, device=runtime.device)

    def act(self, observation: Observation, state: Tensor, first: Tensor) -> Decision:
        head = self.policy.head
        distribution, value, state, _ = self.policy(observation.at(None), state, first[None])
        sample = head.sample(distribution[0])
        log_prob = head.log_prob(distribution[0], sample)
        extras = {"sample": sample, "log_prob": log_prob, "value": value[0]}
        if self.has_exact_kl:
            extras |= {"mean": distribution[0], "log_std": self.log_stds().expand_as(sample)}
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
        if self.config.normalize_advantage and self.config.advantage_scope == "rollout":
            targets["advantage"] = self.standardized(advantage, self.in_play(rollout))
        if self.symmetry:
            targets |= self.symmetry.mirror_rollout(self.policy, rollout)
        counted = ... if valued is None else valued
        metrics = {
            "explained_variance": explained_variance(value[counted], targets["return"][counted])
        }
        if len(log_stds := self.log_stds()):
            metrics["action_std"] = log_stds.exp().mean()
        return targets, metrics

    def loss(self, batch: Batch) -> Loss:
        size = batch.reward.shape[1]
        if self.symmetry:
            batch = self.symmetry.with_mirrored(batch)
        outputs = self.policy(batch.observation, batch.state, batch.first, batch.extras["sample"])
        distribution, value, features = outputs.distribution, outputs.value, outputs.features
        if self.symmetry and not self.config.symmetry_augment:
            batch = self.symmetry.without_mirrored(batch, size)
            distribution, value, features = (x[:, :size] for x in (distribution, value, features))
        actor_loss, metrics = self.actor_loss(distribution, batch)
        value_loss = self.value_loss(value, batch)
        loss = actor_loss + self.config.vf_coef * value_loss
        if auxiliary := self.auxiliary_loss(features, batch):
            loss, metrics = loss + auxiliary[0], metrics | auxiliary[1]
        if self.symmetry:
            metrics["symmetry_loss"] = self.symmetry.mirror_loss(outputs.distribution)
            loss = loss + self.config.symmetry_coef * metrics["symmetry_loss"]
        if self.has_exact_kl:
            means, log_std = (batch.extras[name][:, :size] for name in ("mean", "log_std"))
            now = distribution[:, :size].detach(), self.log_stds().detach()
            metrics["kl"] = losses.gaussian_kl(means, log_std, *now)
        return loss, metrics | {"value_loss": value_loss, "loss": loss}

    def value_loss(self, value: Tensor, batch: Batch) -> Tensor:
        returns, weights = batch.extras["return"], self.value_weights(batch)
        if (clip_range := self.config.clip_range_vf) is None:
            return losses.value_loss(value, returns, weights)
        return losses.clipped_value_loss(value, returns, batch.extras["value"], clip_range, weights)

    def auxiliary_loss(self, features: Tensor, batch: Batch) -> Loss | None:
        """A subclass returns a further term here, given the actor's features[T, B, D]."""
        return None

    def actor_loss(self, distribution: Tensor, batch: Batch) -> Loss:
        head, extras, clip_range = self.policy.head, batch.extras, self.scheduled["clip_range"]
        log_ratio = head.log_prob(distribution, extras["sample"]) - extras["log_prob"]
        ratio, advantage = log_ratio.exp(), extras["advantage"]
        weights = self.weights(batch)
        if self.config.normalize_advantage and self.config.advantage_scope == "minibatch":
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
        return list(zip(drawn, _statistics_over_ranks(advantage, counted), strict=True))

    def standardized(self, advantage: Tensor, in_play: Tensor | None) -> Tensor:
        """Standardise a rollout's advantages together with those of the other ranks."""
        counted = None if in_play is None else in_play.reshape(1, -1)
        _, average, std = _statistics_over_ranks(advantage.reshape(1, -1), counted)[0]
        return losses.standardize(advantage, None, average, std)

    def log_stds(self) -> Tensor:
        """Return those of all the Box actions, in units where their bounds are ±1."""
        heads = [head for head in self.policy.head.modules() if isinstance(head, GaussianHead)]
        return torch.cat([head.log_stds() for head in heads]) if heads else torch.empty(0)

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

    def adapt(self, metrics: Metrics) -> None:
        if self.adapts_rate:
            kl = metrics["kl" if self.has_exact_kl else "approx_kl"]
            rate = self.scheduled["learning_rate"]
            rate.copy_(losses.adapted_rate(rate, kl, self.config.desired_kl))

    def iterate(self, progress: float) -> Iteration:
        iteration = super().iterate(progress)
        if self.adapts_rate:
            self.adapted_rate = float(self.scheduled["learning_rate"])
        return iteration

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
        rate = {"learning_rate": self.adapted_rate} if self.adapts_rate else None
        return (rate or super().schedule(progress)) | {"clip_range": clip_range}

    def objectives(self) -> dict[str, Objective]:
        config, policy = self.config, self.policy
        groups = {"policy": policy.trained_parameters()}
        if config.separate_clipping:
            groups = defaultdict(list)
            for name, part in policy.named_parameters():
                groups["critic" if policy.belongs_to_critic(name) else "actor"].append(part)
        adam = partial(Adam, max_norm=config.max_grad_norm, eps=config.adam_eps)
        return {"loss": Objective(self.loss, {name: adam(own) for name, own in groups.items()})}

    def state_size(self) -> int:
        return self.policy.joint_state_size

    def state_dict(self) -> State:
        state = super().state_dict() | {"reward_sums": self.reward_sums}
        if self.adapts_rate:
            state["adapted_rate"] = {"first": self.config.learning_rate, "now": self.adapted_rate}
        return state | ({"mirrored_state": self.symmetry.state} if self.symmetry else {})

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        # A resume that changes the rate, or turns its adaptation on, starts from the given one.
        if state.get("adapted_rate", {}).get("first") == self.config.learning_rate:
            self.adapted_rate = state["adapted_rate"]["now"]
        if state["collector"]:  # Otherwise the episodes restart, and so does what follows them.
            self.reward_sums.copy_(state["reward_sums"])
            if self.symmetry:
                self.symmetry.state = state["mirrored_state"].to(self.runtime.device)


def _statistics_over_ranks(advantages: Tensor, counted: Tensor | None) -> Tensor:
    """Map this rank's advantages[M, B] to the `losses.STATISTICS`[M, 3] of all the ranks'."""
    moments = ranks.mean(losses.moments(advantages, counted))
    size = ranks.count() * advantages.shape[1] if counted is None else None
    return losses.statistics(moments, size)
