"""Some envs in one process: the trainer's own, or a worker's."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from gymnasium.error import DependencyNotInstalled

from rl_runner.adapters.seeding import forked_generators
from rl_runner.adapters.wrappers import holder
from rl_runner.errors import UserError, missing_extra


class Recipe(NamedTuple):
    make: Callable[[], Any]
    metrics: Mapping[str, str] = {}  # For each metric's name, this has the `info` key to read.
    first_options: dict[str, Any] | None = None  # These go to each env's first reset.
    time_limit: int | None = None  # This serves an env whose own spec names no limit.
    stagger: bool = False  # First episodes are cut at a random step before the time limit.
    training: bool = True
    prepare: Callable[[], None] | None = None  # Each worker calls this before it makes an env.


class EnvGroup:
    def __init__(self, recipe: Recipe, numbers: range) -> None:
        """Make the envs that have these `numbers` in the whole batch."""
        self.recipe = recipe
        self.envs: list[Any] = []
        if recipe.prepare:
            recipe.prepare()
        try:
            for number in numbers:
                with forked_generators(number):
                    self.envs.append(recipe.make())
            with forked_generators(0):
                self.probe(self.envs[0])
        except BaseException:
            with suppress(Exception):
                self.close()
            raise

    def probe(self, env: Any) -> None:
        """Learn the task's form from its first env."""

    def render(self) -> tuple[np.ndarray | None, float]:
        """Return the first env's picture, and how many pictures to play in a second."""
        env = self.envs[0]
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            return None, 0
        try:
            return np.asarray(env.render()), env.metadata.get("render_fps") or 10
        except DependencyNotInstalled:
            raise missing_extra("Drawing this task", "video") from None

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        found = [getattr(holder(env, name), name) for env in self.envs]
        if (args or kwargs) and not callable(found[0]):
            raise UserError(f"The env's {name} is not a method, so it takes no arguments.")
        return [each(*args, **kwargs) if callable(each) else each for each in found]

    def ask_first(self, name: str, calls: list[tuple[Any, ...]]) -> list[Any]:
        method = getattr(holder(self.envs[0], name), name)
        return [method(*args) for args in calls]

    def set(self, name: str, value: Any) -> list[Any]:
        for env in self.envs:
            setattr(holder(env, name), name, value)
        return []

    def close(self) -> None:
        for env in self.envs:
            env.close()
