"""The one place that checks a task written by someone else, and says how to mend it.

Gymnasium's own checker is not used: it only warns of the old API, and it asserts on much that is
harmless here. NaNs are caught for every task, ours included, in `experience.checks`.
"""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from inspect import signature
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, flatten_space
from gymnasium.utils.env_checker import data_equivalence

from rl_runner import spaces
from rl_runner.adapters.masks import find_mask, flat_mask
from rl_runner.adapters.scorekeeper import (
    TRAINING_AIDS,
    Scorekeeper,
    is_one_of,
    layers,
    new_game,
)
from rl_runner.adapters.seeding import forked_generators
from rl_runner.errors import UserError

Env = gymnasium.Env[Any, Any]

UNBOUNDED = 1e15  # An action bound past this stands in for infinity.
WIDE = 1e6  # Action bounds further apart than this are seldom meant.
FEWEST_LEVELS = 32  # A quantity is swamped if rounding errs by more than 1/32 of its range.
FEWEST_SAMPLES = 64  # This many values are seen before their range is judged.
TRIAL_STEPS = 2
TO_GYMNASIUM = "Port it to Gymnasium's API, or wrap it with the shimmy package."


class Findings:
    """What is wrong with a task. Warnings wait here, because a worker cannot write to the log."""

    def __init__(self, legacy: bool) -> None:
        self.legacy = legacy
        self.warnings: dict[str, str] = {}  # They are kept by topic, so each is shown once.

    def warn(self, topic: str, message: str) -> None:
        self.warnings.setdefault(topic, message)

    def refuse(self, topic: str, message: str) -> None:
        """Refuse a new run. One that was stored before the refusal existed gets a warning."""
        if not self.legacy:
            raise UserError(message)
        self.warn(topic, message)

    def take(self) -> dict[str, str]:
        taken, self.warnings = self.warnings, {}
        return taken


# The form of reset and step


def checked_reset(env: Env) -> tuple[Any, dict[str, Any]]:
    """Reset a task. If that fails, name the innermost layer whose reset has the wrong form."""
    try:
        return check_reset_result(env, new_game(env, seed=0))
    except Exception:
        for layer in reversed(list(layers(env))):
            check_reset_arguments(layer, seed=0, options=None)
            check_reset_result(layer, layer.reset(seed=0))
        raise


def check_reset_arguments(env: Any, **arguments: Any) -> None:
    try:
        signature(env.reset).bind(**arguments)
    except TypeError:
        raise UserError(
            f"{type(env).__name__}.reset must be declared as reset(self, *, seed=None, "
            f"options=None). {TO_GYMNASIUM}"
        ) from None


def check_reset_result(env: Any, result: Any) -> Any:
    if not _holds(result, 2):
        raise UserError(
            f"{type(env).__name__}.reset must return (observation, info), where info is a dict, "
            f"but it returned {form_of(result)}. {TO_GYMNASIUM}"
        )
    return result


def check_step_result(env: Any, result: Any, by_agent: bool = False) -> Any:
    name = f"{type(env).__name__}.step"
    if not _holds(result, 5):
        raise UserError(
            f"{name} must return (observation, reward, terminated, truncated, info), where info "
            f"is a dict, but it returned {form_of(result)}. {TO_GYMNASIUM}"
        )
    for part, value in zip(("reward", "terminated", "truncated"), result[1:], strict=False):
        if by_agent and not isinstance(value, Mapping):
            raise UserError(f"{name} must return its {part} as a dict by agent, not {value!r}.")
        if not by_agent and isinstance(value, Mapping):
            raise UserError(f"{name} returns a dict as its {part}. For agents, use env=pettingzoo.")
        if not by_agent and part != "reward" and np.size(value) != 1:
            raise UserError(f"{name} must return one bool as its {part}, not {value!r}.")
    return result


def as_number(name: str, value: Any) -> float:
    try:
        return float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        raise UserError(f"{name} must be one number, not {value!r}.") from None


def _holds(result: Any, count: int) -> bool:
    """Return whether `result` has `count` parts, of which the last is an info."""
    is_sequence = isinstance(result, tuple | list)
    return is_sequence and len(result) == count and isinstance(result[-1], Mapping)


def form_of(result: Any) -> str:
    if isinstance(result, tuple):
        return f"({', '.join(type(part).__name__ for part in result)})"
    return f"one {type(result).__name__}"


# What shows before a task takes a step


def check_action_bounds(action_space: gymnasium.Space[Any], findings: Findings) -> None:
    """What the algorithm cannot act in is refused later, for every kind of task."""
    for _, space in spaces.leaves(action_space) if spaces.can_act_in(action_space) else ():
        if not isinstance(space, Box) or not space.is_bounded():
            continue
        low, high = space.low.astype(np.float64), space.high.astype(np.float64)
        size = np.maximum(abs(low), abs(high))
        mend = "Give it the range that good actions lie in, in the task or with a wrapper."
        if (size > UNBOUNDED).any():
            findings.refuse(
                "actions",
                f"The action space {space} has bounds that stand in for infinity, and a policy "
                f"spreads its actions over the whole range. {mend}",
            )
        elif (high - low > WIDE).any():
            findings.warn(
                "actions", f"A policy spreads its actions over the whole of {space}. {mend}"
            )
        elif ((high > low) & (high - low < FEWEST_LEVELS * np.spacing(np.float32(size)))).any():
            findings.warn(
                "actions",
                f"Actions are computed in float32, which can hardly tell those of {space} apart. "
                "Wrap the task in gymnasium.wrappers.RescaleAction.",
            )


