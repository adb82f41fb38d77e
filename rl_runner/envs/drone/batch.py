"""Many drones in this process, stepped by one compiled call."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_runner.adapters.seeding import env_seeds
from rl_runner.envs import records
from rl_runner.envs.drone import task
from rl_runner.envs.drone.geometric import GeometricController
from rl_runner.envs.drone.gym_env import action_space, observation_space
from rl_runner.envs.drone.parameters import METRICS, PRIVILEGED_SIZE
from rl_runner.envs.drone.picture import Camera
from rl_runner.envs.drone.settings import MOVABLE, DroneSettings
from rl_runner.envs.drone.state import DRONE
from rl_runner.envs.drone.tensor_batch import TensorDrones
from rl_runner.envs.movable import MovableKeys
from rl_runner.errors import UserError
from rl_runner.interfaces import BatchedEnv, Observation, State, Step, TaskSpec


class DroneBatch(MovableKeys):
    """With `stagger`, first episodes start part-way through, so time limits do not coincide."""

    movable = MOVABLE
    has_moved = False
    is_on_gpu = False  # Its twin sets this as it takes over.

    def __init__(self, settings: DroneSettings, num_envs: int, stagger: bool = False) -> None:
        self.settings, self.task = settings, settings.task()
        self.spec = TaskSpec(
            observation_space(self.task),
            action_space(),
            privileged_size=PRIVILEGED_SIZE,
            time_limit=self.task.episode_steps,
        )
        self.num_envs, self.notes = num_envs, settings.notes()
        self.frames_per_second = settings.control_rate
        self.stagger, self.usual_elapsed = stagger, torch.ones(num_envs)
        self.drones = np.zeros(num_envs, DRONE)
        self.camera = Camera()

    def reset(self, seed: int) -> Observation:
        self.camera = Camera()
        self.drones["generator"] = env_seeds(seed, self.num_envs)
        features = np.empty((self.num_envs, self.task.observation_size), np.float32)
        privileged = np.empty((self.num_envs, PRIVILEGED_SIZE), np.float32)
        everyone = np.ones(self.num_envs, bool)
        task.restart(self.drones, self.task, everyone, self.stagger, features, privileged)
        return self._observation(features, privileged)

    def step(self, action: Tensor) -> Step:
        drones, actions = self.drones, np.ascontiguousarray(action.numpy(force=True), np.float32)
        if actions.shape != (len(drones), 4):
            raise ValueError(f"Actions must have the shape ({len(drones)}, 4): {actions.shape}")
        features, privileged, reward, crashed, timed_out, metrics = task.step(
            drones, self.task, actions
        )
        observation = final = self._observation(features, privileged)
        partial, ended = drones["head_start"] > 0, crashed | timed_out
        if np.count_nonzero(ended):  # This is several times faster than any().
            features, privileged = features.copy(), privileged.copy()
            task.restart(drones, self.task, ended, False, features, privileged)
            observation = self._observation(features, privileged)
        return Step(
            observation,
            reward=torch.from_numpy(reward),
            terminated=torch.from_numpy(crashed),
            truncated=torch.from_numpy(timed_out),
            final_observation=final,
            metrics=dict(zip(METRICS, map(torch.from_numpy, metrics), strict=True)),
            partial=torch.from_numpy(partial),
        )

    def set(self, name: str, value: Any) -> None:
        if self.is_on_gpu:
            raise UserError(
                f"The drones are on the GPU, where {name} is compiled into their step. Move it "
                "with a curriculum, or set env.vectorize=sync; both keep them on the CPU."
            )
        super().set(name, value)
        self.task, self.has_moved = self.settings.task(), True

    def on(self, device: torch.device) -> BatchedEnv:
        """A CUDA graph would keep the settings that it first saw, so moving ones stay here."""
        stays = device.type == "cpu" or self.has_moved
        return self if stays else TensorDrones(self, self.task, device)

    def baselines(self) -> Mapping[str, Callable[[Observation], Tensor]]:
        return {"geometric": GeometricController(self.drones, self.task)}

    def render(self) -> np.ndarray:
        return self.camera.draw(self.drones, self.task)

    def state_dict(self) -> State:
        return records.to_state(self.drones)

    def load_state_dict(self, state: State) -> None:
        blank = records.to_state(np.zeros_like(self.drones))  # An older run has fewer fields.
        records.load_state(self.drones, blank | state)

    def _observation(self, features: Any, privileged: Any) -> Observation:
        elapsed = self.usual_elapsed
        if self.task.interval_jitter:
            elapsed = torch.from_numpy(task.elapsed(self.drones, self.task).astype(np.float32))
        return Observation(torch.from_numpy(features), None, torch.from_numpy(privileged), elapsed)
