"""Moving a task's parameters with the steps of a run, in the training envs only.

Each value follows from the step count alone, so a resumed run needs no state to carry on.
"""

import math
from collections.abc import Mapping
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np

from rl_runner.errors import RunError, UserError
from rl_runner.run.task_changes import SETTER, ChangedEnv
from rl_runner.settings import flatten


def check_curriculum(schedules: Mapping[str, Any]) -> None:
    for name, points in flatten(schedules).items():
        if name.startswith("env."):
            raise UserError(
                "curriculum.env is a section. Name the parameter alone and give it a list, as "
                "in curriculum.wind_scale=[[0,2],[1e6,10]]."
            )
        if points is None:
            continue
        if not (isinstance(points, list) and points and all(map(_is_point, points))):
            raise UserError(
                f"curriculum.{name} must be a list of [STEP, VALUE] pairs of numbers, such as "
                f"[[0,2],[1e6,10]], not {points!r}."
            )
        if any(a > b for a, b in pairwise([0, *(step for step, _ in points)])):
            raise UserError(f"The steps of curriculum.{name} must rise from 0 or more: {points}.")


class Curriculum:
    def __init__(self, schedules: Mapping[str, Any]) -> None:
        self.schedules = {name: points for name, points in flatten(schedules).items() if points}
        self.values: dict[str, float] = {}  # These are what the envs hold now.
        self.whole: set[str] = set()  # These parameters take only whole numbers.
        self.notes: list[str] = []

    def begin(self, env: ChangedEnv, steps: int) -> None:
        """Take charge of envs that have yet to be reset, and refuse what cannot move in them."""
        self.env, self.values = env, {}
        for name, points in self.schedules.items():
            try:
                if not name.startswith(SETTER):
                    self._check_attribute(name, [value for _, value in points])
                self._move(name, steps)
            except (UserError, RunError) as error:
                raise UserError(f"curriculum.{name} cannot be followed. {error}") from error

    def advance(self, steps: int) -> None:
        for name in self.schedules:
            self._move(name, steps)

    def _move(self, name: str, steps: int) -> None:
        marks, values = zip(*self.schedules[name], strict=True)
        value = float(np.interp(steps, marks, values))
        value = round(value) if name in self.whole else value
        if value != self.values.get(name):
            (self.env.call if name.startswith(SETTER) else self.env.set)(name, value)
            self.values[name] = value

    def _check_attribute(self, name: str, values: list[float]) -> None:
        try:
            held = self.env.call(name)[0]
        except (RunError, TypeError):  # It is a method that wants an argument.
            held = None
        if not _is_number(held):
            raise UserError(
                f"The task's {name} does not hold a number. Name an attribute that does, or a "
                f"method whose name starts with {SETTER}."
            )
        if isinstance(held, Integral) and all(isinstance(value, int) for value in values):
            self.whole.add(name)
            self.notes.append(
                f"The task's {name} is a whole number, so the curriculum keeps it whole. To move "
                f"it smoothly, write a value with a decimal point, such as {values[0]}.0."
            )
        for value in values:  # A value that the task refuses should not wait for its turn.
            self.env.set(name, value if name in self.whole else float(value))


def _is_point(point: Any) -> bool:
    is_pair = isinstance(point, list) and len(point) == 2
    return is_pair and all(_is_number(part) and math.isfinite(part) for part in point)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