def check_pictures(observation_space: gymnasium.Space[Any], findings: Findings) -> None:
    for path, space in spaces.leaves(observation_space):
        sides = sorted(space.shape) if isinstance(space, Box) else []
        if len(sides) > 4 and sides[-2] >= 8:
            findings.warn(
                "pictures",
                f"{spaces.part_name(path)} has the shape {space.shape}, which no CNN reads: it is "
                "taken as one flat vector. A stack of pictures has at most four axes, so join "
                "some of them with gymnasium.wrappers.ReshapeObservation.",
            )


def check_wrappers(env: Env, findings: Findings) -> None:
    own_score = False  # This turns true once the score is kept beneath the layer in hand.
    for layer in reversed(list(layers(env))[:-1]):
        name = type(layer).__name__
        own_score |= isinstance(layer, Scorekeeper)
        learns = getattr(layer, "update_running_mean", True) and any(
            is_one_of(value, {"RunningMeanStd"}) for value in vars(layer).values()
        )
        if is_one_of(layer, {"NormalizeReward"}) and own_score:
            findings.warn(
                name,
                f"The statistics of {name} are not saved, so they start again when a run resumes. "
                "algo.normalize_reward=true saves them. Scores are in the task's own rewards.",
            )
        elif learns:
            findings.refuse(
                name,
                f"The wrapper {name} learns statistics that no checkpoint holds, so training, "
                "evaluation and a loaded policy each see other numbers. Remove it, and use "
                "algo.normalize_observation=true or algo.normalize_reward=true.",
            )
        elif getattr(layer, "terminal_on_life_loss", False):
            findings.warn(
                name,
                f"{name} starts a new game at each lost life, so scores are for one life. Set its "
                "terminal_on_life_loss to false, and add SB3's EpisodicLifeEnv instead.",
            )
        elif not own_score and (
            isinstance(layer, gymnasium.RewardWrapper) or is_one_of(layer, TRAINING_AIDS)
        ):
            findings.warn(
                name,
                f"Scores include the effect of the wrapper {name}. For the task's own score, mark "
                "it with training_only: true in the env.wrappers of a new run.",
            )


def check_mask(action_space: gymnasium.Space[Any], mask: np.ndarray, findings: Findings) -> None:
    if not isinstance(action_space, spaces.DISCRETE_SPACES):
        raise UserError(f"The task gives an action mask, but {action_space} is not discrete.")
    if len(mask) != (needed := spaces.choices(action_space)[0].sum()):
        raise UserError(
            f"The action mask has {len(mask)} entries, but {action_space} needs {needed}: "
            "one for each option of each choice."
        )
    if not np.isin(mask, (0, 1)).all():
        findings.refuse(
            "mask", f"The action mask is {mask}. Give 1 for each legal action, and 0 for the rest."
        )


def check_no_mask_is_missed(env: Env, info: dict[str, Any], findings: Findings) -> None:
    if not isinstance(env.action_space, spaces.DISCRETE_SPACES):
        return
    views = [getattr(layer, "observation_space", None) for layer in layers(env)]
    keys = [("info", key) for key in info]
    keys += [("observation", key) for view in views if isinstance(view, Dict) for key in view]
    for holder, key in keys:
        if "mask" in str(key).lower() or "legal_" in str(key).lower():
            findings.warn(
                "mask",
                f"{holder}[{key!r}] is not used as an action mask, so any action may be taken. If "
                "it is one, give it as info['action_mask'].",
            )


# A trial before training


def try_out(env: Env, findings: Findings) -> list[tuple[bool, dict[str, Any]]]:
    """Play a few steps twice from one seed, and return each step's `terminated` and `info`."""

    try:
        seen, steps = _play_briefly(env)
        if data_equivalence(seen, _play_briefly(env)[0]) or _repeats(env):  # It may need a warm-up.
            return steps
    except Exception:
        # A layer of the wrong form makes those above it raise. Any other error is left for the
        # run to meet, because the run's log keeps its traceback.
        for layer in reversed(list(layers(env))):
            try:
                _play_briefly(layer)
            except UserError:
                raise
            except Exception:
                break
        return []
    culprit = env
    with suppress(Exception):  # An inner layer may not be playable alone.
        for layer in list(layers(env))[1:]:
            if _repeats(layer):
                break
            culprit = layer
    name = type(culprit).__name__
    if culprit is env.unwrapped:
        findings.warn(
            "seed",
            f"{name} played two different episodes from one seed, so runs and scores will not "
            "repeat. Call super().reset(seed=seed) in its reset, and draw from self.np_random.",
        )
    elif not is_one_of(culprit, {"NormalizeReward"}):
        findings.warn(
            name,
            f"The wrapper {name} gave two different episodes from one seed. If it learns "
            "statistics, no checkpoint holds them and a loaded policy will see other numbers: use "
            "algo.normalize_observation=true or algo.normalize_reward=true instead. If it draws "
            "random numbers, take them from self.np_random.",
        )
    return steps


