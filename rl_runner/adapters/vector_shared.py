"""Training and evaluation on a simulator of which a process may hold only one."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_runner.adapters.batch import SimulatorBatch
from rl_runner.interfaces import BatchedEnv, Episodes, Metrics, Observation, Stateful, Step


@dataclass
class _Instance:
    batch: SimulatorBatch
    users: int = 0
    player: "SharedBatch | None" = None  # The simulator's present episodes belong to this user.


_open: dict[Hashable, _Instance] = {}


class SharedBatch(BatchedEnv):
    """One user's view of the simulator. After another has played, its next step is idle."""

    has_idle_steps = is_shared = True

    def __init__(self, key: Hashable, make: Callable[[], SimulatorBatch], training: bool) -> None:
        if key not in _open:
            _open[key] = _Instance(make())
        self.key, self.instance, self.batch = key, _open[key], _open[key].batch
        self.instance.users += 1
        self.spec, self.num_envs = self.batch.spec, self.batch.num_envs
        self.device, self.notes = self.batch.device, self.batch.notes
        self.frames_per_second = self.batch.frames_per_second
        self.none = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        self.objections, self.may_stagger = self.batch.objections, self.batch.may_stagger
        self.training = training

    @staticmethod
    def is_open(key: Hashable) -> bool:
        return key in _open

    def reset(self, seed: int) -> Observation:
        self.seed, self.instance.player, self.batch.training = seed, self, self.training
        return self.batch.reset(seed)

    def step(self, action: Tensor) -> Step:
        if self.instance.player is not self:
            first, every = self.reset(self.seed + 1), ~self.none
            return Step(first, self.none.float(), every, self.none, first, {}, every, idle=every)
        step = self.batch.step(action)
        return step._replace(idle=self.none) if step.idle is None else step

    def before_iteration(self, steps: int) -> None:
        self.batch.before_iteration(steps)

    def take_log(self) -> dict[str, float]:
        return self.batch.take_log()

    def users_simulator(self) -> Any:
        return self.batch.users_simulator()

    def lasting_parts(self) -> Mapping[str, Stateful]:
        return self.batch.lasting_parts()

    def summarize(self, values: Episodes) -> Metrics:
        return self.batch.summarize(values)

    def tabulate(self, episodes: Episodes) -> dict[str, list[Any]]:
        return self.batch.tabulate(episodes)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        return self.batch.call(name, *args, **kwargs)

    def set(self, name: str, value: Any) -> None:
        self.batch.set(name, value)

    def render(self) -> np.ndarray | None:
        return self.batch.render()

    def close(self) -> None:
        self.instance.users -= 1
        if not self.instance.users:
            _open.pop(self.key).batch.close()
