"""Multi-agent DDPG. Independent DDPG, MADDPG and Co-MADDPG are settings of this one learner."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from gymnasium.spaces import Box
from torch import Tensor

from rl_runner.agents.figures import Figures, mean_figures, read_figures
from rl_runner.agents.optimizers import Adam, Follower, numbered
from rl_runner.agents.schedules import SCHEDULES
from rl_runner.errors import UserError
from rl_runner.experience.collector import Collector, Decision
from rl_runner.experience.replay import LEAST_ITERATION_STEPS, Replay, Transitions, replay_bytes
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
from rl_runner.networks.mlp import MlpConfig
from rl_runner.networks.team import Member, TeamPolicy
from rl_runner.settings import setting


@dataclass
class MaddpgConfig(AgentConfig):
    accepts: ClassVar[Accepts] = Accepts((Box,), multi_agent=True)

    critic: str = setting(
        "joint",
        "A critic sees its own agent's observation and action, or everyone's.",
        choices=("local", "joint"),
        fixed=True,
    )
    update_order: str = setting(
        "simultaneous",
        "Actors learn against the others' stored actions, or in turn against their present ones.",
        choices=("simultaneous", "leader_follower"),
    )
    leader: str | None = setting(None, "The agent that learns first. Null is the task's first.")
    critic_sizes: list[int] = setting([64, 64], "The critics' ReLU layers.", low=1, fixed=True)
    learning_rate: float = setting(1e-3, "Adam's step size for the actors, at the start.", above=0)
    critic_learning_rate: float = setting(2e-3, "And for the critics.", above=0)
    lr_schedule: str = setting("linear", "How both fall to 0.", choices=tuple(SCHEDULES))
    gamma: float = setting(0.95, "Discount for each step.", low=0, high=1)
    tau: float = setting(
        0.01, "Share of the online weights that a target takes at each update.", above=0, high=1
    )
    batch_size: int = setting(256, "Steps in one minibatch.", low=1)
    buffer_size: int = setting(200_000, "Steps that the joint replay holds.", low=1, fixed=True)
    learning_starts: int = setting(1000, "Steps of random actions before any update.", low=0)
    train_freq: int = setting(1, "Steps of each copy between updates.", low=1)
    gradient_steps: int = setting(1, "Minibatches in each update.", low=1)
    max_grad_norm: float | None = setting(0.5, "Limit on each network's gradient norm.", above=0)
    logit_penalty: float = setting(1e-3, "Weight of an actor's squared pre-sigmoid output.", low=0)
    noise_theta: float = setting(
        0.15, "Share of the Ornstein-Uhlenbeck noise that fades at each step.", low=0, high=1
    )
    noise_sigma: float = setting(0.2, "Its deviation at the start, as a share of the range.", low=0)
    noise_sigma_final: float = setting(0.05, "And at the end.", low=0)
    noise_fraction: float = setting(0.8, "Share of the run over which it falls.", above=0, high=1)
    normalize_observation: bool = setting(
        True, "Standardise observations by running statistics.", fixed=True
    )

    def build_policy(self, spec: TaskSpec, network: CoreConfig) -> Policy:
        if self.leader not in (None, *spec.agents):
            raise UserError(f"algo.leader={self.leader} is none of {', '.join(spec.agents)}.")
        critic = MlpConfig(hidden_sizes=self.critic_sizes, activation="relu")
        return TeamPolicy(spec, network, critic, joint=self.critic == "joint")

    def memory(self, spec: TaskSpec, policy: Policy, num_envs: int) -> tuple[int, str]:
        size = replay_bytes(spec, self.buffer_size + self.train_freq * num_envs)
        return size, "algo.buffer_size or env.num_envs"

    def build_agent(self, policy: TeamPolicy, env: BatchedEnv, seed: int) -> Agent:
        return Maddpg(self, policy, env, seed)


def next_noise(noise: Tensor, first: Tensor, theta: float, sigma: float) -> Tensor:
    """One step of Ornstein-Uhlenbeck noise[N, A], which is 0 before an episode's first."""
    return (1 - theta) * noise * ~first.unsqueeze(-1) + sigma * torch.randn_like(noise)


