"""The twin of `paths.py` in PyTorch."""

import math

import torch
from torch import Tensor
from torch.linalg import vector_norm

from rl_runner.envs.drone import paths
from rl_runner.envs.drone.parameters import CIRCLE, FIGURE_EIGHT, POINT, RANDOM, TABLE, Task
from rl_runner.envs.drone.physics import GRAVITY, TOP_RATES, top_acceleration
from rl_runner.envs.drone.state import PATH_WAVES
from rl_runner.envs.drone.tensor_physics import Drones

WAVE_FIELDS = ("path_amplitude", "path_frequency", "path_phase")


class TensorPaths:
    def __init__(self, task: Task, device: torch.device) -> None:
        def constant(values: object) -> Tensor:
            return torch.tensor(values, dtype=torch.float64).to(device)

        self.task, self.table = task, constant(task.table)
        self.edges = constant(paths.BAND_EDGES).unsqueeze(1)
        self.top_speeds = constant(paths.TOP_WAVE_SPEEDS)
        self.top_acceleration = top_acceleration(task.frame)
        self.draws = 1 + 9 * PATH_WAVES if task.path_kind == RANDOM else 0
        waves = torch.zeros(len(WAVE_FIELDS), PATH_WAVES, 3, dtype=torch.float64)
        if task.path_kind in (CIRCLE, FIGURE_EIGHT):
            rate, loops = 2 * math.pi / task.period, 1 if task.path_kind == CIRCLE else 2
            lap = [(1, 1 / loops, 0), (rate, loops * rate, 0), (math.pi / 2, 0, 0)]
            waves[:, 0] = torch.tensor(lap, dtype=torch.float64)
        self.fixed_waves = waves.to(device)

    def reference(self, drones: Drones, times: Tensor) -> Tensor:
        """Return the points[N, K, 3] at times[N, K]."""
        task = self.task
        if task.path_kind == TABLE:
            place = (times * paths.TABLE_RATE).clamp(0, len(self.table) - 1)
            row = place.long().clamp_max(len(self.table) - 2)
            return self.table[row].lerp(self.table[row + 1], (place - row).unsqueeze(2))
        if task.path_kind != POINT:
            size, rate, phase = (drones[name].unsqueeze(1) for name in WAVE_FIELDS)
            return (size * (rate * times[..., None, None] + phase).sin()).sum(2)
        if task.target_speed:
            start = drones["target_heading"].unsqueeze(1)
            heading = start + task.target_speed / paths.TARGET_RADIUS * times
            around = [heading.sin() - start.sin(), start.cos() - heading.cos(), 0 * heading]
            return paths.TARGET_RADIUS * torch.stack(around, dim=2)
        return drones["target"].unsqueeze(1).expand(*times.shape, 3)

    def begun(self, draws: Tensor) -> Drones:
        """Return a new episode's waves, from uniform draws[N, self.draws]."""
        if self.task.path_kind != RANDOM:
            waves = self.fixed_waves.expand(len(draws), -1, -1, -1).unbind(1)
            return dict(zip(WAVE_FIELDS, waves, strict=True))
        band, size, phase = draws[:, 1:].unflatten(1, (PATH_WAVES, 3, 3)).unbind(3)
        rate = self.edges[:-1] + (self.edges[1:] - self.edges[:-1]) * band
        speed = draws[:, :1, None] * size * self.top_speeds
        acceleration, jerk = (speed * rate).sum(1), (speed * rate.square()).sum(1)
        turning = (vector_norm(jerk, dim=1) / TOP_RATES[0] + acceleration[:, 2]) / GRAVITY
        pushing = vector_norm(acceleration, dim=1) / (self.top_acceleration - GRAVITY)
        excess = (turning.maximum(pushing) / paths.USABLE_SHARE).clamp_min(1).view(-1, 1, 1)
        waves = speed / rate / excess, rate, 2 * math.pi * phase
        return dict(zip(WAVE_FIELDS, waves, strict=True))
