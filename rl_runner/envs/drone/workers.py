"""The drone as separate envs, and in workers that each step their share as one compiled batch."""

from typing import Any

import numpy as np
import torch

from rl_runner.adapters.env_group import Recipe
from rl_runner.adapters.gym_batch import GymBatch
from rl_runner.adapters.gym_group import GymGroup
from rl_runner.adapters.hosts import Results
from rl_runner.envs.drone import task
from rl_runner.envs.drone.parameters import METRICS
from rl_runner.envs.drone.settings import MOVABLE
from rl_runner.envs.drone.state import DRONE
from rl_runner.envs.movable import MovableKeys
from rl_runner.interfaces import State

VIEWS = "0", "privileged", "elapsed"
OUTCOME = "reward", "terminated", "truncated", "partial_episode"


class DroneGroup(GymGroup):
    """Each `DroneEnv` keeps its drone in a row of one array."""

    def __init__(self, recipe: Recipe, numbers: range) -> None:
        super().__init__(recipe, numbers)
        self.drones = np.concatenate([env.drones for env in self.envs], dtype=DRONE)
        for i, env in enumerate(self.envs):
            env.drones = self.drones[i : i + 1]

    def save(self) -> list[Any]:
        return list(self.drones.view(np.uint8).reshape(len(self.drones), -1))

    def restore(self, states: list[Any]) -> None:
        self.drones.view(np.uint8)[:] = np.ravel(states)


class CompiledGroup(DroneGroup):
    def step(self, actions: np.ndarray) -> Results:
        outputs = task.run(task.STEP, self.drones, self.envs[0].task, actions)
        keys = [self.recipe.metrics[name] for name in METRICS]
        parts = (
            (VIEWS, outputs[:3]),
            (VIEWS, outputs[3:6]),
            (OUTCOME, outputs[6:10]),
            (keys, outputs[10:]),
        )
        return Results._make([*(dict(zip(*part, strict=True)) for part in parts), set()])


class SeparateDrones(MovableKeys, GymBatch):
    group_type, movable = DroneGroup, MOVABLE
    seed_limit = 2**32  # With this, they fly the episodes of `DroneBatch`.

    def __init__(self, recipe: Recipe, num_envs: int, config: Any) -> None:
        super().__init__(recipe, num_envs, config)
        self.settings, self.notes = config, [*self.notes, *config.notes()]

    def set(self, name: str, value: Any) -> None:
        super().set(name, value)
        GymBatch.set(self, "task", self.settings.task())

    def state_dict(self) -> State:
        return {"snapshots": torch.from_numpy(np.array(self.from_each_env("save")))}

    def load_state_dict(self, state: State) -> None:
        self.call_groups("restore", state["snapshots"].numpy())


class DronesInWorkers(SeparateDrones):
    group_type = CompiledGroup
