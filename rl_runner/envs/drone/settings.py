"""What a user can change about the drone task, in a config or as arguments of `gymnasium.make`."""

from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from rl_runner.envs.drone.airframe_file import airframe_from, read_airframe
from rl_runner.envs.drone.airframes import AIRFRAMES, Airframe
from rl_runner.envs.drone.any_airframe import LEAST_THRUST
from rl_runner.envs.drone.flyable import check_flyable, tabulate_file, tabulate_lap
from rl_runner.envs.drone.parameters import (
    CIRCLE,
    FIGURE_EIGHT,
    FINAL_SECONDS,
    PATH_KINDS,
    PHYSICS_RATE,
    SETTLING_SECONDS,
    TABLE,
    Reward,
    Task,
)
from rl_runner.envs.drone.paths import TABLE_RATE
from rl_runner.envs.drone.physics import GRAVITY, speed_for, top_acceleration
from rl_runner.envs.drone.state import KEPT_ACTIONS
from rl_runner.errors import UserError, suggest
from rl_runner.settings import setting

USUAL_PERIOD = 5.5
BUILT_IN = {"airframe": (*AIRFRAMES, "any"), "trajectory": tuple(PATH_KINDS)}
FILE_KINDS = {"airframe": "YAML", "trajectory": "CSV"}


@dataclass
class RewardSettings:
    distance: float = setting(
        0.5, "The weight of 1 - e / crash_distance, at a distance of e metres.", low=0
    )
    closeness: float = setting(0.5, "The weight of exp(-sharpness * e).", low=0)
    sharpness: float = setting(2.0, "How fast the closeness term falls, per metre.", low=0)
    spin: float = setting(0.002, "The weight of the penalty on the squared body rates.", low=0)
    action_change: float = setting(
        0.0, "The weight of the penalty on the mean squared change of the action.", low=0
    )


# These may change while the drones train.
MOVABLE = (
    "wind_scale",
    "wind_speed",
    "interval_jitter",
    "drop_rate",
    "sensor_noise",
    "most_thrust",
    "mass_spread",
    "thrust_spread",
    "inertia_spread",
    "lag_spread",
    "delay",
    "delay_spread",
    "target_speed",
    "start_distance",
    "period",
    *(f"reward.{entry.name}" for entry in fields(RewardSettings)),
)


def _trajectory(default: str) -> Any:
    meaning = (
        "The reference: `point`, `circle`, `figure8`, `random` (a fresh path each episode), or a "
        "CSV file with the columns t, x, y and z."
    )
    return setting(default, meaning, text=True)


def _preview(default: int) -> Any:
    meaning = "The policy sees this many future points of the reference, 0.1 s apart."
    return setting(default, meaning, low=0, high=50)


def _action_history(default: int) -> Any:
    meaning = "The policy sees this many of its last actions."
    return setting(default, meaning, low=0, high=KEPT_ACTIONS)


def _start_distance(default: float) -> Any:
    meaning = "An episode starts within this many metres of the reference, on each axis."
    return setting(default, meaning, low=0, high=5)


def _crash_distance(default: float) -> Any:
    meaning = "Straying this many metres from the reference is a crash, which ends the episode."
    return setting(default, meaning, above=0, high=100)


def _airframe(default: str) -> Any:
    meaning = (
        "The quadrotor: `hummingbird`, `crazyflie`, a YAML file, or `any` for a new one each "
        "episode."
    )
    return setting(default, meaning, text=True)


def _control(default: str) -> Any:
    meaning = (
        "An action sets the total thrust and the body rates, each motor's thrust, or each motor's "
        "share of its top speed."
    )
    return setting(default, meaning, choices=("rates", "motors", "throttle"))


def _control_rate(default: int) -> Any:
    return setting(default, "The policy acts this many times a second: 50 or 100.")


def _episode_seconds(default: float) -> Any:
    meaning = "The length of an episode, unless it follows a file."
    return setting(default, meaning, low=SETTLING_SECONDS + FINAL_SECONDS, high=3600)


def _success_distance(default: float) -> Any:
    meaning = "An episode succeeds if its mean distance over the last 2 s is below this, in metres."
    return setting(default, meaning, above=0)


