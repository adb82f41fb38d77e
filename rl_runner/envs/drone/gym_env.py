"""One drone as the Gymnasium environments `rl_runner/Drone3D-v0` and `rl_runner/DroneTrack-v0`."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from rl_runner.envs.drone import task
from rl_runner.envs.drone.parameters import METRICS, PRIVILEGED_SIZE, Task
from rl_runner.envs.drone.picture import Camera
from rl_runner.envs.drone.settings import DroneSettings, TrackingSettings
from rl_runner.envs.drone.state import DRONE
from rl_runner.envs.gym_arguments import read_arguments
from rl_runner.errors import UserError

INFO_METRICS = dict(zip(METRICS, ("is_success", "crashed", *METRICS[2:]), strict=True))


def observation_space(settings: Task) -> Box:
    largest = np.finfo(np.float32).max
    return Box(-largest, largest, (settings.observation_size,), np.float32)


def action_space() -> Box:
    return Box(-1.0, 1.0, (4,), np.float32)


class DroneEnv(gymnasium.Env[np.ndarray, np.ndarray]):
    """It takes the fields of `DroneSettings` as arguments. docs/drone.md lists the `info` keys."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012 (Gymnasium's type)
    schema = DroneSettings

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        self.task = read_arguments(self.schema, render_mode, settings).task()
        self.metadata = self.metadata | {"render_fps": self.task.control_rate}
        self.observation_space, self.action_space = observation_space(self.task), action_space()
        self.render_mode = render_mode
        self.drones = np.zeros(1, DRONE)
        self.drones["generator"] = self.np_random.integers(2**63)
        self.camera = Camera()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """With options={"stagger": True} the episode's clock starts at a random step."""
        super().reset(seed=seed)
        self.camera = Camera()
        if seed is not None:
            self.drones["generator"] = seed % 2**63
        features = np.empty((1, self.task.observation_size), np.float32)
        privileged = np.empty((1, PRIVILEGED_SIZE), np.float32)
        stagger = bool(options and options.get("stagger"))
        task.restart(self.drones, self.task, np.ones(1, bool), stagger, features, privileged)
        return features[0], self._info(privileged)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        actions = np.array([action], np.float32)
        if actions.shape != (1, 4) or not np.isfinite(actions).all():
            raise UserError(f"The action must be four finite numbers, not {action!r}.")
        features, privileged, reward, crashed, timed_out, metrics = task.step(
            self.drones, self.task, actions
        )
        info = self._info(privileged)
        if crashed[0] or timed_out[0]:
            success, crash, *means = metrics[:, 0].tolist()
            info |= {"is_success": bool(success), "crashed": bool(crash)}
            info["partial_episode"] = bool(self.drones["head_start"][0])
            named = zip(METRICS[2:], means, strict=True)
            info |= {name: mean for name, mean in named if not math.isnan(mean)}
        return features[0], float(reward[0]), bool(crashed[0]), bool(timed_out[0]), info

    def render(self) -> Any:
        return self.camera.draw(self.drones, self.task) if self.render_mode else None

    def snapshot(self) -> np.ndarray:
        """Return the whole simulator as bytes, for an exact resume."""
        return self.drones.view(np.uint8).copy()

    def restore(self, snapshot: np.ndarray) -> None:
        # An older run has fewer fields.
        self.drones.view(np.uint8)[:] = np.pad(snapshot, (0, DRONE.itemsize - len(snapshot)))

    def _info(self, privileged: np.ndarray) -> dict[str, Any]:
        return {"privileged": privileged[0], "elapsed": task.elapsed(self.drones, self.task).item()}


class TrackingEnv(DroneEnv):
    schema = TrackingSettings
