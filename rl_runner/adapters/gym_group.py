"""Steps some Gymnasium envs, and stacks what they give in arrays for the reader.

An observation's arrays are named by their number among the space's leaves, and the others by their
key in `info`.
"""

import math
import random
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.spaces import Box, flatdim

from rl_runner import spaces
from rl_runner.adapters import forms, saving
from rl_runner.adapters.checks import plain_action
from rl_runner.adapters.env_group import EnvGroup
from rl_runner.adapters.hosts import Arrays, Results, copy
from rl_runner.adapters.reader import INFO_PARTS, MASK_KEYS, find_key, flat_mask
from rl_runner.adapters.seeding import seed_global_generators
from rl_runner.adapters.wrappers import check_wrappers, keep_score, layers, new_game
from rl_runner.errors import UserError

TOTALS = {"episode.r": "score", "episode.l": "length"}  # These have a scorekeeper's attribute.


class GymGroup(EnvGroup):
    has_stepped = False

    def probe(self, env: Any) -> None:
        self.agents, self.space = getattr(env, "agent_names", ()), env.observation_space
        self.score = "return_mean"
        if self.agents:  # A team joins its agents' observations itself.
            self.score = env.choose_score()
            for each in self.envs:
                each.score = self.score
            dtype: Any = spaces.Flattener(self.space).dtype
            low, high = (0, 255) if dtype == np.uint8 else (-np.inf, np.inf)
            self.space = Box(low, high, (flatdim(self.space),), dtype)
        self.leaves = list(spaces.leaves(self.space))
        self.acts_in_parts = isinstance(env.action_space, spaces.COMPOSITE_SPACES) > bool(
            self.agents
        )
        self.keepers = [keep_score(each) for each in self.envs]
        try:
            obs, info = forms.check_reset_result(env, new_game(env, seed=0))
        except Exception:
            _name_wrong_layer(env)
            raise
        self.asks_masks = env.has_wrapper_attr("action_masks") and not info.keys() & MASK_KEYS
        self.info_keys = [key for key in INFO_PARTS if key in info]
        self.other_keys, self.late_keys = [*map(str, info)], INFO_PARTS.keys() - info.keys()
        self.latest: Arrays = {}
        first = self._parts(env, obs, info)
        self.latest = {name: _rows_like(values, len(self.envs)) for name, values in first.items()}
        own = {self.score} - {"return_mean"} if self.agents else TOTALS
        self.metric_keys = [*self.recipe.metrics.values(), *own]
        self.cuts: dict[int, int] = {}  # By env, these are the steps left of a staggered episode.
        self.playing = list(range(len(self.envs)))  # These envs are not paused.

    def describe(self) -> dict[str, Any]:
        """Return the attributes of the vector simulator that the groups make together."""
        env = self.envs[0]
        return {
            "single_observation_space": self.space,
            "single_action_space": env.action_space,
            "team_space": env.observation_space,
            "agents": self.agents,
            "score": self.score,
            "known_time_limit": self._time_limit(),
            "task_name": type(getattr(env, "pettingzoo", env.unwrapped)).__name__,
            "other_keys": self.other_keys,
            "findings": check_wrappers(env),
            "has_statistics": bool(saving.statistics_of(env)),
        }

    def reset(self, seeds: list[int]) -> Arrays:
        options = {"options": self.recipe.first_options} if self.recipe.first_options else {}
        if self.recipe.stagger and (limit := self._time_limit()):
            self.cuts = {i: 1 + seed % limit for i, seed in enumerate(seeds)}
        self.playing, self.latest = list(range(len(seeds))), copy(self.latest)
        for i, (env, seed) in enumerate(zip(self.envs, seeds, strict=True)):
            seed_global_generators(seed)
            self._write(self.latest, i, *new_game(env, seed, **options))
        return self.latest

    def pause(self, chosen: np.ndarray) -> None:
        """Until the next reset, the chosen envs repeat an old observation and earn nothing."""
        self.playing = [i for i in self.playing if not chosen[i]]

    def step(self, actions: np.ndarray) -> Results:
        """This loop runs for every env at every step, so the usual case calls only the env."""
        envs, count, cuts, final = self.envs, len(self.envs), self.cuts, copy(self.latest)
        only = final["0"] if len(final) == 1 else None
        rewards = np.zeros((count, len(self.agents)) if self.agents else count)
        flags = {
            key: np.zeros(count, bool) for key in ("terminated", "truncated", "partial_episode")
        }
        metrics = {key: np.full(count, math.nan) for key in self.metric_keys}
        ended, late_keys = [], set[str]()
        given = spaces.each_action(envs[0].action_space, actions) if self.acts_in_parts else actions
        for i in self.playing:
            result = None
            try:
                result = envs[i].step(given[i])
                if not (self.has_stepped or self.agents):
                    forms.check_step_result(envs[i], result)
                obs, reward, terminated, truncated, info = result
                is_ready = type(reward) is float or self.agents
                rewards[i] = reward if is_ready else forms.as_number("The reward", reward)
                if only is not None and type(obs) is np.ndarray and obs.shape == only.shape[1:]:
                    only[i] = obs
                else:  # Nothing follows a termination, so a task need not give the other parts.
                    self._write(final, i, obs, None if terminated else info)
                if info and not terminated:
                    late_keys |= self.late_keys.intersection(info)
                if i in cuts:
                    cuts[i] -= 1
                    truncated = truncated or not cuts[i]
                has_ended = terminated or truncated
            except (TypeError, ValueError):
                forms.check_step_result(envs[i], result) if result else _name_wrong_layer(envs[i])
                raise
            if has_ended:
                self._read_metrics(i, info, metrics)
                ended.append((i, self._restart(i, bool(terminated), info, flags)))
            elif not self.recipe.training and (info or self.keepers[i]):
                with suppress(UserError):  # An evaluation may cut an episode anywhere.
                    self._read_metrics(i, info, metrics)
        self.latest = following = copy(final) if ended else final
        for i, parts in ended:
            _put(following, i, parts)
        self.late_keys -= late_keys
        self.has_stepped = True
        return Results(following, final, flags | {"reward": rewards}, metrics, late_keys)

    def _restart(self, i: int, terminated: bool, info: dict[str, Any], flags: Arrays) -> Arrays:
        """Note in `flags` how env i's episode ended, and return the start of its next one."""
        env, keeper = self.envs[i], self.keepers[i]
        # This key is how the old API told of a time limit.
        flags["truncated" if info.get("TimeLimit.truncated") or not terminated else "terminated"][
            i
        ] = True
        games = keeper.games if keeper else None
        is_partial = self.cuts.pop(i, None) is not None or info.get("partial_episode", False)
        start = self._parts(env, *env.reset())
        flags["partial_episode"][i] = is_partial or (keeper is not None and keeper.games == games)
        return {name: np.array(values) for name, values in start.items()}

    def save(self) -> list[Any]:
        """Return each env's state, or None if it has none. A task may use the global generators."""
        generators = random.getstate(), np.random.get_state()
        return [
            state and [state, self.cuts.get(i), None if i else generators]
            for i, state in enumerate(map(saving.state_of, self.envs))
        ]

    def restore(self, states: list[Any]) -> None:
        self.cuts = {i: cut for i, (_, cut, _) in enumerate(states) if cut is not None}
        for env, (state, _, generators) in zip(self.envs, states, strict=True):
            saving.restore(env, state)
            if generators:
                random.setstate(generators[0])
                np.random.set_state(generators[1])

    def save_statistics(self) -> list[Any]:
        return list(map(saving.statistics_of, self.envs))

    def restore_statistics(self, states: list[Any]) -> None:
        for env, state in zip(self.envs, states, strict=False):
            saving.restore_statistics(env, state)

    def _time_limit(self) -> int | None:
        spec = self.envs[0].spec
        return (spec and spec.max_episode_steps) or self.recipe.time_limit

    def _write(self, arrays: Arrays, i: int, obs: Any, info: Mapping[str, Any] | None) -> None:
        _put(arrays, i, self._parts(self.envs[i], obs, info))

    def _parts(self, env: Any, obs: Any, info: Mapping[str, Any] | None) -> Arrays:
        parts = {}
        for number, (path, space) in enumerate(self.leaves):
            parts[str(number)] = value = spaces.pick(obs, path)
            spaces.check_shape(path, space, value.shape, ())
        if info is None:
            return parts
        for key in self.info_keys:
            if key not in info:
                raise UserError(f"info[{key!r}] came with reset(), so every step must give it too.")
            is_time = key == "elapsed"
            parts[key] = flat_mask(
                forms.as_number("info['elapsed']", info[key]) if is_time else info[key]
            )
        if self.asks_masks:
            parts["action_mask"] = flat_mask(env.get_wrapper_attr("action_masks")())
        return parts

    def _read_metrics(self, i: int, info: Mapping[str, Any], metrics: Arrays) -> None:
        keeper = self.keepers[i]
        for key in self.metric_keys:
            holder, last = find_key(info, key)
            value = getattr(keeper, TOTALS[key]) if keeper and key in TOTALS else holder.get(last)
            if value is not None:
                metrics[key][i] = forms.as_number(f"info[{key!r}]", value)


def _rows_like(values: np.ndarray, count: int) -> np.ndarray:
    """Any type but these three is kept exactly, so that the reader can see what float32 loses."""
    dtype = values.dtype if values.dtype in (np.float32, np.uint8, np.bool_) else np.float64
    return np.array([values] * count, dtype)


def _put(arrays: Arrays, i: int, parts: Arrays) -> None:
    for name, values in parts.items():
        if values.size != (size := arrays[name][i].size):
            raise UserError(
                f"info[{name!r}] had {size} entries at first, and now has {values.size}. It must "
                "keep one size."
            )
        arrays[name][i] = values


def _name_wrong_layer(env: Any) -> None:
    """A layer with the old API makes those above it raise, so raise for the innermost such."""
    for layer in reversed(list(layers(env))):
        forms.check_reset_arguments(layer, seed=0, options=None)
        try:
            forms.check_reset_result(layer, layer.reset(seed=0))
            forms.check_step_result(layer, layer.step(plain_action(layer.action_space, None)))
        except UserError:
            raise
        except Exception:
            return
