"""Soft actor-critic for discrete actions. Every expectation is an exact sum over the legal ones."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from rl_runner import spaces
from rl_runner.agents.figures import Figures, mean_figures, read_figures
from rl_runner.agents.optimizers import Adam, Follower, gradient, numbered
from rl_runner.agents.schedules import SCHEDULES
from rl_runner.experience.collector import Collector, Decision
from rl_runner.experience.replay import LEAST_ITERATION_STEPS, Replay, Transitions, replay_bytes
from rl_runner.experience.rollout import rollout_bytes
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
from rl_runner.networks.soft_actor_critic import SoftActorCritic
from rl_runner.networks.tower import update_statistics
from rl_runner.settings import setting


@dataclass
class SacDiscreteConfig(AgentConfig):
    accepts: ClassVar[Accepts] = Accepts(spaces.DISCRETE_SPACES, masks=True)

    learning_rate: float = setting(1e-3, "AdamW's step size at the start.", above=0)
    lr_schedule: str = setting("linear", "How it falls to 0.", choices=tuple(SCHEDULES))
    weight_decay: float = setting(0.01, "AdamW's, on the networks' weights.", low=0)
    gamma: float = setting(0.99, "Discount for each step.", low=0, high=1)
    tau: float = setting(
        0.02, "Share of the online weights that a target takes at each update.", above=0, high=1
    )
    batch_size: int = setting(128, "Steps in one minibatch.", low=1)
    buffer_size: int = setting(200_000, "Steps that the replay holds.", low=1, fixed=True)
    learning_starts: int = setting(1000, "Steps of random legal actions before any update.", low=0)
    train_freq: int = setting(1, "Steps of each copy between updates.", low=1)
    gradient_steps: int = setting(1, "Minibatches in each update.", low=1)
    ent_coef: float = setting(0.2, "The temperature at the start.", above=0, fixed=True)
    target_entropy_share: float | None = setting(
        0.7,
        "The entropy aimed at, as a share of log(legal actions). Null holds the temperature.",
        low=0,
        high=1,
    )
    max_grad_norm: float | None = setting(10.0, "Limit on each network's gradient norm.", above=0)
    max_grad_value: float | None = setting(None, "Limit on each entry of a gradient.", above=0)
    normalize_observation: bool = setting(
        True, "Standardise observations by running statistics.", fixed=True
    )

    def build_policy(self, spec: TaskSpec, network: CoreConfig) -> Policy:
        return SoftActorCritic(spec, network, self.ent_coef)

    def memory(self, spec: TaskSpec, policy: Policy, num_envs: int) -> tuple[int, str]:
        size = replay_bytes(spec, self.buffer_size) + rollout_bytes(
            spec, 0, self.train_freq, num_envs
        )
        return size, "algo.buffer_size or env.num_envs"

    def build_agent(self, policy: SoftActorCritic, env: BatchedEnv, seed: int) -> Agent:
        return SacDiscrete(self, policy, env, seed)


def entropy(log_probs: Tensor) -> Tensor:
    """Map log_probs[B, A] to [B]. An illegal action's probability is 0, so it adds nothing."""
    return -(log_probs.softmax(-1) * log_probs).sum(-1)


def soft_value(log_probs: Tensor, q: Tensor, temperature: Tensor) -> Tensor:
    """The policy's expected q[B, A], with its entropy bonus: [B]."""
    return (log_probs.softmax(-1) * (q - temperature * log_probs)).sum(-1)


def critic_loss(q: Tensor, batch: Transitions, next_value: Tensor, gamma: float) -> Tensor:
    """The squared error of each critic's q[2, B] at the action taken, summed over the two."""
    target = batch.reward + gamma * ~batch.terminated * next_value
    return (q - target).square().mean(-1).sum()


def actor_loss(log_probs: Tensor, q: Tensor, temperature: Tensor) -> Tensor:
    return -soft_value(log_probs, q.detach(), temperature.detach()).mean()


def temperature_loss(
    log_temperature: Tensor, entropy: Tensor, legal: Tensor, share: float
) -> Tensor:
    """The target is each state's own: one based on all actions may be out of reach."""
    return log_temperature * (entropy.detach() - share * legal.sum(-1).log()).mean()


