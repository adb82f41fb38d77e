"""Paths as tables of points at even intervals, and whether an airframe can fly one."""

import math
from functools import lru_cache

import numpy as np

from rl_runner.envs.drone.airframes import Airframe
from rl_runner.envs.drone.parameters import CIRCLE
from rl_runner.envs.drone.paths import TABLE_RATE
from rl_runner.envs.drone.physics import GRAVITY, TOP_RATES, top_acceleration
from rl_runner.errors import UserError

# Differences span this many rows, which is 0.1 s. Over less, a file's rounding looks like motion.
SPAN = TABLE_RATE // 10
TOP_TILT_RATE = math.hypot(*TOP_RATES[:2])  # rad/s, with roll and pitch both at their limits
MOST_ROWS = 1_000_000


def tabulate_lap(kind: int, period: float) -> np.ndarray:
    turned = 2 * np.pi / period * np.arange(round(period * TABLE_RATE) + 4 * SPAN) / TABLE_RATE
    loops = 1 if kind == CIRCLE else 2
    return np.column_stack([np.cos(turned), np.sin(loops * turned) / loops, 0 * turned])


@lru_cache(maxsize=4)  # A curriculum rebuilds the task at each iteration.
def tabulate_file(contents: str) -> np.ndarray:
    """Return table[M, 3], on cubic curves through the points that `read_path` gave."""
    try:
        points = np.array([row.split() for row in contents.split(";")], float)
        (times, places), gaps = np.split(points, [1], axis=1), np.diff(points[:, :1], axis=0)
        is_sound = points.shape[1] == 4 and gaps.min() > 0 and np.isfinite(points).all()
    except ValueError:
        is_sound = False
    if not is_sound or times[0, 0] != 0 or times[-1, 0] * TABLE_RATE > MOST_ROWS:
        raise UserError("env.files holds no readable path. Give env.trajectory its file again.")
    times = times[:, 0]
    # These limits keep each axis between its neighbouring points (Fritsch and Carlson, 1980).
    secants = np.diff(places, axis=0) / gaps
    before, after = np.vstack([secants[:1], secants]), np.vstack([secants, secants[-1:]])
    steepest = 3 * np.minimum(abs(before), abs(after)) * (before * after > 0)
    slopes = np.gradient(places, times, axis=0).clip(-steepest, steepest)

    wanted = np.arange(math.ceil(times[-1] * TABLE_RATE - 1e-6) + 1) / TABLE_RATE
    row = np.minimum(np.searchsorted(times, wanted, "right"), len(times) - 1) - 1
    share = (wanted - times[row])[:, None] / gaps[row]
    rise = places[row + 1] - places[row]
    early, late = slopes[row] * gaps[row] - rise, slopes[row + 1] * gaps[row] - rise
    return places[row] + share * (rise + (1 - share) * (early * (1 - share) - late * share))


def check_flyable(table: np.ndarray, frame: Airframe, name: str, mend: str) -> None:
    """Refuse a path that needs more thrust or faster turns than an action can ask for."""
    if len(table) <= 4 * SPAN:
        raise UserError(f"{name} is too short: a path must last at least 0.4 s.")
    seconds = SPAN / TABLE_RATE
    before, now, after = table[: -2 * SPAN], table[SPAN:-SPAN], table[2 * SPAN :]
    velocity = (after - before) / (2 * seconds)
    # The drag is that of level flight in calm air, with the rotors at their hovering speed.
    hover_speed = math.sqrt(frame.mass * GRAVITY / 4 / frame.thrust)
    speed = np.linalg.norm(velocity, axis=1, keepdims=True)
    drag = (4 * frame.rotor_drag * hover_speed + min(frame.frame_drag) * speed) / frame.mass
    thrust = (before - 2 * now + after) / seconds**2 + drag * velocity + (0, 0, GRAVITY)

    needed, top = np.linalg.norm(thrust, axis=1), top_acceleration(frame)
    if needed.max() > top:
        raise UserError(
            f"The airframe cannot fly {name}: at {needed.argmax() / TABLE_RATE + seconds:.1f} s it "
            f"needs a thrust of {needed.max() / GRAVITY:.2f} times its weight, and it has "
            f"{top / GRAVITY:.2f}. {mend}"
        )
    early, late = thrust[: -2 * SPAN], thrust[2 * SPAN :]
    turn = np.arctan2(np.linalg.norm(np.cross(early, late), axis=1), (early * late).sum(1))
    if (rate := turn.max() / (2 * seconds)) > TOP_TILT_RATE:
        raise UserError(
            f"The airframe cannot fly {name}: at {turn.argmax() / TABLE_RATE + 2 * seconds:.1f} s "
            f"it must tilt at {rate:.1f} rad/s, and its limit is {TOP_TILT_RATE:.1f}. {mend}"
        )
