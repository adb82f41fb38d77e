"""Many drones in this process, on the CPU or on a GPU, stepped by one compiled call."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_runner.adapters.seeding import env_seeds
from rl_runner.envs import records
from rl_runner.envs.drone import step_op, task
from rl_runner.envs.drone.geometric import GeometricController
from rl_runner.envs.drone.gym_env import action_space, observation_space
from rl_runner.envs.drone.parameters import METRICS
from rl_runner.envs.drone.picture import Camera
from rl_runner.envs.drone.settings import MOVABLE, DroneSettings
from rl_runner.envs.drone.state import DRONE
from rl_runner.envs.movable import MovableKeys
from rl_runner.interfaces import Observation, State, Step, TaskSpec

CPU = torch.device("cpu")


class DroneBatch(MovableKeys):
    """With `stagger`, first episodes start part-way through, so time limits do not coincide.

    The drones and the settings are tensors that only change in place, as a CUDA graph needs.
    """

    capturable = True
    movable = MOVABLE

    def __init__(
        self,
        settings: DroneSettings,
        num_envs: int,
        stagger: bool = False,
        device: torch.device = CPU,
    ) -> None:
        self.settings, self.task = settings, settings.task()
        self.spec = TaskSpec(
            observation_space(self.task),
            action_space(),
            privileged_size=self.task.sizes[1],
            time_limit=self.task.episode_steps,
        )
        self.num_envs, self.stagger, self.device = num_envs, stagger, device
        self.notes, self.frames_per_second = settings.notes(), settings.control_rate
        self.state = torch.zeros(num_envs * DRONE.itemsize, dtype=torch.uint8, device=device)
        self.record = _bytes(self.task.record).to(device, copy=True)
        self.table = torch.tensor(self.task.table, device=device).contiguous()
        self.sizes, self.camera = self.task.sizes, Camera()

    @property
    def drones(self) -> np.ndarray:
        """Return the state as a structured array[N]: a view on the CPU, and a copy from a GPU."""
        return self.state.numpy(force=True).view(DRONE)

    def reset(self, seed: int) -> Observation:
        self.camera = Camera()
        drones = np.zeros(self.num_envs, DRONE)
        drones["generator"] = env_seeds(seed, self.num_envs)
        outputs = task.run(task.RESET_STAGGERED if self.stagger else task.RESET, drones, self.task)
        self.state.copy_(_bytes(drones))
        return _observation(*(torch.from_numpy(part).to(self.device) for part in outputs[:3]))

    def step(self, action: Tensor) -> Step:
        if action.shape != (self.num_envs, 4):  # The kernel does not check its indices.
            raise ValueError(f"Actions must have the shape ({self.num_envs}, 4): {action.shape}")
        arrays = self.state, self.record, self.table
        outputs = step_op.step(*arrays, self.sizes, action.to(self.device))
        reward, terminated, truncated, partial = outputs[6:10]
        return Step(
            _observation(*outputs[:3]),
            reward,
            terminated,
            truncated,
            final_observation=_observation(*outputs[3:6]),
            metrics=dict(zip(METRICS, outputs[10:], strict=True)),
            partial=partial,
        )

    def set(self, name: str, value: Any) -> None:
        super().set(name, value)
        self.task = self.settings.task()
        self.record.copy_(_bytes(self.task.record))

    def on(self, device: torch.device) -> "DroneBatch":
        """Return a copy on that device. Raise if its kernel fails, or differs from the CPU's."""
        if device == self.device:
            return self
        if device.type == "cuda":
            compare_with_cpu(self.settings, device)
        moved = DroneBatch(self.settings, self.num_envs, self.stagger, device)
        moved.state.copy_(self.state)
        return moved

    def baselines(self) -> Mapping[str, Callable[[Observation], Tensor]]:
        if self.task.throttle or self.task.any_airframe:
            return {}
        return {"geometric": GeometricController(lambda: self.drones, self.task)}

    def render(self) -> np.ndarray:
        first = self.state[: DRONE.itemsize].numpy(force=True).view(DRONE)
        return self.camera.draw(first, self.task)

    def state_dict(self) -> State:
        return records.to_state(self.drones)

    def load_state_dict(self, state: State) -> None:
        drones = np.zeros(self.num_envs, DRONE)
        records.load_state(drones, state)
        self.state.copy_(_bytes(drones))


def compare_with_cpu(settings: DroneSettings, device: torch.device) -> None:
    """Step a few drones on both devices, through a reset, and raise if the results differ."""
    count = 70  # This is more than one block of threads, and does not fill the last.
    cpu, gpu = (DroneBatch(settings, count, device=place) for place in (CPU, device))
    cpu.reset(0)
    cpu.drones["clock"][::2] = cpu.task.episode_steps - 2
    gpu.state.copy_(cpu.state)
    for action in torch.arange(4 * count * 4.0).sin().view(4, count, 4):
        torch.testing.assert_close(
            gpu.step(action),
            cpu.step(action),
            rtol=1e-4,
            atol=1e-4,
            equal_nan=True,
            check_device=False,
            msg=lambda detail: f"The drones' kernel differs from the CPU's step. {detail}",
        )


def _observation(features: Tensor, privileged: Tensor, elapsed: Tensor) -> Observation:
    return Observation(features, None, privileged, elapsed)


def _bytes(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.view(np.uint8))