def _wind_scale(default: float) -> Any:
    return setting(default, "The wind's strength scales with this, in m/s.", low=0, high=100)


@dataclass
class DroneSettings:
    airframe: str = _airframe("hummingbird")
    control: str = _control("rates")
    control_rate: int = _control_rate(50)
    episode_seconds: float = _episode_seconds(10.0)
    trajectory: str = _trajectory("point")
    period: float = setting(
        USUAL_PERIOD, "The seconds that a lap of `circle` or `figure8` takes.", low=0.5, high=1000
    )
    preview: int = _preview(0)
    action_history: int = _action_history(0)
    start_distance: float = _start_distance(3.0)
    crash_distance: float = _crash_distance(10.0)
    success_distance: float = _success_distance(0.25)
    wind_scale: float = _wind_scale(10.0)
    wind_speed: float = setting(5.0, "Gusts change faster as this rises.", low=0, high=100)
    interval_jitter: float = setting(
        0.0, "Each control interval is longer or shorter by up to this share.", low=0, high=0.95
    )
    drop_rate: float = setting(
        0.0, "The chance that an observation is lost, so that an action is held.", low=0, high=0.9
    )
    hide_velocity: bool = setting(False, "If true, the policy sees zeros in place of the velocity.")
    sensor_noise: float = setting(0.0, "Each sensed number gets noise with this std.", low=0)
    most_thrust: float = setting(
        5.0,
        f"With airframe=any, the full thrust is from {LEAST_THRUST} to this many times the weight.",
        low=LEAST_THRUST,
        high=30,
    )
    mass_spread: float = setting(
        0.0, "Each episode's mass is off by up to this share.", low=0, high=0.9
    )
    thrust_spread: float = setting(
        0.0, "Each episode's thrust is off by up to this share.", low=0, high=0.9
    )
    inertia_spread: float = setting(
        0.0, "Each episode's inertia is off by up to this share.", low=0, high=0.9
    )
    lag_spread: float = setting(
        0.0, "Each episode's motor lag is off by up to this share.", low=0, high=0.9
    )
    # At their limits, these two reach back 30 actions, and a drone keeps 32.
    delay: float = setting(
        0.0, "The seconds from an action to its effect, rounded to 5 ms.", low=0, high=0.2
    )
    delay_spread: float = setting(
        0.0, "Each episode's delay is off by up to this many seconds.", low=0, high=0.1
    )
    target_speed: float = setting(
        0.0, "With trajectory=point, the target moves along a circle at this speed, in m/s.", low=0
    )
    reward: RewardSettings = setting(RewardSettings(), "")
    decimal: str | None = setting(
        None,
        "The decimal mark of the path's file, if its numbers could be read with either.",
        choices=("point", "comma"),
        incidental=True,
    )
    encoding: str = setting(
        "utf-8-sig",
        "The encoding of the path's file, by Python's name for it.",
        text=True,
        incidental=True,
    )
    files: dict[str, Any] = setting(
        {}, "A run records here what its airframe and path files held, so it needs neither again."
    )

    def __post_init__(self) -> None:
        for key, names in BUILT_IN.items():
            value = getattr(self, key)
            if value not in names and not Path(value).suffix:
                raise UserError(
                    f"env.{key} must be one of {', '.join(names)}, or a {FILE_KINDS[key]} file, "
                    f"not {value!r}.{suggest(value, names)}"
                )
        if self.airframe == "any" and self.control == "rates":
            raise UserError("env.airframe=any has no rate loop. Set env.control=throttle.")
        if self.control_rate not in (50, 100):
            raise UserError(f"env.control_rate must be 50 or 100, not {self.control_rate}.")
        if self.start_distance * 3**0.5 >= self.crash_distance:
            raise UserError(
                f"With env.start_distance={self.start_distance:g} on each axis, a drone could "
                f"start beyond env.crash_distance={self.crash_distance:g}. Lower the first or "
                "raise the second."
            )
        if self.target_speed and self.trajectory != "point":
            raise UserError(
                f"env.target_speed moves a point, and env.trajectory={self.trajectory} has its own "
                "pace. Set env.target_speed=0."
            )

    def read_files(self) -> None:
        """Fill `files` with the contents of those that the keys name, unless it has them."""
        files = {}
        for key, names in BUILT_IN.items():
            name, kept = getattr(self, key), self.files.get(key)
            if isinstance(kept, dict) and kept.get("name") == name and "contents" in kept:
                files[key] = kept
            elif name not in names:
                files[key] = {"name": name, "contents": self._read(key, Path(name).expanduser())}
        self.files = files

    def task(self) -> Task:
        """Refuse an airframe that cannot lift itself, or a path that it cannot fly."""
        self.read_files()
        frame, kind = self._frame(), PATH_KINDS.get(self.trajectory, TABLE)
        table, seconds = np.zeros((2, 3)), self.episode_seconds
        if kind == TABLE:
            table = tabulate_file(str(self.files["trajectory"]["contents"]))
            seconds = max((len(table) - 1) / TABLE_RATE, SETTLING_SECONDS + FINAL_SECONDS)
            check_flyable(table, frame, self.trajectory, "Stretch its times, or smooth it there.")
        elif kind in (CIRCLE, FIGURE_EIGHT):
            lap = f"a {self.trajectory} of {self.period:g} s"
            check_flyable(tabulate_lap(kind, self.period), frame, lap, "Raise env.period.")
        return Task(
            frame=frame,
            reward=Reward(*astuple(self.reward)),
            any_airframe=self.airframe == "any",
            direct_motors=self.control == "motors",
            throttle=self.control == "throttle",
            path_kind=kind,
            table=table,
            episode_steps=round(seconds * self.control_rate),
            interval=1 / self.control_rate,
            substeps=PHYSICS_RATE // self.control_rate,
            **{key.name: getattr(self, key.name) for key in fields(Task)[10:]},
        )

    def notes(self) -> list[str]:
        notes = []
        if self.period != USUAL_PERIOD and self.trajectory not in ("circle", "figure8"):
            notes.append(f"env.period has no effect on env.trajectory={self.trajectory}.")
        weakest = (1 - self.thrust_spread) / (1 + self.mass_spread)
        if weakest * top_acceleration(self._frame()) <= GRAVITY:
            notes.append(
                "With this env.mass_spread and env.thrust_spread, some episodes' drones cannot "
                "lift themselves."
            )
        return notes

    def _frame(self) -> Airframe:
        if self.airframe == "any":  # A path must suit the weakest that can be drawn.
            frame = AIRFRAMES["hummingbird"]
            return frame._replace(
                top_speed=speed_for(frame, LEAST_THRUST * frame.mass * GRAVITY / 4)
            )
        if self.airframe in AIRFRAMES:
            return AIRFRAMES[self.airframe]
        return airframe_from(self.files["airframe"]["contents"], self.airframe)

    def _read(self, key: str, path: Path) -> Any:
        if not path.is_file():
            raise UserError(f"There is no file at env.{key}={getattr(self, key)}.")
        if key == "airframe":
            return read_airframe(path)
        from rl_runner.envs.drone.path_file import read_path  # Polars is slow to import.

        return read_path(path, self.encoding, self.decimal)


@dataclass
class TrackingSettings(DroneSettings):
    """The same keys, with the defaults of `env=drone_track`."""

    trajectory: str = _trajectory("random")
    preview: int = _preview(5)
    action_history: int = _action_history(1)
    start_distance: float = _start_distance(0.5)
    crash_distance: float = _crash_distance(2.0)
    reward: RewardSettings = setting(
        RewardSettings(distance=0.2, closeness=0.8, sharpness=10.0, action_change=0.1), ""
    )


@dataclass
class AnySettings(TrackingSettings):
    """The same keys, with the defaults of `env=drone_any`."""

    airframe: str = _airframe("any")
    control: str = _control("throttle")
    control_rate: int = _control_rate(100)
    episode_seconds: float = _episode_seconds(5.0)
    preview: int = _preview(4)
    success_distance: float = _success_distance(0.15)
    wind_scale: float = _wind_scale(0.0)
    reward: RewardSettings = setting(
        RewardSettings(distance=0.5, closeness=0.5, sharpness=5.0, action_change=0.5), ""
    )
