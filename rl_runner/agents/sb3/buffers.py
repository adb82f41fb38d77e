"""SB3's buffers, changed to leave out idle and invalid steps.

Each reads an array `usable`[N], which says which envs have just taken a true step.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer

from rl_runner.errors import UserError

ROLLOUT_ARRAYS = ("observations", "actions", "values", "log_probs", "advantages", "returns")


def buffer_arguments(
    usable: np.ndarray, has_idle_steps: bool, arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the further arguments for an algorithm that has these ones."""
    if "n_steps" not in arguments:
        buffer = OneByOneReplay if has_idle_steps else TrueReplay
        return {"replay_buffer_class": buffer, "replay_buffer_kwargs": {"usable": usable}}
    if has_idle_steps and arguments["n_steps"] == 1:
        raise UserError(
            "This simulator spends a step on each reset, so with algo.n_steps=1 a rollout may hold "
            "nothing to learn from. Set algo.n_steps to 2 or more."
        )
    return {"rollout_buffer_class": TrueRollout, "rollout_buffer_kwargs": {"usable": usable}}


class TrueReplay(ReplayBuffer):
    """An env's invalid step is replaced by another env's true one."""

    def __init__(self, *args: Any, usable: np.ndarray, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.usable = usable

    def add(self, *columns: Any) -> None:
        if self.usable.all():
            super().add(*columns)
        elif self.usable.any():
            envs = np.resize(np.flatnonzero(self.usable), self.n_envs)
            replaced: list[Any] = [np.asarray(column)[envs] for column in columns]
            super().add(*replaced)


class OneByOneReplay(TrueReplay):
    """It stores steps as if a single env took them all, since many are idle."""

    def __init__(self, *args: Any, n_envs: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    def add(self, *columns: Any) -> None:
        for env in np.flatnonzero(self.usable):
            ReplayBuffer.add(self, *(column[env : env + 1] for column in columns))


class TrueRollout(RolloutBuffer):
    def __init__(self, *args: Any, usable: np.ndarray, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.usable, self.is_true = usable, np.zeros((self.buffer_size, self.n_envs), bool)

    def add(self, *args: Any, **kwargs: Any) -> None:
        row, left_out = self.pos, ~self.usable
        super().add(*args, **kwargs)
        self.is_true[row] = self.usable
        # Such a step ends an episode. With this reward, the step before it simply bootstraps.
        self.rewards[row, left_out] = self.values[row, left_out]

    def get(self, batch_size: int | None = None) -> Iterator[Any]:  # type: ignore[override]
        if self.is_true.all():
            yield from super().get(batch_size)
            return
        if not self.generator_ready:
            for name in ROLLOUT_ARRAYS:
                setattr(self, name, getattr(self, name)[self.is_true])
            self.generator_ready = True
        if count := len(self.returns):
            parts = -(-count // (batch_size or count))
            for places in np.array_split(np.random.permutation(count), parts):
                yield self._get_samples(places)
