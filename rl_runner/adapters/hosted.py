"""Separate envs, in groups that the training process or worker processes host."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rl_runner.adapters.env_group import EnvGroup, Recipe
from rl_runner.adapters.hosts import InProcess
from rl_runner.adapters.workers import Workers
from rl_runner.backends import machine
from rl_runner.errors import UserError
from rl_runner.interfaces import BatchedEnv, TaskConfig
from rl_runner.settings import setting


@dataclass
class VectorizedConfig(TaskConfig):
    vectorize: str = setting(
        "sync",
        "`sync` steps the envs in the training process, and `subproc` in worker processes.",
        choices=("sync", "subproc"),
        incidental=True,
    )
    workers: int | None = setting(
        None,
        "The number of worker processes for `subproc`. Null is one for each usable core.",
        low=1,
        incidental=True,
        changeable=True,
    )
    timeout: float = setting(
        60.0,
        "The run fails if a worker stays silent for this many seconds.",
        above=0,
        high=1e6,
        incidental=True,
        changeable=True,
    )

    def prepare(self) -> None:
        # Only training is refused. An evaluation with fewer envs starts fewer workers.
        if self.workers and self.workers > self.num_envs:
            raise UserError(
                f"env.workers={self.workers} is more than env.num_envs={self.num_envs}, "
                "and each worker needs an env. Lower the first or raise the second."
            )

    def worker_count(self, num_envs: int) -> int:
        return min(self.workers or machine.usable_cores(), num_envs)


class HostedEnvs(BatchedEnv):
    """Each env has its own seed, so results do not depend on how envs are shared out."""

    group_type: type[EnvGroup]

    def __init__(self, recipe: Recipe, num_envs: int, config: VectorizedConfig) -> None:
        self.recipe, self.num_envs = recipe, num_envs
        in_workers = config.vectorize == "subproc"
        groups = np.array_split(range(num_envs), config.worker_count(num_envs) if in_workers else 1)
        self.groups = [slice(int(group[0]), int(group[-1]) + 1) for group in groups]
        makers = [partial(self.group_type, recipe, range(num_envs)[group]) for group in self.groups]
        self.callers_generators = random.getstate(), np.random.get_state()
        self.hosts = (
            Workers(makers, self.groups, config.timeout) if in_workers else InProcess(makers[0])
        )

    @contextmanager
    def closed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def render(self) -> np.ndarray | None:
        picture, self.frames_per_second = self.hosts.call("render", [()])[0]
        return picture

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of each env, or read an attribute. Wrappers are searched outside in."""
        return self.from_each_env("call", name, args, kwargs)

    def ask_first(self, name: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        return self.hosts.call("ask_first", [(name, calls)])[0]

    def set(self, name: str, value: Any) -> None:
        """Set an attribute of each env, on the outermost layer that has it."""
        self.from_each_env("set", name, value)

    def close(self) -> None:
        self.hosts.close()
        if self.recipe.training:  # A script that trains must not find its own generators seeded.
            random.setstate(self.callers_generators[0])
            np.random.set_state(self.callers_generators[1])

    def from_each_env(self, method: str, *arguments: Any) -> list[Any]:
        """Call a method of each group that gives a list with an item for each env."""
        groups = self.hosts.call(method, [arguments] * len(self.groups))
        return [result for group in groups for result in group]

    def call_groups(self, method: str, by_env: Any, patient: bool = False) -> list[Any]:
        """Call a method of each group with its own envs' share of `by_env`."""
        return self.hosts.call(method, [(by_env[group],) for group in self.groups], patient)
