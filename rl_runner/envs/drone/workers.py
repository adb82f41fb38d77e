"""The drone as separate envs, and in workers that each step their share as one compiled batch."""

from typing import Any

import numpy as np

from rl_runner.adapters.gym_batch import GymBatch
from rl_runner.adapters.gym_group import GymGroup, Recipe
from rl_runner.adapters.hosts import Results
from rl_runner.envs.drone import task
from rl_runner.envs.drone.parameters import METRICS
from rl_runner.envs.drone.settings import MOVABLE
from rl_runner.envs.drone.state import DRONE
from rl_runner.envs.movable import MovableKeys


class DroneGroup(GymGroup):
    """Each `DroneEnv` keeps its drone in a row of one array, so only the step differs."""

    def __init__(self, recipe: Recipe, numbers: range) -> None:
        super().__init__(recipe, numbers)
        self.drones = np.concatenate([env.drones for env in self.envs], dtype=DRONE)
        for i, env in enumerate(self.envs):
            env.drones = self.drones[i : i + 1]

    def step(self, actions: np.ndarray) -> Results:
        outputs = task.run(task.STEP, self.drones, self.envs[0].task, actions)
        views = "features", "privileged", "elapsed"
        return Results(
            dict(zip(views, outputs[:3], strict=True)),
            dict(zip(views, outputs[3:6], strict=True)),
            dict(zip(("reward", "terminated", "truncated", "partial"), outputs[6:10], strict=True)),
            dict(zip(METRICS, outputs[10:], strict=True)),
            {},
        )


class SeparateDrones(MovableKeys, GymBatch):
    movable = MOVABLE

    def __init__(self, recipe: Recipe, num_envs: int, config: Any) -> None:
        super().__init__(recipe, num_envs, config)
        self.settings, self.notes = config, [*self.notes, *config.notes()]

    def set(self, name: str, value: Any) -> None:
        super().set(name, value)
        GymBatch.set(self, "task", self.settings.task())


class DronesInWorkers(SeparateDrones):
    group_type = DroneGroup
