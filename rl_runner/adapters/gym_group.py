"""A few Gymnasium envs, stepped in turn, with their results as arrays.

This is what runs inside each worker process, or in the trainer itself with `env.vectorize=sync`.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.error import DependencyNotInstalled
from gymnasium.spaces import Box, flatdim

from rl_runner import spaces
from rl_runner.adapters import checks
from rl_runner.adapters.checks import as_number
from rl_runner.adapters.hosts import Arrays, Results, copy
from rl_runner.adapters.masks import find_mask, flat_mask
from rl_runner.adapters.scorekeeper import keep_score, layers, new_game
from rl_runner.adapters.seeding import forked_generators, seed_global_generators
from rl_runner.adapters.team import Team
from rl_runner.errors import UserError, missing_extra, suggest
from rl_runner.interfaces import TaskSpec

OPTIONAL_INFO = ("action_mask", "privileged", "elapsed")
# Precision is looked at once in this many steps. It is a prime, so it shares no task's period.
PRECISION_EVERY = 101


class Recipe(NamedTuple):
    make: Callable[[], gymnasium.Env[Any, Any]]
    metrics: Mapping[str, str] = {}  # For each metric's name, this has the `info` key to read.
    first_options: dict[str, Any] | None = None  # These go to each env's first reset.
    time_limit: int | None = None  # This serves an env whose own spec names no limit.
    has_snapshots: bool = False  # The env has snapshot() and restore(), as `DroneEnv` does.
    stagger: bool = False  # First episodes are cut at a random step before the time limit.
    training: bool = True
    legacy: bool = True  # See `OutsideTaskConfig.legacy`. The drone keeps its seeds this way.
    prepare: Callable[[], None] | None = None  # Each worker calls this before it makes an env.


class GymGroup:
    def __init__(self, recipe: Recipe, numbers: range) -> None:
        """Make the envs that have these `numbers` in the whole batch."""
        self.recipe, self.findings = recipe, checks.Findings(recipe.legacy)
        self.envs: list[Any] = []
        if recipe.prepare:
            recipe.prepare()
        try:
            for number in numbers:
                with forked_generators(number):
                    self.envs.append(recipe.make())
            with forked_generators(0):
                self._get_to_know(self.envs[0])
        except BaseException:
            with suppress(Exception):
                self.close()
            raise
        self.cuts: dict[int, int] = {}  # By env, these are the steps left of a staggered episode.
        self.playing = list(range(len(numbers)))  # These envs are not paused.
        self.steps = 0

    def _get_to_know(self, env: gymnasium.Env[Any, Any]) -> None:
        legacy, findings, space = self.recipe.legacy, self.findings, env.observation_space
        self.agents = env.agent_names if isinstance(env, Team) else ()
        self.acts_in_parts = (
            isinstance(env.action_space, spaces.COMPOSITE_SPACES) and not self.agents
        )
        self.keepers = [None if legacy else keep_score(each) for each in self.envs]
        own_scores = () if legacy or self.agents else ("return", "length")
        self.metric_names = (*self.recipe.metrics, *own_scores)
        dtype = spaces.Flattener(space).dtype
        self.flatten, self.flatten_exactly = (
            partial(np.asarray, dtype=kind) if self.agents else spaces.Flattener(space, kind)
            for kind in (dtype, np.float64)
        )
        # An array of this shape is already a row of features, so it needs no flattening.
        is_flat = isinstance(space, Box) and len(space.shape) == 1
        self.flat_shape = (flatdim(space),) if is_flat or self.agents else None
        checks.check_wrappers(env, findings)
        checks.check_action_bounds(env.action_space, findings)
        checks.check_pictures(space, findings)
        # An agent that is out of play sees zeros, whatever its bounds.
        self.bounds = None if self.agents else checks.BoundsWatch(space, findings)
        self.observation_watch = checks.PrecisionWatch("observation", dtype, findings)
        self.reward_watch = checks.PrecisionWatch("reward", np.float32, findings)

        # Only a reset shows which optional parts the task gives.
        obs, info = checks.checked_reset(env)
        self.flatten(obs)
        self.info_keys = [key for key in OPTIONAL_INFO if key in info]
        self.absent_keys = set(OPTIONAL_INFO) - set(info)
        self.read_mask = find_mask(env, info, in_observation=not legacy)
        if self.read_mask:
            if not self.agents:  # A team checks each agent's own.
                mask = flat_mask(self.read_mask(env, obs, info))
                checks.check_mask(env.action_space, mask, findings)
            self.absent_keys.discard("action_mask")
        else:
            checks.check_no_mask_is_missed(env, info, findings)
        self.shapes: dict[str, tuple[int, ...]] = {}
        first = self._read(env, obs, info)
        self.shapes = {name: values.shape for name, values in first.items()}
        count = len(self.envs)
        self.latest = {name: np.array([values] * count) for name, values in first.items()}
        self.reward_shape = (count, len(self.agents)) if self.agents else (count,)
        self.no_metric = np.full(count, math.nan)

    def describe(self) -> tuple[TaskSpec, dict[str, str]]:
        env = self.envs[0]
        spec = TaskSpec(
            env.observation_space,
            env.action_space,
            privileged_size=self.shapes.get("privileged", (0,))[0],
            masked="mask" in self.shapes,
            agents=self.agents,
            time_limit=self._time_limit(),
        )
        return spec, self.findings.take()

    def try_out(self) -> dict[str, str]:
        """Find what only a step can show, and return the warnings."""
        env = self.envs[0]
        if self.agents or spaces.can_act_in(env.action_space):
            for terminated, info in checks.try_out(env, self.findings):
                if not terminated:
                    self._check_keys(info)
        return self.findings.take()

    def reset(self, seeds: list[int]) -> Arrays:
        options = {"options": self.recipe.first_options} if self.recipe.first_options else {}
        if self.recipe.stagger and (limit := self._time_limit()):
            self.cuts = {i: 1 + seed % limit for i, seed in enumerate(seeds)}
        rows = []
        for env, seed in zip(self.envs, seeds, strict=True):
            seed_global_generators(seed)
            rows.append(self._read(env, *new_game(env, seed, **options)))
        self.playing = list(range(len(rows)))
        self.latest = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        return copy(self.latest)

    def pause(self, chosen: np.ndarray) -> None:
        """Until the next reset, the chosen envs repeat an old observation and earn nothing."""
        self.playing = [i for i in self.playing if not chosen[i]]

    def step(self, actions: np.ndarray) -> Results:
        """This loop runs for every env at every step, so the usual case calls only the env."""
        envs, count, cuts, keepers = self.envs, len(self.envs), self.cuts, self.keepers
        final = copy(self.latest)
        features, flat_shape, absent_keys = final["features"], self.flat_shape, self.absent_keys
        has_more_parts, evaluating = len(final) > 1, not self.recipe.training
        outcome = {name: np.zeros(count, bool) for name in ("terminated", "truncated", "partial")}
        metrics = {name: self.no_metric.copy() for name in self.metric_names}
        # Precision is watched closely at first, so that a warning comes early.
        watched = self.steps % PRECISION_EVERY == 0 or self.steps * count < checks.FEWEST_SAMPLES
        self.steps += 1
        rewards, exact, restarts = [], [], {}
        given = spaces.each_action(envs[0].action_space, actions) if self.acts_in_parts else actions
        for i in self.playing:
            env = envs[i]
            result = env.step(given[i])
            try:
                obs, reward, terminated, truncated, info = result
                is_row = type(obs) is np.ndarray and obs.shape == flat_shape
                features[i] = obs if is_row and obs.dtype.kind in "biuf" else self.flatten(obs)
                if terminated:  # Nothing follows, so a task need not give the other parts.
                    _write(final, i, dict.fromkeys(final.keys() - {"features"}, 1))
                elif has_more_parts or not absent_keys.isdisjoint(info):
                    _write(final, i, self._read_optional(env, obs, info))
            except (TypeError, ValueError):
                checks.check_step_result(env, result)
                raise
            is_ready = isinstance(reward, float) or self.agents
            rewards.append(reward if is_ready else as_number("The reward", reward))
            if watched:
                exact.append(self.flatten_exactly(obs))
            if i in cuts:
                cuts[i] -= 1
                truncated = truncated or not cuts[i]
            if terminated or truncated:
                self._read_metrics(i, info, metrics)
                restarts[i] = self._restart(i, terminated, info, outcome)
            elif evaluating and (info or keepers[i]):  # An evaluation may cut an episode anywhere.
                with suppress(UserError):
                    self._read_metrics(i, info, metrics)

        outcome["reward"] = np.zeros(self.reward_shape, np.float32)
        if rewards:
            outcome["reward"][... if len(rewards) == count else self.playing] = rewards
        following = copy(final) if restarts else final
        for i, parts in restarts.items():
            _write(following, i, parts)
        self.latest = following
        if self.bounds and self.bounds.look(features):
            self.bounds = None
        if watched and rewards:
            self.observation_watch.look(np.array(exact))
            self.reward_watch.look(np.reshape(rewards, (len(rewards), -1)))
        return Results(following, final, outcome, metrics, self.findings.take())

    def _restart(self, i: int, terminated: bool, info: dict[str, Any], outcome: Arrays) -> Arrays:
        """Note in `outcome` how env i's episode ended, and return the start of its next one."""
        env, keeper = self.envs[i], self.keepers[i]
        if not self.recipe.legacy and info.get("TimeLimit.truncated"):
            terminated = False  # This is how the old API told of a time limit.
        games = keeper.games if keeper else None
        start = self._read(env, *env.reset())
        game_goes_on = keeper is not None and keeper.games == games
        staggered = self.cuts.pop(i, None) is not None
        outcome["terminated" if terminated else "truncated"][i] = True
        outcome["partial"][i] = staggered or game_goes_on or info.get("partial_episode", 0)
        return start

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
        found = [getattr(_holder(env, name), name) for env in self.envs]
        if (args or kwargs) and not callable(found[0]):
            raise UserError(f"The env's {name} is not a method, so it takes no arguments.")
        return [each(*args, **kwargs) if callable(each) else each for each in found]

    def ask_first(self, name: str, calls: list[tuple[Any, ...]]) -> list[Any]:
        method = getattr(_holder(self.envs[0], name), name)
        return [method(*args) for args in calls]

    def set(self, name: str, value: Any) -> list[Any]:
        for env in self.envs:
            setattr(_holder(env, name), name, value)
        return []

    def snapshot(self) -> np.ndarray:
        return np.stack([env.get_wrapper_attr("snapshot")() for env in self.envs])

    def restore(self, snapshots: np.ndarray) -> None:
        for env, snapshot in zip(self.envs, snapshots, strict=True):
            env.get_wrapper_attr("restore")(snapshot)

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _time_limit(self) -> int | None:
        spec = self.envs[0].spec
        return (spec and spec.max_episode_steps) or self.recipe.time_limit

    def _read(self, env: gymnasium.Env[Any, Any], obs: Any, info: dict[str, Any]) -> Arrays:
        return {"features": self.flatten(obs)} | self._read_optional(env, obs, info)

    def _read_optional(
        self, env: gymnasium.Env[Any, Any], obs: Any, info: dict[str, Any]
    ) -> Arrays:
        parts = {}
        self._check_keys(info)
        if self.read_mask:
            mask = flat_mask(self.read_mask(env, obs, info))
            if mask.shape != self.shapes.get("mask") and not self.agents:
                checks.check_mask(env.action_space, mask, self.findings)
            parts["mask"] = mask.astype(bool)
        if "privileged" in self.info_keys:
            parts["privileged"] = np.array(info["privileged"], np.float32).ravel()
            if self.shapes and (size := len(parts["privileged"])) != self.shapes["privileged"][0]:
                raise UserError(
                    f"info['privileged'] had {self.shapes['privileged'][0]} entries at first, and "
                    f"now has {size}. It must keep one size."
                )
        if "elapsed" in self.info_keys:
            parts["elapsed"] = np.array(as_number("info['elapsed']", info["elapsed"]), np.float32)
        if self.agents:
            parts["in_play"] = info["in_play"]
        return parts

    def _check_keys(self, info: dict[str, Any]) -> None:
        for key in self.info_keys:
            if key not in info:
                raise UserError(f"info[{key!r}] came with reset(), so every step must give it too.")
        if not self.absent_keys.isdisjoint(info):
            for key in self.absent_keys.intersection(info):
                checks.check_late_key(key, self.findings)
                self.absent_keys.remove(key)

    def _read_metrics(self, i: int, info: dict[str, Any], metrics: Arrays) -> None:
        for name, key in self.recipe.metrics.items():
            if (value := info.get(key)) is not None:
                metrics[name][i] = as_number(f"info[{key!r}]", value)
        if keeper := self.keepers[i]:
            metrics["return"][i], metrics["length"][i] = keeper.score, keeper.length
        elif "episode" in info and "return" in metrics and isinstance(info["episode"], Mapping):
            for name, key in (("return", "r"), ("length", "l")):
                value = info["episode"].get(key, math.nan)
                metrics[name][i] = as_number(f"info['episode'][{key!r}]", value)


def _holder(env: gymnasium.Env[Any, Any], name: str) -> Any:
    """Return the outermost layer of an env that has the attribute `name`."""
    searched = list(layers(env))
    if (inner := getattr(env, "pettingzoo", None)) is not None:
        searched = [getattr(inner, "unwrapped", inner), inner]
    for layer in searched:
        if hasattr(layer, name):
            return layer
    hint = suggest(name, [known for layer in searched for known in dir(layer)])
    raise UserError(f"Neither the env nor any of its wrappers has an attribute {name!r}.{hint}")


def _write(arrays: Arrays, i: int, row: Mapping[str, Any]) -> None:
    for name, values in row.items():
        arrays[name][i] = values
