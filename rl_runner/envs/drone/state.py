"""Everything that changes in one drone, as a record, and the random generator kept inside it."""

import math
from typing import Any

import numpy as np

from rl_runner.kernels.jit import helper

WAVES = 6

Drone = Any  # one record of this type
DRONE = np.dtype(
    [
        ("position", "f8", 3),  # m, world frame
        ("velocity", "f8", 3),  # m/s, world frame
        ("attitude", "f8", 4),  # unit quaternion, body to world
        ("rates", "f8", 3),  # rad/s, body frame
        ("rotor_speeds", "f8", 4),  # rad/s
        ("mass_factor", "f8"),  # true over nominal
        ("thrust_factor", "f8"),
        ("wind", "f8", 3),  # m/s, world frame, at the drone
        ("steady_wind", "f8", 3),
        ("gust_amplitude", "f8", (WAVES, 3)),  # m/s
        ("gust_wavenumber", "f8", (WAVES, 3)),  # 1/m
        ("gust_frequency", "f8", WAVES),  # rad/s
        ("gust_phase", "f8", WAVES),
        ("target", "f8", 3),
        ("target_heading", "f8"),  # rad, where a moving target sets off to
        ("time", "f8"),  # s since the episode began
        ("interval", "f8"),  # s, the length of the last control step
        ("clock", "i8"),  # control steps that count towards the time limit
        ("head_start", "i8"),  # what the clock began at
        ("final_distance_sum", "f8"),
        ("generator", "i8"),
    ],
    align=True,
)


@helper
def uniform(drone: Drone, low: float, high: float) -> float:
    """SplitMix64. With a stream each, a drone's episodes do not depend on the rest of its batch."""
    bits = np.uint64(drone.generator) + np.uint64(0x9E3779B97F4A7C15)
    drone.generator = np.int64(bits)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return low + (high - low) * float(bits >> np.uint64(11)) * 2.0**-53


@helper
def angle(drone: Drone) -> float:
    return uniform(drone, 0.0, 2 * math.pi)


@helper
def normal(drone: Drone, deviation: float) -> float:
    radius = math.sqrt(-2 * math.log(1 - uniform(drone, 0.0, 1.0)))
    return deviation * radius * math.cos(angle(drone))
