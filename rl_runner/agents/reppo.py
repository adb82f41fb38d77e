"""Relative entropy pathwise policy optimisation (Voelcker et al., 2025).

It fits Q to each fresh rollout, and improves the policy by differentiating Q by the action, under
an entropy target and a KL limit.
"""

import logging
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from gymnasium.spaces import Box
from torch import Tensor

from rl_runner.agents.figures import Figures, mean_figures, read_figures
from rl_runner.agents.optimizers import Adam, numbered
from rl_runner.agents.returns import lambda_returns
from rl_runner.agents.schedules import SCHEDULES
from rl_runner.errors import UserError
from rl_runner.experience.collector import Collector, Decision
from rl_runner.experience.rollout import Rollout, rollout_bytes
from rl_runner.experience.sizes import fit_batch
from rl_runner.interfaces import (
    Accepts,
    Agent,
    AgentConfig,
    Assembly,
    BatchedEnv,
    CoreConfig,
    Iteration,
    Observation,
    Policy,
    Stateful,
    TaskSpec,
)
from rl_runner.networks.pathwise import Critic, Gaussian, PathwisePolicy, ValueHead
from rl_runner.networks.tower import update_statistics
from rl_runner.networks.value_heads import HistogramValue, ScalarValue
from rl_runner.settings import setting

log = logging.getLogger(__name__)

USUAL_REWARD = 0.5  # what a chosen reward scale makes of the first rewards
LONGEST_HORIZON = 100  # steps
LARGE_CLAMPED_SHARE = 0.05


@dataclass
class ReppoConfig(AgentConfig):
    accepts: ClassVar[Accepts] = Accepts((Box,))

    learning_rate: float = setting(2e-3, "Adam's step size at the start.", above=0)
    lr_schedule: str = setting("linear", "How it falls to 0.", choices=tuple(SCHEDULES))
    n_steps: int = setting(32, "Steps of each copy in one rollout.", low=1)
    batch_size: int | None = setting(
        None, "Steps in one minibatch. Null is the fitting size nearest to n_minibatches.", low=2
    )
    n_minibatches: int = setting(4, "In one rollout, if batch_size is null.", low=1, fixed=True)
    n_epochs: int = setting(8, "Passes over each rollout.", low=1)
    gamma: float = setting(0.98, "Discount for each step.", low=0, high=1)
    gae_lambda: float = setting(0.95, "The λ of the returns.", low=0, high=1)
    max_grad_norm: float = setting(0.5, "Limit on each network's gradient norm.", above=0)
    min_std: float = setting(0.1, "Floor on the deviation, before the tanh.", low=0, fixed=True)
    ent_coef: float = setting(0.01, "The temperature at the start.", above=0, fixed=True)
    target_entropy: float = setting(-0.5, "Aimed at, for each entry of the action, in nats.")
    kl_coef: float = setting(0.01, "The KL multiplier at the start.", above=0, fixed=True)
    target_kl: float = setting(0.1, "The limit on an update's KL.", above=0)
    kl_form: str = setting(
        "clipped",
        "The KL term replaces the objective past the limit, is always added, or is absent.",
        choices=("clipped", "full", "value"),
    )
    kl_samples: int = setting(16, "Draws that estimate each state's KL.", low=1)
    critic: str = setting(
        "hl_gauss",
        "A histogram trained by cross-entropy, or one number by squared error.",
        choices=("hl_gauss", "scalar"),
        fixed=True,
    )
    bins: int = setting(51, "Of the histogram.", low=2, fixed=True)
    vmin: float | None = setting(
        None, "Its lowest value, in scaled rewards. Null follows the returns.", fixed=True
    )
    vmax: float | None = setting(None, "Its highest.", fixed=True)
    reward_scale: float | None = setting(
        None,
        "Multiplies rewards. Null is 1 with a fixed range, or else set once by the first rewards.",
        above=0,
        fixed=True,
    )
    aux_coef: float = setting(1.0, "Weight of predicting the next features and reward.", low=0)
    normalize_observation: bool = setting(
        True, "Standardise observations by running statistics.", fixed=True
    )
    privileged_critic: bool = setting(
        True, "Let the critic read the task's privileged view.", fixed=True
    )

    def __post_init__(self) -> None:
        mend = "or leave both null, and the range will set itself."
        if (self.vmin is None) != (self.vmax is None):
            raise UserError(f"Give algo.vmin and algo.vmax together, {mend}")
        if self.vmin is not None and self.vmax is not None and self.vmin >= self.vmax:
            raise UserError(
                f"The value range from algo.vmin={self.vmin:g} to algo.vmax={self.vmax:g} is "
                f"empty. Put the first below the second, {mend}"
            )

    def fit_sizes(self, network: CoreConfig, num_envs: int) -> None:
        self.batch_size = fit_batch(self.batch_size, self.n_minibatches, self.n_steps, num_envs, 1)

    def build_policy(self, spec: TaskSpec, network: CoreConfig) -> Policy:
        ends = None if self.vmin is None or self.vmax is None else (self.vmin, self.vmax)

        def value_head(core: CoreConfig, inputs: int) -> ValueHead:
            if self.critic == "scalar":
                return ScalarValue(core, inputs)
            return HistogramValue(core, inputs, self.bins, ends)

        critic = Critic(spec, network, self.privileged_critic, value_head)
        policy = PathwisePolicy(spec, network, critic, self.min_std, [self.ent_coef, self.kl_coef])
        policy.reward_scale.fill_(self.reward_scale or float(ends is not None))
        return policy

    def memory(self, spec: TaskSpec, policy: PathwisePolicy, num_envs: int) -> tuple[int, str]:
        targets = 2 * self.bins + 3 * policy.critic.width
        return rollout_bytes(spec, targets, self.n_steps, num_envs), "algo.n_steps or env.num_envs"

    def build_agent(self, policy: PathwisePolicy, env: BatchedEnv, seed: int) -> Agent:
        return Reppo(self, policy, env, seed)


