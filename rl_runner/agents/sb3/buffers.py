"""SB3's buffers, changed to leave out the steps in which an env only reset."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer

from rl_runner.errors import UserError
from rl_runner.experience.collector import Collector

ROLLOUT_ARRAYS = ("observations", "actions", "values", "log_probs", "advantages", "returns")


def buffer_arguments(collector: Collector, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return what an algorithm with these `arguments` needs for a task with idle steps."""
    if arguments.get("n_steps") == 1:
        raise UserError(
            "This simulator spends a step on each reset, so with algo.n_steps=1 a rollout may hold "
            "nothing to learn from. Set algo.n_steps to 2 or more."
        )
    kind, buffer = ("rollout", TrueRollout) if "n_steps" in arguments else ("replay", TrueReplay)
    return {f"{kind}_buffer_class": buffer, f"{kind}_buffer_kwargs": {"collector": collector}}


def _acted(collector: Collector) -> np.ndarray:
    assert collector.idle is not None
    return ~collector.idle.numpy(force=True)


class TrueReplay(ReplayBuffer):
    """It stores steps one by one, as if a single env took them all."""

    def __init__(self, *args: Any, collector: Collector, n_envs: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.collector = collector

    def add(self, *columns: Any) -> None:
        for env in np.flatnonzero(_acted(self.collector)):
            super().add(*(column[env : env + 1] for column in columns))


class TrueRollout(RolloutBuffer):
    """An idle step is an episode of its own, so it has no part in any other step's advantage."""

    def __init__(self, *args: Any, collector: Collector, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.collector, self.acted = collector, np.zeros((self.buffer_size, self.n_envs), bool)

    def add(self, *args: Any, **kwargs: Any) -> None:
        self.acted[self.pos] = _acted(self.collector)
        super().add(*args, **kwargs)

    def get(self, batch_size: int | None = None) -> Iterator[Any]:  # type: ignore[override]
        if not self.generator_ready:
            for name in ROLLOUT_ARRAYS:
                setattr(self, name, getattr(self, name)[self.acted])
            self.generator_ready = True
        count = len(self.returns)
        parts = -(-count // (batch_size or count))
        for places in np.array_split(np.random.permutation(count), parts):
            yield self._get_samples(places)
