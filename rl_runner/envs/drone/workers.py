"""The drone as separate envs, and in workers that each step their share as one compiled batch."""

from typing import Any

import numpy as np

from rl_runner.adapters.gym_batch import GymBatch
from rl_runner.adapters.gym_group import GymGroup, Recipe
from rl_runner.adapters.hosts import Arrays, Results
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
        drones, settings = self.drones, self.envs[0].task
        features, privileged, reward, crashed, timed_out, metrics = task.step(
            drones, settings, np.ascontiguousarray(actions)
        )
        next_obs = final = self._parts(features, privileged)
        outcome = {"reward": reward, "terminated": crashed, "truncated": timed_out}
        outcome["partial"] = drones["head_start"] > 0
        if np.count_nonzero(ended := crashed | timed_out):
            features, privileged = features.copy(), privileged.copy()
            task.restart(drones, settings, ended, False, features, privileged)
            next_obs = self._parts(features, privileged)
        return Results(next_obs, final, outcome, dict(zip(METRICS, metrics, strict=True)), {})

    def _parts(self, features: np.ndarray, privileged: np.ndarray) -> Arrays:
        elapsed = task.elapsed(self.drones, self.envs[0].task).astype(np.float32)
        return {"features": features, "privileged": privileged, "elapsed": elapsed}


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
