"""The one checker of other people's tasks. It plays a few steps of any of them before training.

What it finds goes to the task's `notes`, or to its `objections` if a new run must not start.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Space, flatdim

from rl_runner import spaces
from rl_runner.adapters.forms import form_of
from rl_runner.adapters.seeding import forked_generators
from rl_runner.adapters.watch import FEWEST_LEVELS
from rl_runner.backends.fast_path import largest_error
from rl_runner.backends.nested import map_leaves
from rl_runner.errors import RunError, UserError
from rl_runner.interfaces import BatchedEnv, Observation, Step
from rl_runner.user_code import blaming

UNBOUNDED = 1e15  # An action bound past this stands in for infinity.
WIDE = 1e6  # Action bounds further apart than this are seldom meant.
TRIAL_STEPS = 2
SAME_EPISODE = 1e-4  # A simulator on a GPU may round differently each time.


def check_task(env: BatchedEnv, name: str) -> None:
    """`name` is how messages call the task."""
    notes, objections = list(_picture_notes(env.spec.observation_space)), list[str]()
    # What no algorithm can act in is refused later, for every kind of task.
    if spaces.can_act_in(env.spec.action_space):
        for is_objection, message in _action_findings(env.spec.action_space):
            (objections if is_objection else notes).append(message)
        # An env's own error is left for the run to meet, since its log keeps the traceback.
        with blaming(f"Cannot play {name}"), suppress(RunError):
            if not _repeats(env, name):
                notes.append(
                    f"{name} played two different episodes from one seed, so runs and scores will "
                    "not repeat. Seed it in its reset, as super().reset(seed=seed) does, and draw "
                    "from self.np_random. If a wrapper learns statistics, no checkpoint holds "
                    "them: use algo.normalize_observation or algo.normalize_reward instead."
                )
    env.notes, env.objections = [*env.notes, *notes], [*env.objections, *objections]


def _repeats(env: BatchedEnv, name: str) -> bool:
    """A task may need one episode to warm up, so it has two chances."""
    first, second = _play_briefly(env, name), _play_briefly(env, name)
    if largest_error(first, second) < SAME_EPISODE:
        return True
    return largest_error(second, _play_briefly(env, name)) < SAME_EPISODE


def _play_briefly(env: BatchedEnv, name: str) -> tuple[Any, ...]:
    """Return the observations of a reset and a few steps, whose form is checked."""
    space, agents = env.spec.action_space, len(env.spec.agents)
    with forked_generators(0):
        observation = _checked_observation(env, name, env.reset(0))
        seen = [observation]
        for _ in range(TRIAL_STEPS):
            mask = observation.mask
            masks = [None] * env.num_envs if mask is None else mask.numpy(force=True)
            action = torch.as_tensor(np.array([plain_action(space, own) for own in masks]))
            action = action.float() if action.is_floating_point() else action.long()
            if not isinstance(step := env.step(action.to(env.device)), Step):
                raise UserError(f"{name}.step must return a Step, not {form_of(step)}.")
            seen.append(observation := _checked_observation(env, name, step.observation))
            if observation.mask is not None and mask is None:
                raise UserError(f"{name} gives a mask from step, so reset must give one too.")
            rows = (env.num_envs,)
            _expect(name, "reward", step.reward, (*rows, agents) if agents else rows)
            _expect(name, "terminated", step.terminated, rows, torch.bool)
            _expect(name, "truncated", step.truncated, rows, torch.bool)
            _expect(name, "final features", step.final_observation.features, seen[0].features.shape)
            for metric, values in step.metrics.items():
                _expect(name, f"metric {metric}", values, rows)
    return tuple(seen)


def _checked_observation(env: BatchedEnv, name: str, observation: Any) -> Observation:
    """Return a copy, because a task may write each one into the same tensors."""
    if not isinstance(observation, Observation):
        raise UserError(f"{name} must give an Observation, not {form_of(observation)}.")
    spec = env.spec
    _expect(name, "features", observation.features, (env.num_envs, flatdim(spec.observation_space)))
    if observation.mask is not None or spec.masked:
        joint: Any = spec.action_space
        if not any(map(spaces.mask_size, joint.values() if spec.agents else [joint])):
            raise UserError(f"{name} has an action mask, but its actions are not discrete.")
        options = int(spaces.choices(joint)[0].sum())
        _expect(name, "mask", observation.mask, (env.num_envs, options), torch.bool)
        env.spec = replace(spec, masked=True)
    return map_leaves(observation, torch.clone)


def _expect(name: str, part: str, value: Any, shape: tuple[int, ...], dtype: Any = None) -> None:
    if not isinstance(value, torch.Tensor):
        raise UserError(f"{name} must give its {part} as a tensor, not {form_of(value)}.")
    if value.shape != shape or value.dtype != (dtype or value.dtype):
        raise UserError(
            f"{name} must give its {part} with the shape {list(shape)}"
            f"{f' and the type {dtype}' if dtype else ''}, but it has {list(value.shape)} and "
            f"{value.dtype}."
        )


def _action_findings(action_space: Space[Any]) -> Iterator[tuple[bool, str]]:
    """Yield each message with whether it is an objection."""
    mend = "Give it the range that good actions lie in, in the task or with a wrapper."
    for _, space in spaces.leaves(action_space):
        if not isinstance(space, Box) or not space.is_bounded():
            continue
        low, high = space.low.astype(np.float64), space.high.astype(np.float64)
        size = np.maximum(abs(low), abs(high))
        if (size > UNBOUNDED).any():
            cause = f"The action space {space} has bounds that stand in for infinity"
            yield True, f"{cause}, and a policy spreads its actions over the whole range. {mend}"
        elif (high - low > WIDE).any():
            yield False, f"A policy spreads its actions over the whole of {space}. {mend}"
        elif ((high > low) & (high - low < FEWEST_LEVELS * np.spacing(np.float32(size)))).any():
            cause = (
                f"Actions are computed in float32, which can hardly tell those of {space} apart."
            )
            yield True, f"{cause} Wrap the task in gymnasium.wrappers.RescaleAction."


def _picture_notes(observation_space: Space[Any]) -> Iterator[str]:
    for path, space in spaces.leaves(observation_space):
        sides = sorted(space.shape) if isinstance(space, Box) else []
        if len(sides) > 4 and sides[-2] >= 8:
            yield (
                f"{spaces.part_name(path)} has the shape {space.shape}, which no CNN reads: it is "
                "taken as one flat vector. A stack of pictures has at most four axes, so join "
                "some of them with gymnasium.wrappers.ReshapeObservation."
            )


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
