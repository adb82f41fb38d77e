"""The bridge from Gymnasium environments to a batched one."""

import logging
import os
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import flatten_space
from torch import Tensor

from rl_runner import spaces
from rl_runner.envs.adapters.gym_group import Arrays, GymGroup, Recipe
from rl_runner.envs.adapters.workers import InProcess, Workers
from rl_runner.envs.seeding import env_seeds
from rl_runner.errors import RunError, UserError
from rl_runner.interfaces import BatchedEnv, Observation, State, Step, TaskConfig
from rl_runner.settings import setting

log = logging.getLogger(__name__)

USUAL_MOST_WORKERS = 16


@dataclass
class VectorizedConfig(TaskConfig):
    vectorize: str = setting(
        "sync", "Step the copies in this process, or in workers.", choices=("sync", "subproc")
    )
    workers: int | None = setting(
        None,
        f"Processes for subproc. Null is one per copy, up to {USUAL_MOST_WORKERS} or the number of "
        "cores; more copies than that share one per core.",
        low=1,
    )
    timeout: float = setting(
        60.0, "Seconds that a worker may stay silent before the run fails.", above=0, high=1e6
    )

    def __post_init__(self) -> None:
        if self.workers and self.workers > self.num_envs:
            raise UserError(
                f"env.workers={self.workers} is more than env.num_envs={self.num_envs}, "
                "and each worker needs a copy. Lower the first or raise the second."
            )

    def worker_count(self, num_envs: int) -> int:
        cores = os.cpu_count() or 1
        usual = num_envs if num_envs <= USUAL_MOST_WORKERS else cores
        return min(self.workers or usual, num_envs)


class GymBatch(BatchedEnv):
    """Each copy has its own seed, so results do not depend on how copies are shared out."""

    def __init__(self, recipe: Recipe, num_envs: int, config: VectorizedConfig) -> None:
        self.recipe = recipe
        self.num_envs = num_envs
        in_workers = config.vectorize == "subproc"
        groups = np.array_split(range(num_envs), config.worker_count(num_envs) if in_workers else 1)
        self.groups = [slice(group[0], group[-1] + 1) for group in groups]
        makers = [partial(GymGroup, recipe, len(group)) for group in groups]
        self.hosts = Workers(makers, config.timeout) if in_workers else InProcess(makers[0])
        try:
            self.spec = self._call("describe")[0]
        except BaseException:
            self.close()
            raise
        # An agent that is out of play sees zeros, whatever its bounds.
        self.bounds: Any = None if self.spec.agents else flatten_space(self.spec.observation_space)

    def reset(self, seed: int) -> Observation:
        return self._to_act_on(_join(self._call("reset", env_seeds(seed, self.num_envs))))

    def step(self, action: Tensor) -> Step:
        actions = action.numpy(force=True)
        if not self.spec.agents:  # a `Team` shares them out itself
            actions = spaces.to_actions(self.spec.action_space, actions)
        results = self._call("step", actions)
        observation, final, outcome, metrics = map(_join, zip(*results, strict=True))
        if self.bounds is not None:
            self._check_bounds(final["features"].numpy())
        return Step(
            self._to_act_on(observation),
            final_observation=Observation(**final),
            metrics=metrics,
            **outcome,
        )

    def render(self) -> np.ndarray | None:
        picture, self.frames_per_second = self._call("render")[0]
        return picture

    def state_dict(self) -> State:
        if not self.recipe.has_snapshots:
            return {}
        return {"snapshots": torch.from_numpy(np.concatenate(self._call("snapshot")))}

    def load_state_dict(self, state: State) -> None:
        self._call("restore", state["snapshots"].numpy())

    def close(self) -> None:
        self.hosts.close()

    def _to_act_on(self, parts: dict[str, Tensor]) -> Observation:
        mask = parts.get("mask")
        if mask is not None and spaces.lacks_legal_action(self.spec.action_space, mask.numpy()):
            raise RunError("The action mask leaves no legal action, but the episode goes on.")
        return Observation(**parts)

    def _check_bounds(self, features: np.ndarray) -> None:
        """Only a warning, once: many sound tasks stray a little, and nothing here is harmed."""
        low, high = self.bounds.low.astype(features.dtype), self.bounds.high.astype(features.dtype)
        outside = (features < low) | (features > high)
        if outside.any():
            copy, entry = np.argwhere(outside)[0]
            log.warning(
                "Entry %d of the observation is %g, outside the bounds of its declared space %s.",
                *(entry, features[copy, entry], self.spec.observation_space),
            )
            self.bounds = None

    def _call(self, method: str, *by_copy: Any) -> list[Any]:
        shares = [tuple(values[group] for values in by_copy) for group in self.groups]
        return self.hosts.call(method, shares)


def _join(groups: Any) -> dict[str, Any]:
    first: Arrays = groups[0]
    return {name: torch.from_numpy(np.concatenate([g[name] for g in groups])) for name in first}
