"""The on-policy driver: collect a rollout, compute its targets, and learn for some epochs."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from rl_runner.agents.driver import Driver, DriverConfig
from rl_runner.agents.updater import Metrics
from rl_runner.backends import ranks
from rl_runner.backends.cpu.pieces import count_pieces
from rl_runner.backends.runtime import Runtime
from rl_runner.backends.stopwatch import Stopwatch
from rl_runner.experience.batch import Batch
from rl_runner.experience.rollout import Rollout
from rl_runner.experience.sizes import fit_batch
from rl_runner.experience.store import step_bytes
from rl_runner.interfaces import BatchedEnv, CoreConfig, TaskSpec
from rl_runner.settings import setting

Targets = tuple[dict[str, Tensor], Metrics]


@dataclass
class OnPolicyConfig(DriverConfig):
    shares_among_ranks: ClassVar[bool] = True

    n_steps: int = setting(128, "The steps that each env takes in one rollout.", low=1)
    batch_size: int | None = setting(
        None,
        "The steps in one minibatch. Null takes the fitting size that is nearest to n_minibatches.",
        low=2,
    )
    n_minibatches: int = setting(
        4, "The minibatches in one rollout, if batch_size is null.", low=1, fixed=True
    )
    n_epochs: int = setting(8, "The passes over each rollout.", low=1)

    def fit_sizes(self, network: CoreConfig, num_envs: int) -> None:
        self.batch_size = fit_batch(self.batch_size, self.n_minibatches, self.n_steps, num_envs, 1)

    def memory(self, spec: TaskSpec, policy: Any, num_envs: int) -> tuple[int, str]:
        """The next observations take another rollout, and collecting makes a copy of both."""
        size = 6 * step_bytes(spec) + 8 * self.extra_floats(policy)
        return (self.n_steps + 1) * num_envs * size, "algo.n_steps or env.num_envs"

    def extra_floats(self, policy: Any) -> int:
        """Estimate the numbers that the algorithm keeps for a step, beyond a few scalars."""
        return policy.state_size


class OnPolicyAgent(Driver):
    sequence_length: int | None = None  # If this is set, minibatches are [length, B], and not [B].
    # By default the update sees observations just as the policy that acted saw them.
    observes_before_update = False
    per_sample = False  # A class sets this if its losses are means over independent samples.

    def __init__(
        self, config: OnPolicyConfig, policy: Any, env: BatchedEnv, runtime: Runtime
    ) -> None:
        super().__init__(config, policy, env, runtime)
        self.rollout = Rollout(config.n_steps, self.collector)
        if config.normalize_observation:
            self.observe(self.collector.observation)

    @abstractmethod
    def targets(self, rollout: Rollout) -> Targets:
        """Return columns[T, N, ...] that join each minibatch's `extras`, and metrics to log."""

    def pieces(self) -> int:
        if self.runtime.device.type != "cpu" or not self.per_sample:
            return 1
        weights = sum(part.numel() for part in self.policy.parameters())
        samples = (self.config.batch_size or 0) // ranks.count()
        return count_pieces(samples, self.sequence_length or 1, weights)

    def minibatches(self) -> Sequence[Any]:
        """Draw one epoch's minibatches. With several ranks, these are this one's shares."""
        size = self.config.batch_size // ranks.count()
        return self.rollout.minibatches(size, self.sequence_length)

    def batch(self, drawn: Any) -> Batch:
        return self.rollout.batch(drawn)

    def play_and_learn(self, stopwatch: Stopwatch) -> None:
        config, rollout = self.config, self.rollout
        rollout.collect(self.player)
        stopwatch.lap("collect")
        if config.normalize_observation and self.observes_before_update:
            self._observe_rollout()
        with torch.no_grad():
            targets, metrics = self.targets(rollout)
        rollout.attach(targets)
        self.updater.log(ranks.mean({name: value.float() for name, value in metrics.items()}))
        self.runtime.review()
        self.updater.learn(drawn for _ in range(config.n_epochs) for drawn in self.minibatches())
        if config.normalize_observation and not self.observes_before_update:
            self._observe_rollout()
        stopwatch.lap("update")

    def _observe_rollout(self) -> None:
        for observation in self.rollout.observations_in_pieces():
            self.observe(observation)
