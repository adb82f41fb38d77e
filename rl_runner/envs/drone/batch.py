"""Many drones in this process, stepped by one compiled call."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_runner.envs import records
from rl_runner.envs.drone import task
from rl_runner.envs.drone.gym_env import action_space, observation_space
from rl_runner.envs.drone.picture import Camera
from rl_runner.envs.drone.settings import DroneSettings
from rl_runner.envs.drone.state import DRONE
from rl_runner.envs.drone.tensor_batch import TensorDrones
from rl_runner.envs.seeding import env_seeds
from rl_runner.interfaces import BatchedEnv, Observation, State, Step, TaskSpec


class DroneBatch(BatchedEnv):
    """With `stagger`, first episodes start part-way through, so time limits do not coincide."""

    frames_per_second = 1 / task.CONTROL_INTERVAL

    def __init__(self, settings: DroneSettings, num_envs: int, stagger: bool = False) -> None:
        self.spec = TaskSpec(
            observation_space(),
            action_space(),
            privileged_size=task.PRIVILEGED_SIZE,
            time_limit=task.EPISODE_STEPS,
        )
        self.num_envs = num_envs
        self.task = settings.task()
        self.stagger = stagger
        self.drones = np.zeros(num_envs, DRONE)
        self.camera = Camera()
        self.step_arrays = self._step_arrays

    def reset(self, seed: int) -> Observation:
        self.camera = Camera()
        self.drones["generator"] = env_seeds(seed, self.num_envs)
        features = np.empty((self.num_envs, task.OBSERVATION_SIZE), np.float32)
        privileged = np.empty((self.num_envs, task.PRIVILEGED_SIZE), np.float32)
        everyone = np.ones(self.num_envs, bool)
        task.restart(self.drones, self.task, everyone, self.stagger, features, privileged)
        return _observation(self.drones, features, privileged).map(torch.from_numpy)

    def step(self, action: Tensor) -> Step:
        arrays: Any = self._step_arrays(slice(None), action.numpy(force=True))
        observation, *outcome, final, metrics, partial = arrays
        following = observation.map(torch.from_numpy)
        return Step._make(
            [
                following,
                *map(torch.from_numpy, outcome),
                following if final is observation else final.map(torch.from_numpy),
                {name: torch.from_numpy(values) for name, values in metrics.items()},
                torch.from_numpy(partial),
            ]
        )

    def _step_arrays(self, copies: slice, action: np.ndarray) -> Any:
        drones, actions = self.drones[copies], np.ascontiguousarray(action, np.float32)
        if actions.shape != (len(drones), 4):
            raise ValueError(f"Actions must have the shape ({len(drones)}, 4): {actions.shape}")
        features, privileged, reward, crashed, timed_out, metrics = task.step(
            drones, self.task, actions
        )
        observation = final = _observation(drones, features, privileged)
        partial, ended = drones["head_start"] > 0, crashed | timed_out
        if ended.any():
            features, privileged = features.copy(), privileged.copy()
            task.restart(drones, self.task, ended, False, features, privileged)
            observation = _observation(drones, features, privileged)
        by_name = dict(zip(task.METRICS, metrics, strict=True))
        return Step._make([observation, reward, crashed, timed_out, final, by_name, partial])

    def on(self, device: torch.device) -> BatchedEnv:
        return self if device.type == "cpu" else TensorDrones(self, self.task, device)

    def render(self) -> np.ndarray:
        return self.camera.draw(self.drones[0])

    def state_dict(self) -> State:
        return records.to_state(self.drones)

    def load_state_dict(self, state: State) -> None:
        records.load_state(self.drones, state)


def _observation(drones: np.ndarray, features: Any, privileged: Any) -> Any:
    elapsed: Any = (drones["interval"] / task.CONTROL_INTERVAL).astype(np.float32)
    return Observation(features, None, privileged, elapsed)