def _repeats(env: Env) -> bool:
    return data_equivalence(_play_briefly(env)[0], _play_briefly(env)[0])


def _play_briefly(env: Env) -> tuple[list[Any], list[Any]]:
    """Return what was seen up to the start of a second episode, and the steps for `try_out`."""
    # Observations are copied, because a task may write each one into the same arrays.
    with forked_generators(0):
        obs, info = check_reset_result(env, new_game(env, seed=0))
        read_mask, seen, steps = find_mask(env, info), [deepcopy(obs)], []
        for _ in range(TRIAL_STEPS):
            mask = flat_mask(read_mask(env, obs, info)) if read_mask else None
            action = plain_action(space := env.action_space, mask)
            # A team takes the row itself apart.
            if isinstance(space, spaces.COMPOSITE_SPACES) and not hasattr(env, "agent_names"):
                action = spaces.each_action(space, action[None])[0]
            result = env.step(action)
            obs, reward, terminated, truncated, info = check_step_result(env, result)
            seen += [deepcopy(obs), np.array(reward)]
            steps.append((terminated, dict(info)))
            if terminated or truncated:
                break
        return [*seen, deepcopy(env.reset()[0])], steps


def plain_action(space: Any, mask: np.ndarray | None) -> Any:
    """Return the action nearest to zero, or the first legal option of each choice."""
    if isinstance(space, spaces.COMPOSITE_SPACES):  # Its parts are joined in one row.
        inner = list(space.values() if isinstance(space, Dict) else space)
        ends = np.cumsum([spaces.mask_size(part) for part in inner])[:-1]
        masks = [None] * len(inner) if mask is None else np.split(mask, ends)
        parts = [
            np.ravel(plain_action(part, own if spaces.mask_size(part) else None))
            for part, own in zip(inner, masks, strict=True)
        ]
        return np.concatenate(parts, dtype=np.float32)
    if isinstance(space, Box):
        return spaces.to_actions(space, np.zeros((1, *space.shape)))[0]
    counts, starts = spaces.choices(space)
    if mask is not None:
        starts = starts + [legal.argmax() for legal in np.split(mask, counts.cumsum()[:-1])]
    return spaces.to_actions(space, starts.reshape(1, *space.shape))[0]


# While a task runs


def check_late_key(key: str, findings: Findings) -> None:
    message = (
        f"info[{key!r}] came with a step but not with reset(), so it cannot be used. Give it in "
        "both"
    )
    if key == "action_mask":
        findings.refuse(key, f"{message}, with all ones where every action is legal.")
    else:
        findings.warn(key, f"{message}.")


class BoundsWatch:
    """Warns once of a stray observation. Many sound tasks stray a little, and it harms nothing."""

    def __init__(self, space: gymnasium.Space[Any], findings: Findings) -> None:
        self.space, self.findings = space, findings
        flat: Any = flatten_space(space)
        with np.errstate(over="ignore"):
            self.low, self.high = flat.low.astype(np.float32), flat.high.astype(np.float32)

    def look(self, features: np.ndarray) -> bool:
        """Return whether features[N, D] strayed."""
        outside = (features < self.low) | (features > self.high)
        if strayed := bool(outside.any()):
            env, entry = np.argwhere(outside)[0]
            self.findings.warn(
                "bounds",
                f"Entry {entry} of the observation is {features[env, entry]:g}, outside the "
                f"bounds of its declared space {self.space}.",
            )
        return strayed


class PrecisionWatch:
    """Warns of a quantity whose variation is lost when it is stored, as a timestamp's is."""

    def __init__(self, name: str, dtype: Any, findings: Findings) -> None:
        self.name, self.dtype, self.findings = name, np.dtype(dtype), findings
        self.count = 0
        self.low: Any = np.inf
        self.high: Any = -np.inf
        self.error: Any = 0.0

    @np.errstate(all="ignore")
    def look(self, exact: np.ndarray) -> None:
        """Take in exact[N, D], as float64."""
        self.count += len(exact)
        self.low = np.minimum(self.low, exact.min(0))
        self.high = np.maximum(self.high, exact.max(0))
        self.error = np.maximum(self.error, abs(exact - exact.astype(self.dtype)).max(0))
        span = self.high - self.low
        varies = span > 1e-13 * abs(self.high)  # Less than this is the rounding of float64.
        swamped = varies & (span < FEWEST_LEVELS * self.error)
        if self.count >= FEWEST_SAMPLES and swamped.any():
            entry = swamped.argmax()
            where = f"Entry {entry} of the {self.name}" if len(span) > 1 else f"The {self.name}"
            self.findings.warn(
                self.name,
                f"{where} varies by {span[entry]:.3g} around {self.high[entry]:.3g}. It is kept "
                f"as {self.dtype}, whose rounding hides that from the learner. Subtract its offset "
                "or rescale it, in the task or with a wrapper.",
            )