class Samples(NamedTuple):
    """A rollout with its targets, which stay fixed through all epochs. Shapes start with [B]."""

    observation: Observation
    action: Tensor
    encoded_return: Tensor
    outcome: Tensor  # [B, H + 1] the successor's features, and the reward
    continues: Tensor  # [B, 1] 0 where the step terminated
    old_mean: Tensor
    old_std: Tensor

    def take(self, rows: Tensor) -> "Samples":
        def take(values: Tensor) -> Tensor:
            return values.index_select(0, rows)

        return Samples(self.observation.map(take), *map(take, self[1:]))


def limited_loss(
    objective: Tensor, kl: Tensor, multiplier: Tensor, form: str, limit: float
) -> Tensor:
    """Hold each state's objective[B] to the limit on its kl[B], in one of three forms."""
    if form == "clipped":
        return torch.where(kl < limit, objective, multiplier * kl).mean()
    return (objective + multiplier * kl if form == "full" else objective).mean()


class Reppo(Assembly, Agent):
    policy: PathwisePolicy

    def __init__(
        self, config: ReppoConfig, policy: PathwisePolicy, env: BatchedEnv, seed: int
    ) -> None:
        self.config, self.policy = config, policy
        actor = [*policy.actor.parameters(), *policy.head.parameters(), policy.log_duals]
        self.actor_optimizer, self.critic_optimizer = Adam(actor), Adam(policy.critic.parameters())
        self.collector = Collector(env, seed, 0, policy.log_duals.device)
        self.warned = False
        if config.normalize_observation:
            update_statistics(policy, self.collector.observation)

    def iterate(self, progress: float) -> Iteration:
        config = self.config
        learning_rate = config.learning_rate * SCHEDULES[config.lr_schedule](progress)
        rollout = self.collector.collect(self.decide, config.n_steps)
        history, overall = self.update(rollout, learning_rate)
        statistics = read_figures(overall | mean_figures(history))
        self.check_range(statistics.get("clamped_share", 0.0))
        statistics["learning_rate"] = learning_rate
        return Iteration(rollout.first.numel(), self.collector.take_episodes(), statistics)

    def decide(self, observation: Observation, state: Tensor, first: Tensor) -> Decision:
        action = self.policy.choose(observation, deterministic=False)
        return Decision(self.policy.bounds(action), state, {"action": action})

    def update(self, rollout: Rollout, learning_rate: float) -> tuple[list[Figures], Figures]:
        """Returns each minibatch's figures, and the rollout's."""
        config, history = self.config, []
        if config.normalize_observation:
            update_statistics(self.policy, rollout.observation)
        samples, overall = self.targets(rollout)
        for _ in range(config.n_epochs):
            order = torch.randperm(len(samples.action), device=samples.action.device)
            for batch in map(samples.take, order.split(config.batch_size)):
                figures = self.critic_step(batch, learning_rate)
                history.append(figures | self.actor_step(batch, learning_rate))
        return history, overall

    @torch.no_grad()
    def targets(self, rollout: Rollout) -> tuple[Samples, Figures]:
        config, policy, critic = self.config, self.policy, self.policy.critic

        def rows(values: Tensor) -> Tensor:
            return values.flatten(0, 1)

        observation, successor = rollout.observation.map(rows), rollout.successor.map(rows)
        reward, continues = self.scaled(rollout.reward), ~rollout.terminated
        next_action, next_log_prob = policy.gaussian(successor).squashed_sample()
        next_features = critic.features(successor, next_action)
        # The entropy bonus belongs to the next state, so a termination earns none.
        bonus = -policy.log_duals[0].exp() * next_log_prob.view_as(reward)
        returns = lambda_returns(
            reward + config.gamma * continues * bonus,
            critic.q(next_features).view_as(reward),
            *(rollout.terminated, rollout.truncated, config.gamma, config.gae_lambda),
        )
        figures = {"return": returns.mean(), "reward_scale": policy.reward_scale}
        # Values start at 0 and grow for long, and each widening of the range upsets the critic.
        foreseen = reward.mean() / max(1 - config.gamma, 1 / LONGEST_HORIZON)
        figures |= critic.value.prepare(returns, foreseen)
        samples = Samples(
            observation,
            rows(rollout.notes["action"]),
            critic.value.encode(rows(returns)),
            torch.cat([next_features, reward.view(-1, 1)], dim=1),
            continues.view(-1, 1).float(),
            *policy.gaussian(observation),
        )
        return samples, figures

    def scaled(self, reward: Tensor) -> Tensor:
        """The scale is set once: a running one would keep moving the critic's targets."""
        scale, total = self.policy.reward_scale, reward.abs().sum()
        chosen = USUAL_REWARD * reward.count_nonzero() / total
        scale.copy_(torch.where((scale == 0) & (total > 0), chosen, scale))
        return scale * reward

    def critic_step(self, batch: Samples, learning_rate: float) -> Figures:
        config, critic = self.config, self.policy.critic
        features = critic.features(batch.observation, batch.action)
        loss = critic.value_loss(features, batch.encoded_return)
        figures = {"value_loss": loss.detach()}
        if config.aux_coef:
            aux_loss = (
                batch.continues * (critic.predict(features) - batch.outcome).square()
            ).mean()
            loss, figures["aux_loss"] = loss.add(aux_loss, alpha=config.aux_coef), aux_loss.detach()
        self.critic_optimizer.minimize(loss, learning_rate, config.max_grad_norm)
        return figures

    def actor_step(self, batch: Samples, learning_rate: float) -> Figures:
        config, policy, critic = self.config, self.policy, self.policy.critic
        duals = policy.log_duals.exp()
        temperature, multiplier = duals.detach()
        gaussian = policy.gaussian(batch.observation)
        action, log_prob = gaussian.squashed_sample()
        q = critic.q(critic.features(batch.observation, action))
        kl = Gaussian(batch.old_mean, batch.old_std).sampled_kl(gaussian, config.kl_samples)
        objective = temperature * log_prob - q
        loss = limited_loss(objective, kl, multiplier, config.kl_form, config.target_kl)

        # The temperature rises while entropy is short, and the multiplier while the KL is too high.
        entropy, mean_kl = -log_prob.detach().mean(), kl.detach().mean()
        slack = [entropy - config.target_entropy * action.shape[1], config.target_kl - mean_kl]
        total = loss + duals @ torch.stack(slack)
        self.actor_optimizer.minimize(total, learning_rate, config.max_grad_norm)
        figures = {"actor_loss": loss.detach(), "entropy": entropy, "approx_kl": mean_kl}
        return figures | {"ent_coef": temperature, "kl_coef": multiplier}

    def check_range(self, clamped_share: float) -> None:
        if clamped_share > LARGE_CLAMPED_SHARE and not self.warned:
            self.warned = True
            log.warning(
                "%.0f%% of the critic's targets lie outside algo.vmin=%g to algo.vmax=%g, so it "
                "cannot learn them. Widen the range, or leave both null and it will set itself.",
                *(100 * clamped_share, self.config.vmin, self.config.vmax),
            )

    def parts(self) -> dict[str, Stateful]:
        optimizers = numbered([self.actor_optimizer, self.critic_optimizer])
        return {"collector": self.collector, **optimizers}