class Maddpg(Assembly, Agent):
    policy: TeamPolicy

    def __init__(
        self, config: MaddpgConfig, policy: TeamPolicy, env: BatchedEnv, seed: int
    ) -> None:
        self.config, self.policy, self.names = config, policy, env.spec.agents
        self.device = policy.bounds.middle.device
        self.actor_optimizers = [Adam(member.actor.parameters()) for member in policy.members]
        self.critic_optimizers = [Adam(member.critic.parameters()) for member in policy.members]
        self.targets = Follower(policy.targets, policy.members)
        self.order = sorted(policy.members, key=lambda m: self.names[m.index] != config.leader)
        # The noise is the collector's recurrent state, so it carries over and is saved with it.
        self.collector = Collector(env, seed, sum(policy.action_sizes), self.device)
        self.replay = Replay(env.spec, config.buffer_size)
        self.sigma = config.noise_sigma

    def iterate(self, progress: float) -> Iteration:
        config, replay, before = self.config, self.replay, self.replay.added
        decay = SCHEDULES[config.lr_schedule](progress)
        fallen = min(progress / config.noise_fraction, 1)
        self.sigma = config.noise_sigma + fallen * (config.noise_sigma_final - config.noise_sigma)

        history = []
        while replay.added - before < LEAST_ITERATION_STEPS:
            rollout = self.collector.collect(self.decide, config.train_freq)
            replay.add(rollout, rollout.notes["shares"])
            if config.normalize_observation:
                self.policy.normalizer.update(rollout.observation.features)
            if replay.added > config.learning_starts:
                for _ in range(config.gradient_steps):
                    batch = replay.sample(config.batch_size, self.device)
                    history.append(self.update(batch, decay))
        scheduled = {"learning_rate": config.learning_rate * decay, "noise_sigma": self.sigma}
        statistics = read_figures(mean_figures(history)) | scheduled
        return Iteration(replay.added - before, self.collector.take_episodes(), statistics)

    def decide(self, observation: Observation, noise: Tensor, first: Tensor) -> Decision:
        noise = next_noise(noise, first, self.config.noise_theta, self.sigma)
        if self.replay.added < self.config.learning_starts:
            shares = torch.rand_like(noise)
        else:
            shares = (self.policy.shares(observation) + noise).clamp(0, 1)
        return Decision(self.policy.to_action(shares), noise, {"shares": shares})

    def update(self, batch: Transitions, decay: float) -> Figures:
        """The critics, then the actors, then the targets."""
        config, policy, figures = self.config, self.policy, {}
        views = policy.views(batch.observation)
        actions = list(batch.action.split(policy.action_sizes, dim=-1))
        for member, target in zip(policy.members, self.target_values(batch), strict=True):
            loss = torch.nn.functional.mse_loss(member.value(views, actions), target)
            rate = config.critic_learning_rate * decay
            self.critic_optimizers[member.index].minimize(loss, rate, config.max_grad_norm)
            figures[f"critic_loss_{self.names[member.index]}"] = loss.detach()

        in_turn = config.update_order == "leader_follower"
        for place, member in enumerate(self.order):
            if in_turn:  # the leader answers its followers' present actors, and they its new one
                changed = self.order[place - 1 : place] if place else self.order[1:]
                with torch.no_grad():
                    for other in changed:
                        actions[other.index] = other.logits(views).sigmoid()
            loss = self.actor_loss(member, views, actions)
            rate = config.learning_rate * decay
            self.actor_optimizers[member.index].minimize(loss, rate, config.max_grad_norm)
            figures[f"actor_loss_{self.names[member.index]}"] = loss.detach()

        self.targets.follow(config.tau)
        return figures

    @torch.no_grad()
    def target_values(self, batch: Transitions) -> Tensor:
        """Return [agents, B]. Only termination stops the bootstrap; a time limit does not."""
        views, targets = self.policy.views(batch.successor), self.policy.targets
        actions = [member.logits(views).sigmoid() for member in targets]
        following = torch.stack([member.value(views, actions) for member in targets])
        return batch.reward.T + self.config.gamma * ~batch.terminated * following

    def actor_loss(self, member: Member, views: list[Tensor], actions: list[Tensor]) -> Tensor:
        """Only the member's own action is made anew, so no gradient passes through another's."""
        logits, actions = member.logits(views), actions.copy()
        actions[member.index] = logits.sigmoid()
        penalty = self.config.logit_penalty * logits.square().mean()
        return penalty - member.value(views, actions).mean()

    def parts(self) -> dict[str, Stateful]:
        optimizers = numbered(self.actor_optimizers + self.critic_optimizers)
        return {"collector": self.collector, "replay": self.replay, **optimizers}
