"""The reference that a drone follows: a point, a sum of waves on each axis, or a file's table."""

import math

import numpy as np

from rl_runner.backends.kernels.jit import inline
from rl_runner.backends.kernels.random import angle, uniform
from rl_runner.envs.drone.airframes import Airframe
from rl_runner.envs.drone.parameters import CIRCLE, POINT, RANDOM, TABLE, Task
from rl_runner.envs.drone.physics import GRAVITY, TOP_RATES, top_acceleration
from rl_runner.envs.drone.state import PATH_WAVES, Drone
from rl_runner.envs.drone.vectors import Vector, add, norm, read, scale, subtract, write

TARGET_RADIUS = 2.0  # With target_speed, the point follows a circle of this radius, in m.
TABLE_RATE = 100  # A file's path is tabulated at this rate, in Hz.
BAND_EDGES = (0.3, 1.0, 2.0, 3.5)  # A random path has one wave an axis in each band, in rad/s.
TOP_WAVE_SPEEDS = (1.6, 1.6, 0.8)  # m/s, by axis
USABLE_SHARE = 0.8  # A random path leaves the rest of the thrust and the rates for the wind.


@inline
def reference(drone: Drone, task: Task, table: np.ndarray, time: float) -> Vector:
    """Return where the drone should be at a time of its episode."""
    if task.path_kind == TABLE:
        place = min(max(time, 0.0) * TABLE_RATE, len(table) - 1.0)
        row = min(int(place), len(table) - 2)
        before, after = read(table[row]), read(table[row + 1])
        return add(before, scale(place - row, subtract(after, before)))
    if task.path_kind != POINT:
        return _sum_of_waves(drone, time)
    if task.target_speed:
        start = drone.target_heading
        heading = start + task.target_speed * time / TARGET_RADIUS
        around = math.sin(heading) - math.sin(start), math.cos(start) - math.cos(heading), 0.0
        return scale(TARGET_RADIUS, around)
    return read(drone.target)


def sample_path(drone: np.void, task: Task, times: np.ndarray) -> np.ndarray:
    """Return the reference[T, 3] at times[T]. This runs as plain Python, for pictures."""
    fields = np.rec.array(drone)[()]
    return np.array([reference(fields, task, task.table, time) for time in times])


@inline
def _sum_of_waves(drone: Drone, time: float) -> Vector:
    x = y = z = 0.0
    for wave in range(PATH_WAVES):
        size, rate = read(drone.path_amplitude[wave]), read(drone.path_frequency[wave])
        phase = read(drone.path_phase[wave])
        x += size[0] * math.sin(rate[0] * time + phase[0])
        y += size[1] * math.sin(rate[1] * time + phase[1])
        z += size[2] * math.sin(rate[2] * time + phase[2])
    return x, y, z


@inline
def begin_path(drone: Drone, task: Task, frame: Airframe) -> None:
    """Set the episode's waves. A lap leaves all but the first at zero."""
    if task.path_kind == RANDOM:
        _draw_waves(drone, frame)
    elif task.path_kind != POINT and task.path_kind != TABLE:
        rate, loops = 2 * math.pi / task.period, 1.0 if task.path_kind == CIRCLE else 2.0
        write(drone.path_amplitude[0], (1.0, 1 / loops, 0.0))
        write(drone.path_frequency[0], (rate, loops * rate, 0.0))
        write(drone.path_phase[0], (math.pi / 2, 0.0, 0.0))


@inline
def _draw_waves(drone: Drone, frame: Airframe) -> None:
    """Draw a path from a standstill to a dash, and shrink it until the airframe can fly it."""
    pace = uniform(drone, 0.0, 1.0)
    acceleration = jerk = (0.0, 0.0, 0.0)  # These bound each axis, should all its waves peak.
    for wave in range(PATH_WAVES):
        for axis in range(3):
            rate = uniform(drone, BAND_EDGES[wave], BAND_EDGES[wave + 1])
            speed = pace * uniform(drone, 0.0, TOP_WAVE_SPEEDS[axis])
            drone.path_frequency[wave, axis], drone.path_amplitude[wave, axis] = rate, speed / rate
            drone.path_phase[wave, axis] = angle(drone)
            along = (1.0 * (axis == 0), 1.0 * (axis == 1), 1.0 * (axis == 2))
            acceleration = add(acceleration, scale(speed * rate, along))
            jerk = add(jerk, scale(speed * rate**2, along))
    # The body must turn at jerk / thrust, and the thrust is least as the path dives.
    turning = (norm(jerk) / TOP_RATES[0] + acceleration[2]) / GRAVITY
    pushing = norm(acceleration) / (top_acceleration(frame) - GRAVITY)
    excess = max(1.0, turning / USABLE_SHARE, pushing / USABLE_SHARE)
    for wave in range(PATH_WAVES):
        write(drone.path_amplitude[wave], scale(1 / excess, read(drone.path_amplitude[wave])))
