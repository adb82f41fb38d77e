"""Everything that changes in one drone, as a record."""

from typing import Any

import numpy as np

WAVES = 6
PATH_WAVES = 3
KEPT_ACTIONS = 32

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
        ("steps", "i8"),  # This counts the control steps that were really flown.
        ("delay", "i8"),  # physics steps
        ("inertia_error", "f8"),  # The true inertia is above the airframe's by this share.
        ("lag_error", "f8"),
        ("error_sum", "f8"),
        ("action_change_sum", "f8"),
        ("actions", "f4", (KEPT_ACTIONS, 4)),  # a ring, with the newest at `steps`
        ("path_amplitude", "f8", (PATH_WAVES, 3)),  # m
        ("path_frequency", "f8", (PATH_WAVES, 3)),  # rad/s
        ("path_phase", "f8", (PATH_WAVES, 3)),
        ("airframe", "f8", 15),  # With env.airframe=any, this has the episode's own.
    ],
    align=True,
)
