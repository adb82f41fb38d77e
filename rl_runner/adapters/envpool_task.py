"""`env=envpool`: the tasks of EnvPool, which steps them all in C++."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from rl_runner.adapters.batch import SimulatorBatch
from rl_runner.adapters.vector_task import SimulatorConfig
from rl_runner.backends import machine
from rl_runner.errors import UserError, require_extra, suggest
from rl_runner.interfaces import BatchedEnv
from rl_runner.settings import setting
from rl_runner.user_code import blaming

OURS = {
    "seed": "Set the run's seed instead.",
    "batch_size": "Every env takes every step.",
    "episodic_life": "Use env=atari, whose scores are for whole games.",
    "reward_clip": "Use env=atari, whose scores are not clipped.",
}
NO_LIMIT = 2**31 - 1  # EnvPool's max_episode_steps is this if the task has no time limit.


@dataclass
class EnvPoolConfig(SimulatorConfig):
    id: str = setting("", "One of envpool.list_all_envs(), such as HalfCheetah-v5.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.id:
            raise UserError("env=envpool needs an id, as in env.id=HalfCheetah-v5.")
        for key in OURS.keys() & self.kwargs.keys():
            raise UserError(f"env.kwargs cannot hold {key}. {OURS[key]}")

    def build(self, num_envs: int, training: bool) -> BatchedEnv:
        require_extra("env=envpool", "envpool", "envpool")
        import envpool

        if self.id not in (ids := envpool.list_all_envs()):
            raise UserError(f"EnvPool has no task env.id={self.id}.{suggest(self.id, ids, most=3)}")
        kwargs = {"num_threads": min(num_envs, machine.usable_cores())} | self.kwargs

        def make(seed: int) -> Any:
            return envpool.make_gymnasium(self.id, num_envs=num_envs, seed=seed, **kwargs)

        with ExitStack() as cleanup:
            with blaming(f"Cannot make {self.id}"):
                pool = Pool(make)
            cleanup.callback(pool.close)
            if pool.envs.config["max_num_players"] > 1:
                raise UserError(f"{self.id} has several players, and env=envpool serves only one.")
            limit = pool.envs.config["max_episode_steps"]
            pool.known_time_limit = limit if limit < NO_LIMIT else None
            simulator = self.wrapped(pool, training)
            return SimulatorBatch(simulator, AutoresetMode.DISABLED, self, training, cleanup)


class Pool(VectorEnv[Any, Any, Any]):
    """Resets some envs alone, so that no step is spent on a reset, and takes a new seed."""

    known_time_limit: int | None

    def __init__(self, make: Callable[[int], Any]) -> None:
        self.make, self.envs = make, make(0)
        self.num_envs, self.render_mode = self.envs.num_envs, self.envs.render_mode
        with warnings.catch_warnings(action="ignore"):  # Some spaces have float64 bounds.
            self.single_observation_space = self.envs.single_observation_space
            self.single_action_space = self.envs.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:  # A pool can be seeded only when it is made.
            self.envs.close()
            with warnings.catch_warnings(action="ignore"):
                self.envs = self.make(seed)
                return self.envs.reset()
        obs, info = self.envs.reset(options=options)
        # Only the envs that were reset have rows. The others repeat one, which nobody reads.
        rows = np.zeros(self.num_envs, int)
        rows[info["env_id"]] = range(len(info["env_id"]))
        return _taken(obs, rows), _taken(info, rows)

    def step(self, actions: Any) -> Any:
        return self.envs.step(actions)

    def render(self) -> Any:
        return self.envs.render()

    def close_extras(self, **_: Any) -> None:
        self.envs.close()


def _taken(values: Any, rows: np.ndarray) -> Any:
    if isinstance(values, dict):
        return {key: _taken(part, rows) for key, part in values.items()}
    return values[rows]
