"""The checks of `checks` as they apply to a user's own BatchedEnv."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import flatdim

from rl_runner import spaces
from rl_runner.adapters.checks import (
    Findings,
    check_action_bounds,
    check_pictures,
    form_of,
    plain_action,
)
from rl_runner.adapters.seeding import forked_generators
from rl_runner.errors import UserError
from rl_runner.interfaces import BatchedEnv, Observation, Step


def check_batched_env(env: BatchedEnv) -> None:
    """Try one reset and one step of a user's own batched task, before anything relies on them."""
    name, count, findings = type(env).__name__, env.num_envs, Findings(legacy=True)

    def expect(part: str, value: Any, shape: tuple[int, ...], dtype: Any = None) -> None:
        if not isinstance(value, torch.Tensor):
            raise UserError(f"{name} must give its {part} as a tensor, not {form_of(value)}.")
        if value.shape != shape or value.dtype != (dtype or value.dtype):
            raise UserError(
                f"{name} must give its {part} with the shape {list(shape)}"
                f"{f' and the type {dtype}' if dtype else ''}, but it has {list(value.shape)} and "
                f"{value.dtype}."
            )

    def expect_observation(observation: Any) -> None:
        if not isinstance(observation, Observation):
            raise UserError(f"{name} must give an Observation, not {form_of(observation)}.")
        expect("features", observation.features, (count, flatdim(env.spec.observation_space)))
        if observation.mask is not None or env.spec.masked:
            joint: Any = env.spec.action_space
            if not any(map(spaces.mask_size, joint.values() if env.spec.agents else [joint])):
                raise UserError(f"{name} has an action mask, but its actions are not discrete.")
            options = spaces.choices(env.spec.action_space)[0].sum()
            expect("mask", observation.mask, (count, int(options)), torch.bool)
            env.spec = replace(env.spec, masked=True)

    check_action_bounds(env.spec.action_space, findings)
    check_pictures(env.spec.observation_space, findings)
    env.notes = [*env.notes, *findings.take().values()]
    if not env.spec.agents and not spaces.can_act_in(env.spec.action_space):
        return  # No algorithm acts in such a space, as `check_pairing` will say.
    with forked_generators(0):
        expect_observation(first := env.reset(0))
        masks = [None] * count if first.mask is None else first.mask.numpy(force=True)
        actions = torch.as_tensor(np.array([plain_action(env.spec.action_space, m) for m in masks]))
        actions = actions.float() if actions.is_floating_point() else actions.long()
        if not isinstance(step := env.step(actions.to(env.device)), Step):
            raise UserError(f"{name}.step must return a Step, not {form_of(step)}.")
        expect_observation(step.observation)
        if env.spec.masked and first.mask is None:
            raise UserError(f"{name} gives a mask from step, so reset must give one too.")
        agents = len(env.spec.agents)
        expect("reward", step.reward, (count, agents) if agents else (count,))
        expect("terminated", step.terminated, (count,), torch.bool)
        expect("truncated", step.truncated, (count,), torch.bool)
        expect("final features", step.final_observation.features, first.features.shape)
        for metric, values in step.metrics.items():
            expect(f"metric {metric}", values, (count,))
