"""`env.action_bounds`, for algorithms that need bounds on a task that declares none."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space

from rl_runner.errors import UserError


def parse_bounds(given: Any) -> list[float] | None:
    if given is None:
        return None
    bounds = [-given, given] if type(given) in (int, float) else given
    is_pair = (
        isinstance(bounds, list) and [type(end) in (int, float) for end in bounds] == [True] * 2
    )
    if not (is_pair and -math.inf < bounds[0] < bounds[1] < math.inf):
        raise UserError(
            f"env.action_bounds must be a number above 0, or [LOW,HIGH] with LOW below HIGH, and "
            f"not {given}."
        )
    return bounds


def bounded(space: Space[Any], given: Any) -> Space[Any]:
    if (bounds := parse_bounds(given)) is None:
        return space
    if (
        not isinstance(space, Box)
        or (space.low > bounds[0]).any()
        or (space.high < bounds[1]).any()
    ):
        raise UserError(
            f"env.action_bounds={given} does not lie within the task's actions, {space}. Leave it "
            "out, or narrow it."
        )
    return Box(bounds[0], bounds[1], space.shape, np.float32)
