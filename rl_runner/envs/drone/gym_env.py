"""One drone as the Gymnasium environments `rl_runner/Drone3D-v0` and `rl_runner/DroneTrack-v0`."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from rl_runner.envs.drone import task
from rl_runner.envs.drone.parameters import METRICS, Task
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
        mode = task.RESET_STAGGERED if options and options.get("stagger") else task.RESET
        features, privileged, elapsed = task.run(mode, self.drones, self.task)[:3]
        return features[0], {"privileged": privileged[0], "elapsed": elapsed.item()}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        actions = np.array([action], np.float32)
        if actions.shape != (1, 4) or not np.isfinite(actions).all():
            raise UserError(f"The action must be four finite numbers, not {action!r}.")
        outputs = task.run(task.STEP_ONLY, self.drones, self.task, actions)
        features, privileged = outputs[0][0], outputs[1][0]
        elapsed, reward, crashed, timed_out, partial = (part.item() for part in outputs[5:10])
        info = {"privileged": privileged, "elapsed": elapsed}
        if crashed or timed_out:
            success, _, *means = (part.item() for part in outputs[10:])
            info |= {"is_success": bool(success), "crashed": crashed, "partial_episode": partial}
            named = zip(METRICS[2:], means, strict=True)
            info |= {name: mean for name, mean in named if not math.isnan(mean)}
        return features, reward, crashed, timed_out, info

    def render(self) -> Any:
        return self.camera.draw(self.drones, self.task) if self.render_mode else None


class TrackingEnv(DroneEnv):
    schema = TrackingSettings
