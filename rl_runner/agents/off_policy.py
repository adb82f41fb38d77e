"""The off-policy driver: take turns at a few steps and a few updates from a replay buffer."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from gymnasium.spaces import flatdim
from torch import Tensor, nn

from rl_runner.agents.driver import WARM_START, Driver, DriverConfig
from rl_runner.agents.optimizers import Polyak
from rl_runner.backends.runtime import Runtime
from rl_runner.backends.stopwatch import Stopwatch
from rl_runner.experience.batch import Batch, Columns, joined
from rl_runner.experience.collector import Decision
from rl_runner.experience.replay import CPU, Drawn, Replay, Usage, replay_bytes
from rl_runner.experience.transfer import to_device
from rl_runner.interfaces import BatchedEnv, Observation, State, TaskSpec
from rl_runner.settings import setting

# An iteration's steps join the buffer together, at its end. It takes about this many, but no more
# than a small share of those before it, so the buffer is never far behind.
ITERATION_STEPS, ITERATION_SHARE = 512, 1 / 16
WARM_UP_PER_INPUT, LONGEST_WARM_UP = 250, 10_000
FEW_INPUTS = 10  # A task is small if an observation and an action have at most this many numbers.
USUAL_N_STEPS = 3
MOST_GRADIENT_STEPS = 1_000_000

# An algorithm that gives one of these keys another default repeats its meaning.
TAU = "The share of the online weights that a target takes at each update."
BATCH_SIZE = "The steps in one minibatch."
BUFFER_SIZE = "The steps that the replay buffer holds."
LEARNING_STARTS = (
    f"The steps of random actions before any update. Null takes {WARM_UP_PER_INPUT} for each "
    f"number in an observation and an action, up to {LONGEST_WARM_UP:,}."
)
TRAIN_FREQ = "The steps that each env takes between updates."
GRADIENT_STEPS = (
    "The minibatches in each update. Null makes one for each step that was taken, or four while "
    "a null n_steps is 1."
)
N_STEPS = (
    "A critic's target sums the rewards of this many steps before it bootstraps. Null is "
    f"{USUAL_N_STEPS}, but 1 until an episode has terminated if an observation and an action have "
    f"more than {FEW_INPUTS} numbers in all."
)


def task_size(spec: TaskSpec) -> int:
    """Count the numbers in an observation and an action."""
    return flatdim(spec.observation_space) + flatdim(spec.action_space)


@dataclass
class OffPolicyConfig(DriverConfig):
    tau: float = setting(0.01, TAU, above=0, high=1)
    batch_size: int = setting(256, BATCH_SIZE, low=1, high=2**20)
    buffer_size: int = setting(200_000, BUFFER_SIZE, low=1, fixed=True)
    learning_starts: int | None = setting(1000, LEARNING_STARTS, low=0)
    train_freq: int = setting(1, TRAIN_FREQ, low=1)
    gradient_steps: int | None = setting(1, GRADIENT_STEPS, low=1, high=MOST_GRADIENT_STEPS)
    n_steps: int | None = setting(1, N_STEPS, low=1, high=1000)
    warm_start: int = setting(5000, WARM_START, low=0)
    replay_on_host: bool = setting(
        False,
        "Keep the replay buffer in RAM beside a GPU, which is slower but spares its memory.",
        incidental=True,
    )

    @property
    def stores_on_host(self) -> bool:
        return self.replay_on_host

    def memory(self, spec: TaskSpec, policy: Any, num_envs: int) -> tuple[int, str]:
        return replay_bytes(spec, self.buffer_size, num_envs), "algo.buffer_size or env.num_envs"


class OffPolicyAgent(Driver):
    has_learnt = False  # This is set for a resumed run that must fill its buffer again.

    def __init__(
        self, config: OffPolicyConfig, policy: Any, env: BatchedEnv, runtime: Runtime
    ) -> None:
        super().__init__(config, policy, env, runtime)
        usual = min(WARM_UP_PER_INPUT * task_size(env.spec), LONGEST_WARM_UP)
        self.learning_starts = usual if config.learning_starts is None else config.learning_starts
        device = CPU if config.replay_on_host else runtime.device
        usage = Usage(device, config.gamma, config.n_steps or USUAL_N_STEPS)
        self.replay = self.build_replay(env, usage)
        self.random_player = self.collector.player(self.act_at_random)
        self.polyak = Polyak(*self.target_networks())
        # A longer sum is biased by an older policy's actions, and more so in a large task. There
        # it pays only if episodes can terminate, since it propagates the terminal reward faster.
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

    def observe_rewards(self, steps: Columns, counted: Tensor | None) -> None:
        """Take in the newest steps[T, N]. Given `counted`, only those steps are true ones."""

    def after_update(self) -> None:
        self.polyak.step(self.config.tau)

    def kept_in_eval_mode(self) -> list[nn.Module]:
        return [self.target_networks()[0]]

    def minibatches(self, count: int) -> Iterator[Drawn]:
        return self.replay.minibatches(count, self.config.batch_size)

    def batch(self, drawn: Any) -> Batch:
        return self.replay.batch(drawn)

    def play_and_learn(self, stopwatch: Stopwatch) -> None:
        config, collector, held = self.config, self.collector, self.replay.steps
        turn_steps = config.train_freq * collector.env.num_envs
        is_learning = held > self.learning_starts
        wanted = held * ITERATION_SHARE if is_learning else self.learning_starts + 1 - held
        turns = math.ceil(min(wanted, ITERATION_STEPS) / turn_steps)
        # One-step targets pass a reward back more slowly, which more updates make up for.
        usual = turn_steps * (4 if self.replay.n_steps < self.replay.usage.n_steps else 1)
        updates = (config.gradient_steps or usual) if is_learning else 0
        player = self.player if is_learning or self.has_learnt else self.random_player
        drawn = self.minibatches(turns * updates) if is_learning else iter(())
        played = []
        for _ in range(turns):
            self.updater.learn(to_device(each, collector.device) for each in islice(drawn, updates))
            stopwatch.lap("update")
            played.append(collector.play(player, config.train_freq))
            stopwatch.lap("collect")
        self._take_in(collector.review(joined(played)))
        stopwatch.lap("collect")

    def _take_in(self, steps: Columns) -> None:
        replay = self.replay
        replay.add(steps)
        observation, terminated, counted = self.collector.true_parts(steps)
        if self.config.normalize_observation and len(observation.features):
            self.observe(observation)
        self.observe_rewards(steps, counted)
        if replay.n_steps < replay.usage.n_steps and terminated.any():
            replay.n_steps = replay.usage.n_steps

    def state_dict(self) -> State:
        has_learnt = self.has_learnt or self.replay.steps > self.learning_starts
        flags = {"has_learnt": has_learnt, "joins_steps": self.replay.n_steps > 1}
        return super().state_dict() | {"replay": self.replay.state_dict()} | flags

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.has_learnt = state["has_learnt"]
        if state["joins_steps"]:
            self.replay.n_steps = self.replay.usage.n_steps
        if state["replay"] is not None:
            self.replay.load_state_dict(state["replay"])
        if not state["collector"]:
            self.replay.cut_episodes()
