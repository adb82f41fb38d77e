"""Everything that changes in one drone, as a record."""

from typing import Any

import numpy as np

WAVES = 6

Drone = Any  # This is one record of the type DRONE.
DRONE = np.dtype(
    [
        ("position", "f8", 3),  # m, world frame
        ("velocity", "f8", 3),  # m/s, world frame
        ("attitude", "f8", 4),  # unit quaternion, body to world
        ("rates", "f8", 3),  # rad/s, body frame
        ("rotor_speeds", "f8", 4),  # rad/s
        ("mass_factor", "f8"),  # This is the true mass divided by the airframe's.
        ("thrust_factor", "f8"),
        ("wind", "f8", 3),  # m/s, world frame, at the drone
        ("steady_wind", "f8", 3),
        ("gust_amplitude", "f8", (WAVES, 3)),  # m/s
        ("gust_wavenumber", "f8", (WAVES, 3)),  # 1/m
        ("gust_frequency", "f8", WAVES),  # rad/s
        ("gust_phase", "f8", WAVES),
        ("target", "f8", 3),
        ("target_heading", "f8"),  # rad, the direction in which a moving target sets off
        ("time", "f8"),  # s since the episode began
        ("interval", "f8"),  # s, the length of the last control step
        ("clock", "i8"),  # This counts control steps towards the time limit.
        ("head_start", "i8"),  # The clock began the episode at this step.
        ("final_distance_sum", "f8"),
        ("generator", "i8"),
    ],
    align=True,
)
