"""Training and evaluation on a simulator of which a process may hold only one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rl_runner.envs.adapters.vector_batch import VectorBatch
from rl_runner.interfaces import BatchedEnv, Observation, Step


@dataclass
class _Instance:
    batch: VectorBatch
    users: int = 0
    player: object = None  # The simulator's present episodes belong to this user.


_open: dict[str, _Instance] = {}


class SharedBatch(BatchedEnv):
    """One user's view of the simulator. After another has played, its next step is idle."""

    has_idle_steps = True

    def __init__(self, key: str, make: Callable[[], VectorBatch]) -> None:
        if key not in _open:
            _open[key] = _Instance(make())
        self.key, self.instance, self.batch = key, _open[key], _open[key].batch
        self.instance.users += 1
        for name in ("spec", "num_envs", "device", "notes", "frames_per_second", "call", "set"):
            setattr(self, name, getattr(self.batch, name))
        self.none = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)

    def reset(self, seed: int) -> Observation:
        self.instance.player, self.seed = self, seed
        return self.batch.reset(seed)

    def step(self, action: Tensor) -> Step:
        if self.instance.player is not self:
            first, every = self.reset(self.seed + 1), ~self.none
            return Step(first, self.none.float(), every, self.none, first, {}, every, idle=every)
        step = self.batch.step(action)
        return step._replace(idle=self.none) if step.idle is None else step

    def render(self) -> np.ndarray | None:
        return self.batch.render()

    def close(self) -> None:
        self.instance.users -= 1
        if not self.instance.users:
            _open.pop(self.key).batch.close()
