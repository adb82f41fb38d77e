"""A few copies of a Gymnasium environment, stepped in turn, with their results as arrays.

This is what runs inside each worker process, or in the trainer itself with `env.vectorize=sync`.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.error import DependencyNotInstalled

from rl_runner import spaces
from rl_runner.envs.adapters.team import Team
from rl_runner.errors import UserError, missing_extra
from rl_runner.interfaces import TaskSpec

Arrays = dict[str, np.ndarray]  # each with one row per copy


class Recipe(NamedTuple):
    make: Callable[[], gymnasium.Env[Any, Any]]
    metrics: Mapping[str, str] = {}  # a metric's name: the `info` key to read at an episode's end
    first_options: dict[str, Any] | None = None  # for each copy's first reset
    time_limit: int | None = None  # for an environment whose own spec names none
    has_snapshots: bool = False  # it has snapshot() and restore(), as `DroneEnv` does
    stagger: bool = False  # cut first episodes at a random step before the time limit


class Results(NamedTuple):
    """`observation` and `final_observation` hold the parts of an `Observation` by name."""

    observation: Arrays
    final_observation: Arrays
    outcome: Arrays  # reward, terminated, truncated, partial
    metrics: Arrays


class GymGroup:
    def __init__(self, recipe: Recipe, count: int) -> None:
        self.recipe = recipe
        self.envs = [recipe.make() for _ in range(count)]
        env = self.envs[0]
        self.agents = env.agent_names if isinstance(env, Team) else ()
        self.flatten: Any = np.asarray if self.agents else spaces.Flattener(env.observation_space)
        self.cuts: dict[int, int] = {}  # by copy, the steps left of a staggered first episode
        self.asks_for_mask = env.has_wrapper_attr("action_masks")
        # Only a reset shows which optional parts the task gives.
        observation, info = env.reset(seed=0)
        self.info_keys = [key for key in ("action_mask", "privileged", "elapsed") if key in info]
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.shapes = {name: v.shape for name, v in self._read(env, observation, info).items()}

    def describe(self) -> TaskSpec:
        env = self.envs[0]
        if "mask" in self.shapes:
            _check_mask(env.action_space, *self.shapes["mask"])
        return TaskSpec(
            env.observation_space,
            env.action_space,
            privileged_size=self.shapes.get("privileged", (0,))[0],
            masked="mask" in self.shapes,
            agents=self.agents,
            time_limit=(env.spec and env.spec.max_episode_steps) or self.recipe.time_limit,
        )

    def reset(self, seeds: list[int]) -> Arrays:
        options = {"options": self.recipe.first_options} if self.recipe.first_options else {}
        if self.recipe.stagger and (limit := self.describe().time_limit):
            self.cuts = {i: 1 + seed % limit for i, seed in enumerate(seeds)}
        pairs = zip(self.envs, seeds, strict=True)
        return _stack([self._read(env, *env.reset(seed=seed, **options)) for env, seed in pairs])

    def step(self, actions: np.ndarray) -> Results:
        count = len(self.envs)
        outcome = {name: np.zeros(count, bool) for name in ("terminated", "truncated", "partial")}
        outcome["reward"] = np.zeros(
            (count, len(self.agents)) if self.agents else count, np.float32
        )
        metrics = {name: np.full(count, math.nan, np.float32) for name in self.recipe.metrics}
        finals, restarts = [], {}
        for i, (env, action) in enumerate(zip(self.envs, actions, strict=True)):
            observation, reward, terminated, truncated, info = env.step(action)
            outcome["reward"][i] = reward if self.agents else _number("The reward", reward)
            finals.append(self._read(env, observation, info, terminated))
            staggered = i in self.cuts
            if staggered:
                self.cuts[i] -= 1
            if terminated or truncated or (staggered and not self.cuts[i]):
                self.cuts.pop(i, None)
                outcome["terminated" if terminated else "truncated"][i] = True
                outcome["partial"][i] = staggered or info.get("partial_episode", False)
                for name, key in self.recipe.metrics.items():
                    metrics[name][i] = _number(f"info[{key!r}]", info.get(key, math.nan))
                restarts[i] = self._read(env, *env.reset())
        final = _stack(finals)
        following = (
            _stack([restarts.get(i, finals[i]) for i in range(count)]) if restarts else final
        )
        return Results(following, final, outcome, metrics)

    def render(self) -> tuple[np.ndarray | None, float]:
        """The first copy's picture, and how many of them to play in a second."""
        env = self.envs[0]
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            return None, 0
        try:
            return np.asarray(env.render()), env.metadata.get("render_fps") or 10
        except DependencyNotInstalled:
            raise missing_extra("Drawing this task", "video") from None

    def snapshot(self) -> np.ndarray:
        return np.stack([env.get_wrapper_attr("snapshot")() for env in self.envs])

    def restore(self, snapshots: np.ndarray) -> None:
        for env, snapshot in zip(self.envs, snapshots, strict=True):
            env.get_wrapper_attr("restore")(snapshot)

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _read(
        self,
        env: gymnasium.Env[Any, Any],
        observation: Any,
        info: dict[str, Any],
        terminated: bool = False,
    ) -> Arrays:
        parts = {"features": self.flatten(observation)}
        if terminated:  # nothing follows, so a task need not give the other parts
            blanks = {
                name: np.ones(shape, bool if name == "mask" else np.float32)
                for name, shape in self.shapes.items()
            }
            return blanks | parts
        for key in self.info_keys:
            if key not in info:
                raise UserError(f"info[{key!r}] came with reset(), so every step must give it too.")
        if "action_mask" in self.info_keys:
            parts["mask"] = _mask(info["action_mask"])
        elif self.asks_for_mask:
            parts["mask"] = _mask(env.get_wrapper_attr("action_masks")())
        if "privileged" in self.info_keys:
            parts["privileged"] = np.array(info["privileged"], np.float32).ravel()
        if "elapsed" in self.info_keys:
            parts["elapsed"] = np.array(_number("info['elapsed']", info["elapsed"]), np.float32)
        return parts


def _stack(rows: list[Arrays]) -> Arrays:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _number(name: str, value: Any) -> float:
    try:
        return float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        raise UserError(f"{name} must be one number, not {value!r}.") from None


def _mask(mask: Any) -> np.ndarray:
    """Gymnasium gives a tuple of masks for a MultiDiscrete space, and sb3-contrib one long one."""
    return (np.hstack(mask) if isinstance(mask, tuple) else np.ravel(mask)).astype(bool)


def _check_mask(action_space: gymnasium.Space[Any], size: int) -> None:
    if not isinstance(action_space, spaces.DISCRETE_SPACES):
        raise UserError(f"The task gives an action mask, but {action_space} is not discrete.")
    needed = spaces.choices(action_space)[0].sum()
    if size != needed:
        raise UserError(
            f"The action mask has {size} entries, but {action_space} needs {needed}: "
            "one for each option of each choice."
        )
