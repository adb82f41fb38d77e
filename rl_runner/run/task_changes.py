"""What a curriculum or a callback changes in the training envs.

The changes are recorded, so that a resumed run can make them again and evaluation can undo them.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from copy import deepcopy
from numbers import Real
from typing import Any

import numpy as np

from rl_runner.adapters import saving
from rl_runner.errors import RunError, UserError
from rl_runner.interfaces import BatchedEnv, State

SETTER = "set_"  # A name that starts with this is a method that changes the task.


class ChangedEnv:
    """Wraps the training envs, and records each `set` and each call of a setter."""

    def __init__(self, env: BatchedEnv, scheduled: Collection[str]) -> None:
        """`scheduled` names what a curriculum moves, which follows from the run's step alone."""
        self.env, self.scheduled = env, scheduled
        self.ended: dict[str, Any] = {}  # The task's own values, where a resume ended a curriculum.
        self.original: dict[str, Any] = {}  # The number before any change, or None if unreadable.
        self.current: dict[
            str, tuple[Any, ...]
        ] = {}  # The newest arguments, and then the keywords.
        self.unsaved: list[str] = []  # The checkpoint could not hold these changes.

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def set(self, name: str, value: Any) -> None:
        with self._recording(name, (value, {})):
            self.env.set(name, value)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        with self._recording(name, (*args, kwargs)) if name.startswith(SETTER) else nullcontext():
            return self.env.call(name, *args, **kwargs)

    @contextmanager
    def _recording(self, name: str, args: tuple[Any, ...]) -> Iterator[None]:
        original = self.original[name] if name in self.original else read_number(self.env, name)
        yield
        self.original[name] = original
        self.current.pop(name, None)
        self.current[name] = tuple(map(_copy, args))

    @contextmanager
    def undone_in(self, other: BatchedEnv) -> Iterator[None]:
        """Give `other` the task's own values meanwhile, wherever it shows the changed ones.

        It does if the two share a simulator, or if their envs share a config object.
        """
        undone = []
        for name, args in self.current.items():
            original = self.original[name]
            if original is None or len(args) + len(args[-1]) != 2:
                if self.env.is_shared and name.startswith(SETTER):
                    raise UserError(
                        f"Evaluation shares the training's simulator, and cannot undo {name}. Give "
                        f"the task a number called {name.removeprefix(SETTER)} that holds its "
                        "value, or set eval.episodes=0 and use rl-eval afterwards."
                    )
            elif original != read_number(other, name) == read_number(self.env, name):
                _change(other, name, original, {})
                undone.append(name)
        try:
            yield
        finally:
            for name in undone:
                _change(self.env, name, *self.current[name])

    def close(self) -> None:
        """Leave a simulator that the caller has lent with its own values."""
        for name, original in self.original.items() if self.env.is_shared else ():
            if original is not None:
                _change(self.env, name, original, {})

    def state_dict(self) -> State:
        saved: State = {}
        for order, change in enumerate(self.current.items()):
            if change[0] in self.scheduled:
                change = change[0], ()
            try:
                saved[str(order)] = saving.to_tensor(change)
            except UserError:
                saved[str(order)] = change[0]
        return saved

    def load_state_dict(self, state: State) -> None:
        for _, entry in sorted(state.items(), key=lambda item: int(item[0])):
            if isinstance(entry, str):
                self.unsaved.append(entry)
            else:
                name, args = saving.from_tensor(entry, self.env.device)
                if args:
                    _change(self, name, *args)
                elif name not in self.scheduled:
                    self.ended[name] = read_number(self.env, name)

    def undo_ended(self) -> None:
        """A saved task may have brought back a value from a curriculum that is now gone."""
        for name, original in self.ended.items():
            if original is not None:
                _change(self.env, name, original, {})


def _change(env: Any, name: str, *args: Any) -> None:
    """Call a setter, or set an attribute. The last argument holds the keywords."""
    (env.call if name.startswith(SETTER) else env.set)(name, *args[:-1], **args[-1])


def read_number(env: BatchedEnv, name: str) -> Any:
    """Return the first env's value of an attribute, or of the `x` or `get_x` behind a `set_x`."""
    stem = name.removeprefix(SETTER)
    for reader in [name] if stem == name else [stem, f"get_{stem}"]:
        with suppress(UserError, RunError, TypeError):  # It is absent, or it wants arguments.
            if isinstance(value := env.call(reader)[0], Real):
                return value
    return None


def _copy(value: Any) -> Any:
    return deepcopy(value) if isinstance(value, list | dict | np.ndarray) else value
