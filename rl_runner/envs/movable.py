"""Changing a key of one of our own tasks while it trains, for a curriculum or a callback."""

from dataclasses import asdict
from operator import attrgetter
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
        return [attrgetter(name)(self.settings)] * self.num_envs

    def set(self, name: str, value: Any) -> None:
        self._check_movable(name)
        value = value.item() if isinstance(value, np.generic) else value
        section, _, key = name.rpartition(".")
        if section:
            name, value = section, asdict(getattr(self.settings, section)) | {key: value}
        # The settings are replaced, because evaluation shares the original.
        self.settings = parse(type(self.settings), vars(self.settings) | {name: value}, "env")

    def _check_movable(self, name: str) -> None:
        if name not in self.movable:
            raise UserError(
                f"This task cannot change {name} while it trains.{suggest(name, self.movable)} "
                f"The keys that can change are {', '.join(self.movable)}."
            )
