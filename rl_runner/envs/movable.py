"""Changing a key of one of our own tasks while it trains, for a curriculum or a callback."""

from typing import Any, ClassVar

import numpy as np

from rl_runner.errors import UserError, suggest
from rl_runner.interfaces import BatchedEnv
from rl_runner.settings import parse


class MovableKeys(BatchedEnv):
    """A task that reads the `movable` keys of its `settings` afresh whenever it needs them."""

    settings: Any
    movable: ClassVar[tuple[str, ...]]

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        self._check_movable(name)
        if args or kwargs:
            raise UserError(f"{name} is a key, not a method. Change it by set({name!r}, VALUE).")
        return [getattr(self.settings, name)] * self.num_envs

    def set(self, name: str, value: Any) -> None:
        self._check_movable(name)
        value = value.item() if isinstance(value, np.generic) else value
        # The settings are replaced, because evaluation shares the original.
        self.settings = parse(type(self.settings), vars(self.settings) | {name: value}, "env")

    def _check_movable(self, name: str) -> None:
        if name not in self.movable:
            raise UserError(
                f"This task cannot change {name} while it trains.{suggest(name, self.movable)} "
                f"The keys that can change are {', '.join(self.movable)}."
            )
