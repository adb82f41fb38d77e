"""Filling a replay with steps that a test spells out."""

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from rl_runner.interfaces import TaskSpec

SPEC = TaskSpec(Box(-np.inf, np.inf, (1,)), Discrete(1000))
FINAL_OFFSET = 0.5


def fill(replay, *scripts, show=lambda number: [number]):
    """Each env's script has a letter a step: "." goes on, "x" terminates and "|" is a time limit.

    Step t of env e has the number 100 e + t. That is its observation and its action, and its reward
    is one more. An episode's last observation is half more than that of its last step.
    """

    def seen(numbers):
        return torch.tensor([show(number) for number in numbers.tolist()]).float()

    for t, letters in enumerate(zip(*scripts, strict=True)):
        number = 100 * torch.arange(len(scripts)) + t
        terminated, truncated = (torch.tensor([own == end for own in letters]) for end in "x|")
        final = number + torch.where(terminated | truncated, FINAL_OFFSET, 1)
        step = {"reward": number + 1.0, "terminated": terminated, "truncated": truncated}
        step |= {"features": seen(number), "next.features": seen(final), "extra.action": number}
        replay.add({name: column[None] for name, column in step.items()})
    return replay
