"""A host holds a group of envs, and turns whatever goes wrong there into one error that names it.

This file has the host in the trainer's own process. Those in other processes are in `workers`.
"""

import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rl_runner.errors import RunError, UserError

Arrays = dict[str, np.ndarray]  # Each array has one row for each env.


def copy(arrays: Arrays) -> Arrays:
    return {name: values.copy() for name, values in arrays.items()}


def join(groups: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([group[name] for group in groups]) for name in groups[0]}


class Results(NamedTuple):
    """A group's step. `GymGroup` says how the first two name their arrays."""

    observation: Arrays  # Where no episode has ended, this may be `final_observation` itself.
    final_observation: Arrays
    outcome: Arrays  # This holds reward, terminated, truncated and partial_episode.
    metrics: Arrays
    late_keys: set[str]  # These keys of `info` have just come for the first time.


class Failure(NamedTuple):
    """An exception in a form that can always be sent to another process."""

    message: str
    traceback: str | None  # A UserError has none, because its message says it all.

    def error(self, who: str) -> Exception:
        if self.traceback is None:
            return UserError(self.message)
        return RunError(f"{who} raised {self.message}", details=self.traceback)


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return the function's result, or a `Failure` if it raises."""
    try:
        return function(*arguments)
    except UserError as error:
        return Failure(str(error), None)
    except (Exception, SystemExit) as error:
        return Failure(f"{type(error).__name__}: {error}", traceback.format_exc())


class InProcess:
    def __init__(self, make_group: Callable[[], Any]) -> None:
        self.group = self._run(make_group)

    def call(
        self, method: str, arguments: Sequence[tuple[Any, ...]], patient: bool = False
    ) -> list[Any]:
        return [self._run(getattr(self.group, method), *arguments[0])]

    def step(self, actions: np.ndarray) -> Results:
        return self._run(self.group.step, actions)

    def close(self) -> None:
        self.group.close()

    def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if isinstance(result := attempt(function, *arguments), Failure):
            raise result.error("The environment")
        return result
