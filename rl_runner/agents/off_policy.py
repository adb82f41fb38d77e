"""The off-policy driver: take a few steps into a replay, and then learn from samples of it."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn

from rl_runner.agents.driver import Driver, DriverConfig, Updates
from rl_runner.agents.optimizers import polyak_update
from rl_runner.backends.runtime import Runtime
from rl_runner.experience.collector import Decision
from rl_runner.experience.replay import CPU, Drawn, Replay, Usage, replay_bytes
from rl_runner.experience.store import Batch, Columns
from rl_runner.experience.transfer import to_device
from rl_runner.interfaces import BatchedEnv, Observation, State, TaskSpec
from rl_runner.settings import setting

LEAST_ITERATION_STEPS = 512  # Updates from a replay are too frequent to log one by one.
WARM_UP_PER_INPUT, LONGEST_WARM_UP = 250, 10_000
FEW_INPUTS = 10  # A task is small if an observation and an action have at most this many numbers.
USUAL_N_STEPS = 3

# An algorithm that gives one of these keys another default repeats its meaning.
TAU = "The share of the online weights that a target takes at each update."
BATCH_SIZE = "The steps in one minibatch."
BUFFER_SIZE = "The steps that the replay holds."
LEARNING_STARTS = (
    f"The steps of random actions before any update. Null takes {WARM_UP_PER_INPUT} for each "
    f"number in an observation and an action, up to {LONGEST_WARM_UP:,}."
)
TRAIN_FREQ = "The steps that each env takes between updates."
GRADIENT_STEPS = "The minibatches in each update. Null makes one for each step that was taken."
N_STEPS = (
    "A critic's target sums the rewards of this many steps before it bootstraps. Null is "
    f"{USUAL_N_STEPS}, but 1 until an episode has terminated if an observation and an action have "
    f"more than {FEW_INPUTS} numbers in all."
)


def task_size(spec: TaskSpec) -> int:
    """Count the numbers in an observation and an action."""
    return flatdim(spec.observation_space) + flatdim(spec.action_space)


def terminations(outcomes: Columns) -> Tensor:
    """Mark the steps that ended their task. An idle step ends nothing."""
    terminated = outcomes["terminated"]
    return terminated & ~outcomes["idle"] if "idle" in outcomes else terminated


@dataclass
class OffPolicyConfig(DriverConfig):
    tau: float = setting(0.01, TAU, above=0, high=1)
    batch_size: int = setting(256, BATCH_SIZE, low=1, high=2**20)
    buffer_size: int = setting(200_000, BUFFER_SIZE, low=1, fixed=True)
    learning_starts: int | None = setting(1000, LEARNING_STARTS, low=0)
    train_freq: int = setting(1, TRAIN_FREQ, low=1)
    gradient_steps: int | None = setting(1, GRADIENT_STEPS, low=1)
    n_steps: int | None = setting(1, N_STEPS, low=1, high=1000, before=1)
    replay_on_host: bool = setting(
        False,
        "Keep the replay in RAM even when a GPU learns, which is slower but spares its memory.",
        incidental=True,
        before=True,
    )

    @property
    def stores_on_host(self) -> bool:
        return self.replay_on_host

    def memory(self, spec: TaskSpec, policy: Any, num_envs: int) -> tuple[int, str]:
        return replay_bytes(spec, self.buffer_size, num_envs), "algo.buffer_size or env.num_envs"


class OffPolicyAgent(Driver):
    has_learnt = False  # This is set for a resumed run that must fill its replay again.

    def __init__(
        self, config: OffPolicyConfig, policy: Any, env: BatchedEnv, runtime: Runtime
    ) -> None:
        super().__init__(config, policy, env, runtime)
        usual = min(WARM_UP_PER_INPUT * task_size(env.spec), LONGEST_WARM_UP)
        self.learning_starts = usual if config.learning_starts is None else config.learning_starts
        device = CPU if config.replay_on_host else runtime.device
        usage = Usage(device, config.gamma, config.n_steps or USUAL_N_STEPS)
        self.replay = self.build_replay(env, usage)
        # A longer sum is biased by an older policy's actions, and more so in a large task. There
        # it pays only if episodes can terminate, since it brings that news to earlier steps.
        if config.n_steps is None and task_size(env.spec) > FEW_INPUTS:
            self.replay.n_steps = 1

    @abstractmethod
    def act_at_random(self, observation: Observation, state: Tensor, first: Tensor) -> Decision:
        """Stand in for `act` until learning starts."""

    @abstractmethod
    def target_networks(self) -> tuple[nn.Module, nn.Module]:
        """Return the target networks, and the online ones that they follow after each update."""

    def build_replay(self, env: BatchedEnv, usage: Usage) -> Replay:
        return Replay(env.spec, self.config.buffer_size, env.num_envs, env.has_idle_steps, usage)

    def observe_outcomes(self, outcomes: Columns) -> None:
        """Take in the reward, terminated and any idle of the newest steps, each [T, N]."""

    def minibatches(self, count: int) -> Iterator[Drawn]:
        return self.replay.minibatches(count, self.config.batch_size)

    def batch(self, drawn: Any) -> Batch:
        return self.replay.batch(drawn)

    def play_and_learn(self, updates: Updates) -> int:
        config, device = self.config, self.runtime.device
        targets, online = (list(network.parameters()) for network in self.target_networks())
        steps = 0
        while steps < LEAST_ITERATION_STEPS:
            steps += (taken := self._play())
            if taken and self.replay.steps > self.learning_starts:
                for drawn in self.minibatches(config.gradient_steps or taken):
                    self.update(to_device(drawn, device), updates)
                    polyak_update(targets, online, config.tau)
        return steps

    def _play(self) -> int:
        """Take the steps between two updates. Return their number, which is 0 if all were idle."""
        config, replay, collector = self.config, self.replay, self.collector
        is_early = replay.steps < self.learning_starts and not self.has_learnt
        steps, seen = 0, []
        for _ in range(config.train_freq):
            features, _, privileged, *_ = collector.observation
            observation = Observation(features, privileged=privileged).map(Tensor.clone)
            steps += collector.collect(self.act_at_random if is_early else self.fast_act, replay, 1)
            seen.append(observation.map(collector.without_idle))
        if steps and config.normalize_observation:
            parts: Any = zip(*seen, strict=True)
            self.observe(Observation._make(None if p[0] is None else torch.cat(p) for p in parts))
        if steps:
            outcomes = replay.newest(config.train_freq)
            self.observe_outcomes(outcomes)
            if replay.n_steps < replay.usage.n_steps and terminations(outcomes).any():
                replay.n_steps = replay.usage.n_steps
        return steps

    def state_dict(self) -> State:
        has_learnt = self.has_learnt or self.replay.steps > self.learning_starts
        flags = {"has_learnt": has_learnt, "joins_steps": self.replay.n_steps > 1}
        return super().state_dict() | {"replay": self.replay.state_dict()} | flags

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.has_learnt = state.get("has_learnt", False)
        if state.get("joins_steps"):
            self.replay.n_steps = self.replay.usage.n_steps
        if state["replay"] is not None:
            self.replay.load_state_dict(state["replay"])
        if not state["collector"]:
            self.replay.cut_episodes()