class SacDiscrete(Assembly, Agent):
    policy: SoftActorCritic

    def __init__(
        self, config: SacDiscreteConfig, policy: SoftActorCritic, env: BatchedEnv, seed: int
    ) -> None:
        self.config, self.policy = config, policy
        self.device = policy.log_temperature.device
        self.optimizers = [
            Adam(network.parameters(), weight_decay=config.weight_decay)
            for network in (policy.actor, *policy.critics)
        ]
        self.temperature_optimizer = Adam([policy.log_temperature])
        self.targets = Follower(policy.targets, policy.critics)
        self.collector = Collector(env, seed, 0, self.device)
        self.replay = Replay(env.spec, config.buffer_size)

    def iterate(self, progress: float) -> Iteration:
        config, replay, before = self.config, self.replay, self.replay.added
        learning_rate = config.learning_rate * SCHEDULES[config.lr_schedule](progress)

        history = []
        while replay.added - before < LEAST_ITERATION_STEPS:
            rollout = self.collector.collect(self.decide, config.train_freq)
            replay.add(rollout, rollout.notes["index"])
            if config.normalize_observation:
                update_statistics(self.policy, rollout.observation)
            if replay.added > config.learning_starts:
                for _ in range(config.gradient_steps):
                    batch = replay.sample(config.batch_size, self.device)
                    history.append(self.update(batch, learning_rate))
        statistics = read_figures(mean_figures(history)) | {"learning_rate": learning_rate}
        return Iteration(replay.added - before, self.collector.take_episodes(), statistics)

    def decide(self, observation: Observation, state: Tensor, first: Tensor) -> Decision:
        actions = self.policy.actions
        if self.replay.added < self.config.learning_starts:
            index = actions.legal(observation).float().multinomial(1).squeeze(1)
        else:
            index = self.policy.choose(observation, deterministic=False)
        return Decision(actions.to_action(index), state, {"index": index})

    def update(self, batch: Transitions, learning_rate: float) -> Figures:
        config, policy = self.config, self.policy
        with torch.no_grad():
            menu, next_menu = policy.menu(batch.observation), policy.menu(batch.successor)
            temperature = policy.log_temperature.exp()
            next_q = torch.minimum(*(target.of_menu(next_menu) for target in policy.targets))
            next_value = soft_value(policy.log_probs(next_menu), next_q, temperature)
            q = torch.minimum(*(critic.of_menu(menu) for critic in policy.critics))
        taken = batch.observation.features, batch.action
        taken_q = torch.stack([critic.of_actions(*taken) for critic in policy.critics])
        log_probs = policy.log_probs(menu)
        entropies = entropy(log_probs.detach())

        losses = {
            "critic_loss": critic_loss(taken_q, batch, next_value, config.gamma),
            "actor_loss": actor_loss(log_probs, q, temperature),
        }
        if (share := config.target_entropy_share) is not None:
            losses["ent_coef_loss"] = temperature_loss(
                policy.log_temperature, entropies, menu.legal, share
            )
            self.temperature_optimizer.minimize(losses["ent_coef_loss"], learning_rate)
        # The networks share no weights, so one backward pass serves them all.
        weights = [own for optimizer in self.optimizers for own in optimizer.parameters]
        slopes = gradient(losses["critic_loss"] + losses["actor_loss"], weights)
        by_network = slopes.split([len(optimizer.weights) for optimizer in self.optimizers])
        for optimizer, own in zip(self.optimizers, by_network, strict=True):
            optimizer.step(own, learning_rate, config.max_grad_norm, config.max_grad_value)
        self.targets.follow(config.tau)
        figures = {"ent_coef": temperature, "entropy": entropies.mean(), "q": taken_q.mean()}
        return {name: value.detach() for name, value in (losses | figures).items()}

    def parts(self) -> dict[str, Stateful]:
        optimizers = numbered([*self.optimizers, self.temperature_optimizer])
        return {"collector": self.collector, "replay": self.replay, **optimizers}
