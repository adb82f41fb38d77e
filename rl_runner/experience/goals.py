"""A task whose observation holds a goal, as those of Gymnasium-Robotics do."""

from itertools import accumulate
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, MultiBinary, Space, flatdim
from torch import Tensor

from rl_runner.errors import RunError, UserError
from rl_runner.interfaces import BatchedEnv

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
MEND = "To train without hindsight, set algo.hindsight=false."


def has_goals(space: Space[Any]) -> bool:
    return isinstance(space, Dict) and {ACHIEVED, DESIRED} <= set(space.keys())


class Goals:
    """Where the goals lie in a row of features, and how the task judges one against another."""

    def __init__(self, env: BatchedEnv, features: Tensor) -> None:
        """The task's functions are tried on the goals of features[N, D], to refuse a misfit."""
        self.env, space = env, _checked_space(env.spec.observation_space)
        self.space = space[DESIRED]
        ends = dict(zip(space.keys(), accumulate(map(flatdim, space.values())), strict=True))
        self.achieved, self.desired = (
            slice(ends[name] - flatdim(self.space), ends[name]) for name in (ACHIEVED, DESIRED)
        )
        goals = features[:1, self.desired].expand(3, -1)
        try:
            self.best_reward = float(self.reward(goals, goals)[0])
        except (UserError, RunError) as error:
            raise UserError(
                "This task has goals, so hindsight needs its compute_reward(achieved_goal, "
                "desired_goal, info), for a batch of goals and with empty infos. "
                f"{str(error).rstrip('.')}. {MEND}"
            ) from None
        try:
            self.ends_at_goal = bool(self.terminated(goals[:1], goals[:1]))
        except (UserError, RunError):  # A task need not say when it ends.
            self.ends_at_goal = False

    def reward(self, achieved: Tensor, desired: Tensor) -> Tensor:
        """Map two sets of flat goals[B, G] to rewards[B]."""
        infos = np.full(len(achieved), {})
        arguments = self._as_given(achieved), self._as_given(desired), infos
        reward = np.asarray(self.env.ask_first("compute_reward", [arguments])[0], np.float32)
        if reward.size != len(achieved):
            raise RunError(f"It gave {reward.size} rewards for {len(achieved)} goals.")
        return torch.tensor(reward, device=achieved.device).flatten()

    def terminated(self, achieved: Tensor, desired: Tensor) -> Tensor:
        """Ask goal by goal, since Gymnasium-Robotics does not promise that a batch works."""
        pairs = zip(self._as_given(achieved), self._as_given(desired), strict=True)
        answers = self.env.ask_first("compute_terminated", [(*pair, {}) for pair in pairs])
        return torch.tensor(list(map(bool, answers)), dtype=torch.bool, device=achieved.device)

    def _as_given(self, goals: Tensor) -> np.ndarray:
        return goals.numpy(force=True).astype(self.space.dtype).reshape(-1, *self.space.shape)


def _checked_space(space: Any) -> Any:
    if not has_goals(space):
        raise UserError(
            f"Hindsight needs a Dict observation with the keys {ACHIEVED} and {DESIRED}, and this "
            f"task observes {space}. {MEND}"
        )
    goals = space[ACHIEVED], space[DESIRED]
    if not all(isinstance(g, Box | MultiBinary) and g.shape == goals[0].shape for g in goals):
        raise UserError(
            f"Hindsight needs goals that are Boxes or MultiBinary of one shape, and this task has "
            f"{goals[0]} and {goals[1]}. {MEND}"
        )
    return space
