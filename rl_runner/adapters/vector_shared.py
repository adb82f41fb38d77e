"""Training and evaluation on a simulator of which a process may hold only one."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_runner.adapters.vector_batch import VectorBatch
from rl_runner.interfaces import BatchedEnv, Observation, Step


@dataclass
class _Instance:
    batch: VectorBatch
    users: int = 0
    player: "SharedBatch | None" = None  # The simulator's present episodes belong to this user.


_open: dict[Hashable, _Instance] = {}


class SharedBatch(BatchedEnv):
    """One user's view of the simulator. After another has played, its next step is idle.

    The attributes that a user sets hold only while that user plays.
    """

    has_idle_steps = True

    def __init__(self, key: Hashable, make: Callable[[], VectorBatch]) -> None:
        if key not in _open:
            _open[key] = _Instance(make())
        self.key, self.instance, self.batch = key, _open[key], _open[key].batch
        self.instance.users += 1
        self.spec, self.num_envs = self.batch.spec, self.batch.num_envs
        self.device, self.notes = self.batch.device, self.batch.notes
        self.frames_per_second = self.batch.frames_per_second
        self.none = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        self.original: dict[str, Any] = {}
        self.changed: dict[str, Any] = {}
        self.must_reset = False

    def reset(self, seed: int) -> Observation:
        self._take_over()
        self.seed, self.must_reset = seed, False
        return self.batch.reset(seed)

    def step(self, action: Tensor) -> Step:
        if self.must_reset:
            first, every = self.reset(self.seed + 1), ~self.none
            return Step(first, self.none.float(), every, self.none, first, {}, every, idle=every)
        step = self.batch.step(action)
        return step._replace(idle=self.none) if step.idle is None else step

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        self._take_over()
        if (args or kwargs) and self.instance.users > 1:
            self.batch.warn_once(
                f"Evaluation plays the same simulator as training, so whatever {name} changes "
                "applies to the scores too. An attribute that is set applies to training only."
            )
        return self.batch.call(name, *args, **kwargs)

    def set(self, name: str, value: Any) -> None:
        if name not in self.original:
            self.original[name] = self.call(name)[0]
        self._take_over()
        self.batch.set(name, value)
        self.changed[name] = value

    def render(self) -> np.ndarray | None:
        return self.batch.render()

    def close(self) -> None:
        if self.instance.player is self:
            self._let_go()
        self.instance.users -= 1
        if not self.instance.users:
            _open.pop(self.key).batch.close()

    def _take_over(self) -> None:
        if (player := self.instance.player) is not self:
            if player:
                player._let_go()
            self.instance.player = self
            for name, value in self.changed.items():
                self.batch.set(name, value)

    def _let_go(self) -> None:
        self.instance.player, self.must_reset = None, True
        for name, value in self.original.items():
            self.batch.set(name, value)
