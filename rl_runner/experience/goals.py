"""The reward and termination functions of a goal-conditioned task, as in Gymnasium-Robotics."""

from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate, count
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, MultiBinary, Space, flatdim
from torch import Tensor

from rl_runner.errors import UserError
from rl_runner.interfaces import BatchedEnv

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
FEWEST_PROBES = 67  # The pairs of goals on which the task's functions are tried at the start.


def has_goals(space: Space[Any]) -> bool:
    return isinstance(space, Dict) and {ACHIEVED, DESIRED} <= set(space.keys())


def same_rewards(these: Tensor, those: Tensor) -> Tensor:
    return torch.isclose(these, those, rtol=1e-3, atol=1e-4, equal_nan=True)


class Goals:
    """Finds the goals in a row of features, and calls the task's functions on them."""

    def __init__(self, env: BatchedEnv, features: Tensor) -> None:
        """Try the functions near a goal of features[N, D]. A UserError says what is unusable."""
        self.env, space = env, _checked_space(env.spec.observation_space)
        self.space = space[DESIRED]
        ends = dict(zip(space.keys(), accumulate(map(flatdim, space.values())), strict=True))
        self.achieved, self.desired = (
            slice(ends[name] - flatdim(self.space), ends[name]) for name in (ACHIEVED, DESIRED)
        )
        probes = self._probes(features[0, self.achieved], features[0, self.desired])
        self.is_batched, self.needs_batch_axis = True, False
        if _attempt(self._single_rewards, *probes) is None:
            self.needs_batch_axis = True
        try:
            self.best_reward = float(self._single_rewards(*probes)[0])
        except Exception as error:  # The task's own code may raise anything.
            raise UserError(
                "the task's compute_reward(achieved_goal, desired_goal, info) cannot be called "
                f"with an empty info. {type(error).__name__}: {str(error).rstrip('.')}"
            ) from None
        self.check_batching(*probes)
        terminated = _attempt(self.terminated, *probes)
        self.has_terminated = terminated is not None
        self.ends_at_goal = terminated is not None and bool(terminated[0])

    def reward(self, achieved: Tensor, desired: Tensor) -> Tensor:
        """Map two sets of flat goals[B, G] to rewards[B]."""
        compute = self._batch_rewards if self.is_batched else self._single_rewards
        return compute(achieved, desired)

    def terminated(self, achieved: Tensor, desired: Tensor) -> Tensor:
        """Call compute_terminated for each pair, since it need not accept a batch."""
        pairs = zip(self._to_space(achieved), self._to_space(desired), strict=True)
        answers = self.env.ask_first("compute_terminated", [(*pair, {}) for pair in pairs])
        return torch.tensor(list(map(bool, answers)), dtype=torch.bool, device=achieved.device)

    def check_batching(self, achieved: Tensor, desired: Tensor) -> None:
        """Use single calls from now on, unless a batch gives their rewards for goals[B, G]."""
        if self.is_batched:
            batch = _attempt(self._batch_rewards, achieved, desired)
            singles = self._single_rewards(achieved, desired)
            self.is_batched = batch is not None and bool(same_rewards(batch, singles).all())

    def _batch_rewards(self, achieved: Tensor, desired: Tensor) -> Tensor:
        call = self._to_space(achieved), self._to_space(desired), np.full(len(achieved), {})
        return self._rewards([call], achieved)

    def _single_rewards(self, achieved: Tensor, desired: Tensor) -> Tensor:
        parts = self._to_space(achieved), self._to_space(desired), np.full(len(achieved), {})
        rows = (part[:, None] if self.needs_batch_axis else part for part in parts)
        return self._rewards(list(zip(*rows, strict=True)), achieved)

    def _rewards(self, calls: list[tuple[Any, ...]], achieved: Tensor) -> Tensor:
        rewards = np.asarray(self.env.ask_first("compute_reward", calls), np.float32).flatten()
        if len(rewards) != len(achieved):
            raise ValueError(f"It gave {len(rewards)} rewards for {len(achieved)} goals")
        return torch.tensor(rewards, device=achieved.device)

    def _to_space(self, goals: Tensor) -> np.ndarray:
        is_float = np.issubdtype(self.space.dtype, np.floating)
        values = (goals if is_float else goals.float().round()).numpy(force=True)
        return values.astype(self.space.dtype).reshape(-1, *self.space.shape)

    def _probes(self, start: Tensor, goal: Tensor) -> tuple[Tensor, Tensor]:
        """Return achieved[B, G] and desired[B, G]: the goal itself, then points towards the start.

        B is the length of no axis of a goal, so a function that confuses the axes cannot pass.
        """
        size = next(n for n in count(FEWEST_PROBES) if n not in self.space.shape)
        draws = torch.rand(size, len(goal), generator=torch.Generator().manual_seed(0))
        shares = (draws * torch.linspace(0, 1.2, size)[:, None] ** 3).clamp(max=1)
        desired = goal.float().expand(size, -1)
        return desired.lerp(start.float(), shares.to(goal.device)), desired


def _attempt(function: Callable[..., Tensor], *goals: Tensor) -> Tensor | None:
    """Return None if the task's function is missing, or fails on these arguments."""
    with suppress(Exception):
        return function(*goals)
    return None


def _checked_space(space: Any) -> Any:
    if not has_goals(space):
        raise UserError(
            f"it needs a Dict observation with the keys {ACHIEVED} and {DESIRED}, and this task "
            f"observes {space}"
        )
    goals = space[ACHIEVED], space[DESIRED]
    if not all(isinstance(g, Box | MultiBinary) and g.shape == goals[0].shape for g in goals):
        raise UserError(
            "it needs goals that are Boxes or MultiBinary of one shape, and this task has "
            f"{goals[0]} and {goals[1]}"
        )
    return space
