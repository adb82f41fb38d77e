"""The task's constants, and its settings in the form that compiled code takes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rl_runner.envs.drone.airframes import Airframe
from rl_runner.envs.drone.vectors import Vector

PHYSICS_RATE = 200  # Hz
SETTLING_SECONDS = 2  # The tracking error leaves out this much of an episode's start.
FINAL_SECONDS = 2  # The final distance is the mean over this much of an episode's end.
MOST_DROPPED = 3  # No more observations than this are lost in a row.
PREVIEW_INTERVAL = 0.1  # s

SENSED_SIZE = 12  # Every observation begins with this many entries.
PRIVILEGED_SIZE = 15
DESCRIPTION_SIZE = 13  # With control=throttle, the privileged view also describes the airframe.
METRICS = ("success_rate", "crash_rate", "final_distance", "tracking_error", "action_change")

POINT, CIRCLE, FIGURE_EIGHT, RANDOM, TABLE = range(5)
PATH_KINDS = {"point": POINT, "circle": CIRCLE, "figure8": FIGURE_EIGHT, "random": RANDOM}


class Reward(NamedTuple):
    distance: float
    closeness: float
    sharpness: float
    spin: float
    action_change: float


@dataclass(frozen=True)
class Task:
    """Compiled code gets `record[0]` in place of this, and `table` as a separate argument."""

    frame: Airframe
    reward: Reward
    any_airframe: bool  # Each episode draws its own, in place of `frame`.
    direct_motors: bool
    throttle: bool
    path_kind: int
    table: np.ndarray  # [M, 3] m, a file's path at even intervals
    episode_steps: int
    interval: float  # s, the length of a usual control step
    substeps: int
    # The rest are the config keys of the same names.
    control_rate: int
    wind_scale: float
    wind_speed: float
    interval_jitter: float
    drop_rate: float
    hide_velocity: bool
    sensor_noise: float
    most_thrust: float
    mass_spread: float
    thrust_spread: float
    inertia_spread: float
    lag_spread: float
    delay: float
    delay_spread: float
    target_speed: float
    start_distance: float
    crash_distance: float
    success_distance: float
    period: float
    preview: int
    action_history: int

    @property
    def observation_size(self) -> int:
        return SENSED_SIZE + 3 * self.preview + 4 * self.action_history

    @property
    def sizes(self) -> tuple[int, int]:
        """Those of the observation and of the privileged view."""
        more = self.observation_size - SENSED_SIZE + DESCRIPTION_SIZE
        return self.observation_size, PRIVILEGED_SIZE + self.throttle * more

    @cached_property
    def record(self) -> np.ndarray:
        """Return every field but `table` as a structured array[1], which a GPU can hold too."""
        return np.array([tuple(getattr(self, name) for name in TASK.names or ())], TASK)


def _dtype(kind: Any) -> np.dtype:
    if kind in (Task, Airframe, Reward):
        fields = [
            (name, _dtype(of)) for name, of in kind.__annotations__.items() if name != "table"
        ]
        return np.dtype(fields, align=True)
    return np.dtype({bool: "i8", int: "i8", float: "f8", Vector: "3f8"}[kind])


TASK = _dtype(Task)
