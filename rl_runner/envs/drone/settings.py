"""What a user can change about the drone task, in a config or as arguments of `gymnasium.make`."""

from dataclasses import dataclass

from rl_runner.envs.drone.airframes import AIRFRAMES
from rl_runner.envs.drone.task import Task
from rl_runner.settings import setting

# These may change while the drones train.
MOVABLE = (
    "wind_scale",
    "wind_speed",
    "interval_jitter",
    "sensor_noise",
    "mass_spread",
    "thrust_spread",
    "target_speed",
)


@dataclass
class DroneSettings:
    airframe: str = setting(
        "hummingbird", "The policy flies this quadrotor.", choices=tuple(AIRFRAMES)
    )
    control: str = setting(
        "rates",
        "An action sets the total thrust and the body rates, or else each motor's thrust.",
        choices=("rates", "motors"),
    )
    wind_scale: float = setting(
        10.0, "The wind's strength scales with this, in m/s.", low=0, high=100
    )
    wind_speed: float = setting(5.0, "Gusts change faster as this rises.", low=0, high=100)
    interval_jitter: float = setting(
        0.0, "Each control interval is 20 ms, plus or minus up to this share.", low=0, high=0.95
    )
    hide_velocity: bool = setting(False, "If true, the policy sees zeros in place of the velocity.")
    sensor_noise: float = setting(0.0, "Each observed number gets noise with this std.", low=0)
    mass_spread: float = setting(
        0.0, "Each episode's mass is off by up to this share.", low=0, high=0.9
    )
    thrust_spread: float = setting(
        0.0, "Each episode's thrust is off by up to this share.", low=0, high=0.9
    )
    target_speed: float = setting(
        0.0, "The target moves along a circle at this speed, in m/s.", low=0
    )

    def task(self) -> Task:
        same_name = {name: getattr(self, name) for name in Task._fields[2:]}
        return Task(AIRFRAMES[self.airframe], self.control == "motors", **same_name)
