"""Names the mistake when someone else's `reset` or `step` does not follow Gymnasium's API.

Gymnasium's own checker only warns of the old API, and asserts on much that is harmless here.
"""

from collections.abc import Mapping
from inspect import signature
from typing import Any

import numpy as np

from rl_runner.errors import UserError

TO_GYMNASIUM = "Port it to Gymnasium's API, or wrap it with the shimmy package."


def check_reset_arguments(env: Any, **arguments: Any) -> None:
    try:
        signature(env.reset).bind(**arguments)
    except TypeError:
        raise UserError(
            f"{type(env).__name__}.reset must be declared as reset(self, *, seed=None, "
            f"options=None). {TO_GYMNASIUM}"
        ) from None


def check_reset_result(env: Any, result: Any) -> Any:
    if not _holds(result, 2):
        raise UserError(
            f"{type(env).__name__}.reset must return (observation, info), where info is a dict, "
            f"but it returned {form_of(result)}. {TO_GYMNASIUM}"
        )
    return result


def check_step_result(env: Any, result: Any, by_agent: bool = False) -> Any:
    name = f"{type(env).__name__}.step"
    if not _holds(result, 5):
        raise UserError(
            f"{name} must return (observation, reward, terminated, truncated, info), where info "
            f"is a dict, but it returned {form_of(result)}. {TO_GYMNASIUM}"
        )
    for part, value in zip(("reward", "terminated", "truncated"), result[1:], strict=False):
        if by_agent and not isinstance(value, Mapping):
            raise UserError(f"{name} must return its {part} as a dict by agent, not {value!r}.")
        if not by_agent and isinstance(value, Mapping):
            raise UserError(f"{name} returns a dict as its {part}. For agents, use env=pettingzoo.")
        if not by_agent and part != "reward" and np.size(value) != 1:
            raise UserError(f"{name} must return one bool as its {part}, not {value!r}.")
    return result


def as_number(name: str, value: Any) -> float:
    try:
        return float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        raise UserError(f"{name} must be one number, not {value!r}.") from None


def _holds(result: Any, count: int) -> bool:
    """Return whether `result` has `count` parts, of which the last is an info."""
    is_sequence = isinstance(result, tuple | list)
    return is_sequence and len(result) == count and isinstance(result[-1], Mapping)


def form_of(result: Any) -> str:
    if isinstance(result, tuple):
        return f"({', '.join(type(part).__name__ for part in result)})"
    return f"one {type(result).__name__}"
