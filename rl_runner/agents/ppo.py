"""Proximal policy optimisation, for any core: a feed-forward one just has an empty state."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from rl_runner import spaces
from rl_runner.agents.figures import Figures, mean_figures, read_figures
from rl_runner.agents.optimizers import Adam, gradient
from rl_runner.agents.returns import explained_variance, generalized_advantages
from rl_runner.agents.schedules import SCHEDULES
from rl_runner.agents.side_by_side import Both, side_by_side
from rl_runner.experience.collector import Collector, Decision
from rl_runner.experience.rollout import Rollout, Sequences, minibatches, rollout_bytes
from rl_runner.experience.sizes import fit_batch, fit_length
from rl_runner.interfaces import (
    Accepts,
    Agent,
    AgentConfig,
    BatchedEnv,
    CoreConfig,
    Iteration,
    Observation,
    State,
    TaskSpec,
)
from rl_runner.networks.actor_critic import ActorCritic
from rl_runner.networks.mlp import MlpConfig
from rl_runner.networks.tower import update_statistics
from rl_runner.settings import setting

SCHEDULE_NAMES = tuple(SCHEDULES)

Seen = tuple[Observation, Tensor, Tensor]  # a sequence, the state before it, and its `first`


@dataclass
class PpoConfig(AgentConfig):
    accepts: ClassVar[Accepts] = Accepts(spaces.SIMPLE_SPACES, recurrent=True, masks=True)

    learning_rate: float = setting(2e-3, "Adam's step size at the start.", above=0)
    lr_schedule: str = setting("linear", "How it falls to 0.", choices=SCHEDULE_NAMES)
    n_steps: int = setting(128, "Steps of each copy in one rollout.", low=1)
    batch_size: int | None = setting(
        None, "Steps in one minibatch. Null is the fitting size nearest to n_minibatches.", low=2
    )
    n_minibatches: int = setting(4, "In one rollout, if batch_size is null.", low=1, fixed=True)
    sequence_length: int | None = setting(
        None,
        "Steps that gradients flow through in a recurrent network. Null is the fitting length "
        "nearest to preferred_length.",
        low=1,
    )
    preferred_length: int = setting(
        32, "Of a sequence, if sequence_length is null.", low=8, high=32, fixed=True
    )
    n_epochs: int = setting(8, "Passes over each rollout.", low=1)
    gamma: float = setting(0.99, "Discount for each step.", low=0, high=1)
    gae_lambda: float = setting(0.95, "Trade of bias for variance in advantages.", low=0, high=1)
    clip_range: float = setting(0.2, "How far a probability ratio may leave 1.", above=0)
    clip_schedule: str = setting("constant", "How that falls to 0.", choices=SCHEDULE_NAMES)
    target_kl: float | None = setting(
        None, "End an update once a minibatch's KL passes 1.5 times this.", above=0
    )
    ent_coef: float = setting(0.0, "Weight of the entropy bonus.", low=0)
    vf_coef: float = setting(0.5, "Weight of the critic's squared error.", low=0)
    max_grad_norm: float = setting(0.5, "Limit on the gradient's norm.", above=0)
    log_std_init: float = setting(
        -0.5,
        "Log of the first deviation of Box actions, where the bounds are ±1.",
        low=-10,
        high=3,
        fixed=True,
    )
    normalize_advantage: bool = setting(True, "Standardise advantages in each minibatch.")
    normalize_observation: bool = setting(
        True, "Standardise observations by running statistics.", fixed=True
    )
    normalize_reward: bool = setting(
        True, "Divide rewards by the deviation of their returns.", fixed=True
    )
    critic: str = setting(
        "same",
        "The critic's own core: like the actor's, or a 64-64 ReLU MLP.",
        choices=("same", "mlp"),
        fixed=True,
    )
    privileged_critic: bool = setting(
        True, "Let the critic read the task's privileged view.", fixed=True
    )

    def fit_sizes(self, network: CoreConfig, num_envs: int) -> None:
        length = 1
        if network.recurrent:
            length = fit_length(
                self.sequence_length, self.preferred_length, self.n_steps, self.batch_size
            )
            self.sequence_length = length
        self.batch_size = fit_batch(
            self.batch_size, self.n_minibatches, self.n_steps, num_envs, length
        )

    def build_policy(self, spec: TaskSpec, network: CoreConfig) -> ActorCritic:
        critic = network if self.critic == "same" else MlpConfig(activation="relu")
        return ActorCritic(spec, network, critic, self.privileged_critic, self.log_std_init)

    def memory(self, spec: TaskSpec, policy: ActorCritic, num_envs: int) -> tuple[int, str]:
        size = rollout_bytes(spec, policy.joint_state_size, self.n_steps, num_envs)
        return size, "algo.n_steps or env.num_envs"

    def build_agent(self, policy: ActorCritic, env: BatchedEnv, seed: int) -> Agent:
        return Ppo(self, policy, env, seed)


class Targets(NamedTuple):
    advantages: Tensor  # [T, N]
    returns: Tensor
    values: Tensor  # the critic's, before the update


def clipped_policy_loss(ratio: Tensor, advantages: Tensor, clip_range: float | Tensor) -> Tensor:
    clipped = ratio.clamp_min(1 - clip_range).clamp_max(1 + clip_range)
    return -torch.minimum(ratio * advantages, clipped * advantages).mean()


class Ppo(Agent):
    policy: ActorCritic

    def __init__(self, config: PpoConfig, policy: ActorCritic, env: BatchedEnv, seed: int) -> None:
        self.config = config
        self.policy = policy
        self.actor_weights, self.critic_weights = policy.weights_by_side()
        device = self.actor_weights[0].device
        self.optimizer = Adam(self.actor_weights + self.critic_weights, eps=1e-5)
        self.collector = Collector(env, seed, policy.joint_state_size, device)
        # Tensors, so that a captured CUDA graph sees them change.
        self.learning_rate, self.clip_range = (torch.zeros((), device=device) for _ in range(2))
        self.reward_sums = torch.zeros(env.num_envs, device=device)
        if config.normalize_observation:
            update_statistics(policy, self.collector.observation)

    def iterate(self, progress: float) -> Iteration:
        config = self.config
        scheduled = {
            "learning_rate": config.learning_rate * SCHEDULES[config.lr_schedule](progress),
            "clip_range": config.clip_range * SCHEDULES[config.clip_schedule](progress),
        }
        self.learning_rate.fill_(scheduled["learning_rate"])
        self.clip_range.fill_(scheduled["clip_range"])
        figures = self.play_and_learn()
        episodes = self.collector.take_episodes()
        statistics = read_figures(figures) | scheduled
        statistics["loss"] = self.total_loss(statistics)
        return Iteration(config.n_steps * self.collector.env.num_envs, episodes, statistics)

    def play_and_learn(self) -> Figures:
        """Nothing here waits for a GPU, and all that lasts changes in place."""
        with self.sharing_threads() as both:
            rollout = self.collect()
            figures = self.update(rollout, self.targets(rollout), both)
            # Only now: the update must see observations just as the policy that acted saw them.
            if self.config.normalize_observation:
                update_statistics(self.policy, rollout.observation)
        return figures

    def sharing_threads(self) -> AbstractContextManager[Both]:
        return side_by_side(self.collector.device)

    def collect(self) -> Rollout:
        return self.collector.collect(self.decide, self.config.n_steps)

    def decide(self, observation: Observation, state: Tensor, first: Tensor) -> Decision:
        policy, seen = self.policy, (observation.at(None), state, first[None])
        notes = {}
        if policy.critic is None:
            distribution, (notes["value"],) = policy.shared_pass(*seen)
        else:
            distribution, state = policy.distributions(*seen)
            if policy.critic.core.state_size:  # one with none can value the whole rollout later
                (notes["value"],), critic_state = policy.values(*seen)
                state = torch.cat([state, critic_state], -1)
        notes["sample"] = sample = policy.head.sample(distribution[0])
        notes["log_prob"] = policy.head.log_prob(distribution[0], sample)
        return Decision(policy.head.to_action(sample), state, notes)

    @torch.no_grad()
    def targets(self, rollout: Rollout) -> Targets:
        config, reward, value = self.config, rollout.reward, self.rollout_values(rollout)
        if config.normalize_reward:
            scaler, ended = self.policy.reward_scaler, rollout.terminated | rollout.truncated
            self.reward_sums.copy_(scaler.update(reward, ended, self.reward_sums, config.gamma))
            reward = scaler(reward)

        next_value = self.successor_values(rollout, value)
        ends = rollout.terminated, rollout.truncated
        advantages = generalized_advantages(
            reward, value, next_value, *ends, config.gamma, config.gae_lambda
        )
        return Targets(advantages, advantages + value, value)

    def rollout_values(self, rollout: Rollout) -> Tensor:
        if "value" in rollout.notes:
            return rollout.notes["value"]
        return torch.cat([self.policy.values(*span)[0] for span in self.in_spans(rollout)])

    def successor_values(self, rollout: Rollout, value: Tensor) -> Tensor:
        """Each is the next step's value, except after a time limit and after the last step."""
        unseen: Any = slice(None)  # a GPU values them all, since picking some would make it wait
        if value.is_cpu:
            unseen = rollout.truncated.flatten().clone()
            unseen[-value.shape[1] :] = True
            unseen = unseen.nonzero().squeeze(1)
        successor = rollout.successor.map(lambda part: part.flatten(0, 1)[unseen][None])
        state = rollout.state[1:].flatten(0, 1)[unseen]
        never_first = rollout.first.new_zeros(1, len(state))
        next_value = value.roll(-1, dims=0).flatten()
        next_value[unseen] = self.policy.values(successor, state, never_first)[0][0]
        return next_value.view_as(value)

    def in_spans(self, rollout: Rollout) -> list[Seen]:
        """For a network with no state: a minibatch's worth at a time, which bounds the memory."""
        steps, copies = rollout.first.shape
        stride = max((self.config.batch_size or 1) // copies, 1)
        spans = [slice(start, start + stride) for start in range(0, steps, stride)]
        return [(rollout.observation.at(s), rollout.state[0], rollout.first[s]) for s in spans]

    def update(self, rollout: Rollout, targets: Targets, both: Both) -> Figures:
        config = self.config
        length = config.sequence_length if self.policy.joint_state_size else 1
        assert config.batch_size  # `fit_sizes` has filled in both
        assert length
        epochs = (minibatches(rollout, config.batch_size, length) for _ in range(config.n_epochs))
        history: list[Figures] = []
        for batch in (batch for epoch in epochs for batch in epoch):
            figures, slopes = self.gradient(rollout, targets, batch, both)
            if history and config.target_kl and figures["approx_kl"] > 1.5 * config.target_kl:
                break
            figures["grad_norm"] = self.optimizer.step(
                slopes, self.learning_rate, config.max_grad_norm
            )
            history.append(figures)

        fit = explained_variance(targets.values, targets.returns)
        return mean_figures(history) | {"explained_variance": fit}

    def total_loss(self, figures: dict[str, float]) -> float:
        bonus = self.config.ent_coef * figures["entropy"]
        return figures["policy_loss"] - bonus + self.config.vf_coef * figures["value_loss"]

    def gradient(
        self, rollout: Rollout, targets: Targets, batch: Sequences, both: Both
    ) -> tuple[Figures, Tensor]:
        policy, vf_coef = self.policy, self.config.vf_coef
        reads_privileged = policy.critic is not None and policy.critic.privileged is not None
        shown = (
            rollout.observation
            if reads_privileged
            else rollout.observation._replace(privileged=None)
        )
        seen = shown.map(batch.take), batch.take_first(rollout.state), batch.take(rollout.first)
        returns = batch.take(targets.returns)

        def actor_side() -> tuple[Figures, Tensor]:
            loss, figures = self.actor_loss(policy.distributions(*seen)[0], rollout, targets, batch)
            return figures, gradient(loss, self.actor_weights)

        def critic_side() -> tuple[Tensor, Tensor]:
            value_loss = mse_loss(policy.values(*seen)[0], returns)
            return value_loss, gradient(vf_coef * value_loss, self.critic_weights)

        if policy.critic is None:
            distribution, value = policy.shared_pass(*seen)
            loss, figures = self.actor_loss(distribution, rollout, targets, batch)
            value_loss = mse_loss(value, returns)
            slopes = gradient(loss + vf_coef * value_loss, self.optimizer.parameters)
        else:
            (figures, slopes), (value_loss, critic_slopes) = both(actor_side, critic_side)
            slopes = torch.cat([slopes, critic_slopes])
        return figures | {"value_loss": value_loss.detach()}, slopes

    def actor_loss(
        self, distribution: Tensor, rollout: Rollout, targets: Targets, batch: Sequences
    ) -> tuple[Tensor, Figures]:
        config, head, take = self.config, self.policy.head, batch.take
        log_prob = head.log_prob(distribution, take(rollout.notes["sample"]))
        log_ratio = log_prob - take(rollout.notes["log_prob"])
        ratio = log_ratio.exp()
        advantages = take(targets.advantages)
        if config.normalize_advantage:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

        policy_loss = clipped_policy_loss(ratio, advantages, self.clip_range)
        entropy = head.entropy(distribution)
        with torch.no_grad():
            figures = {
                "policy_loss": policy_loss.detach(),
                "entropy": entropy.detach(),
                "approx_kl": (ratio - 1 - log_ratio).mean(),
                "clip_fraction": ((ratio - 1).abs() > self.clip_range).float().mean(),
            }
        return policy_loss - config.ent_coef * entropy, figures

    def state_dict(self) -> State:
        return {
            "optimizer": self.optimizer.state_dict(),
            "collector": self.collector.state_dict(),
            "reward_sums": self.reward_sums,
        }

    def load_state_dict(self, state: State) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        self.collector.load_state_dict(state["collector"])
        if state["collector"]:
            self.reward_sums.copy_(state["reward_sums"])
