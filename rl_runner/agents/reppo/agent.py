"""How REPPO acts and learns. Each minibatch updates the critic, and then the actor."""

import torch
from torch import Tensor

from rl_runner.agents.on_policy import OnPolicyAgent, Targets
from rl_runner.agents.optimizers import Adam
from rl_runner.agents.reppo import losses
from rl_runner.agents.reppo.policy import PathwisePolicy
from rl_runner.agents.returns import lambda_returns
from rl_runner.agents.updater import Loss, Objective
from rl_runner.backends import ranks
from rl_runner.experience.batch import Batch
from rl_runner.experience.collector import Decision
from rl_runner.experience.rollout import Rollout
from rl_runner.interfaces import Observation
from rl_runner.networks.squashed import Gaussian

USUAL_REWARD = 0.5  # A chosen reward scale brings the first rewards to this size.
LONGEST_HORIZON = 100  # The value range makes room for rewards over at most this many steps.
LARGE_CLAMPED_SHARE = 0.05


class Reppo(OnPolicyAgent):
    policy: PathwisePolicy
    observes_before_update = True

    def act(self, observation: Observation, state: Tensor, first: Tensor) -> Decision:
        action = self.policy.choose(observation, deterministic=False)
        return Decision(self.policy.bounds(action), state, {"action": action})

    def targets(self, rollout: Rollout) -> Targets:
        config, policy, critic = self.config, self.policy, self.policy.critic
        reward, terminated = self.scaled(rollout["reward"]), rollout["terminated"]
        next_obs = rollout.next_obs().map(lambda part: part.flatten(0, 1))
        next_action, next_log_prob = policy.gaussian(next_obs).squashed_sample()
        next_features = critic.features(next_obs, next_action).unflatten(0, reward.shape)
        # The entropy bonus belongs to the next state, so a termination earns none.
        bonus = -policy.log_duals[0].exp() * next_log_prob.view_as(reward)
        returns = lambda_returns(
            reward=reward + config.gamma * ~terminated * bonus,
            next_value=critic.q(next_features.flatten(0, 1)).view_as(reward),
            terminated=terminated,
            truncated=rollout["truncated"],
            gamma=config.gamma,
            trace=config.gae_lambda,
        )
        # Values start at 0 and grow for long, and each widening of the range upsets the critic.
        foreseen = ranks.mean(reward.mean()) / max(1 - config.gamma, 1 / LONGEST_HORIZON)
        metrics = critic.value.prepare(ranks.stacked(returns), foreseen)
        self.check_range(float(metrics.get("clamped_share", 0)))
        old = policy.gaussian(rollout.observation.map(lambda part: part.flatten(0, 1)))
        metrics |= {"action_std": old.std.mean()}
        return {
            "encoded_return": critic.value.encode(returns),
            "outcome": torch.cat([next_features, reward.unsqueeze(-1)], dim=-1),
            "old_mean": old.mean.unflatten(0, reward.shape),
            "old_std": old.std.unflatten(0, reward.shape),
        }, metrics | {"return": returns.mean(), "reward_scale": policy.reward_scale}

    def critic_loss(self, batch: Batch) -> Loss:
        critic, extras = self.policy.critic, batch.extras
        features = critic.features(batch.observation, extras["action"])
        value_loss = critic.value_loss(features, extras["encoded_return"])
        if not self.config.aux_coef:
            return value_loss, {"value_loss": value_loss}
        aux_loss = losses.prediction_loss(
            critic.predict(features), extras["outcome"], batch.terminated
        )
        loss = value_loss + self.config.aux_coef * aux_loss
        return loss, {"value_loss": value_loss, "aux_loss": aux_loss}

    def actor_loss(self, batch: Batch) -> Loss:
        config, policy, critic = self.config, self.policy, self.policy.critic
        duals = policy.log_duals.exp()
        temperature, multiplier = duals.detach()
        gaussian = policy.gaussian(batch.observation)
        action, log_prob = gaussian.squashed_sample()
        q = critic.q(critic.features(batch.observation, action))
        old = Gaussian(batch.extras["old_mean"], batch.extras["old_std"])
        kl = old.sampled_kl(gaussian, config.kl_samples)
        objective = temperature * log_prob - q
        loss = losses.limited_loss(objective, kl, multiplier, config.kl_form, config.target_kl)

        # The temperature rises while entropy is short, and the multiplier while the KL is too high.
        entropy, mean_kl = -log_prob.detach().mean(), kl.detach().mean()
        slack = [entropy - config.target_entropy * action.shape[1], config.target_kl - mean_kl]
        return loss + (duals * torch.stack(slack)).sum(), {
            "actor_loss": loss,
            "entropy": entropy,
            "approx_kl": mean_kl,
            "ent_coef": temperature,
            "kl_coef": multiplier,
        }

    def objectives(self) -> dict[str, Objective]:
        policy, limit = self.policy, self.config.max_grad_norm
        critic = Adam(policy.critic.parameters(), max_norm=limit)
        weights = [*policy.actor.parameters(), *policy.head.parameters(), policy.log_duals]
        return {
            "critic_loss": Objective(self.critic_loss, {"critic": critic}),
            "actor_loss": Objective(self.actor_loss, {"actor": Adam(weights, max_norm=limit)}),
        }

    def scaled(self, reward: Tensor) -> Tensor:
        """The scale is set once, because a running one would keep moving the critic's targets."""
        everyones = ranks.stacked(reward)
        scale, total = self.policy.reward_scale, everyones.abs().sum()
        chosen = USUAL_REWARD * everyones.count_nonzero() / total
        scale.copy_(torch.where((scale == 0) & (total > 0), chosen, scale))
        return scale * reward

    def check_range(self, clamped_share: float) -> None:
        if clamped_share > LARGE_CLAMPED_SHARE:
            self.runtime.warn_once(
                f"Many of the critic's targets lie outside algo.vmin={self.config.vmin:g} to "
                f"algo.vmax={self.config.vmax:g}, so it cannot learn them. "
                "Widen the range, or leave both null and it will set itself."
            )
