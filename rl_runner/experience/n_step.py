"""Joining consecutive steps into one, whose reward is their discounted sum."""

from typing import NamedTuple

import torch
from torch import Tensor


class Joined(NamedTuple):
    reward: Tensor  # [B, ...]
    terminated: Tensor  # [B]
    discount: Tensor  # [B] multiplies the value of what follows. It is 0 after a termination.
    length: Tensor  # [B] is the number of steps that were joined.


def join_steps(reward: Tensor, terminated: Tensor, is_cut: Tensor, gamma: float) -> Joined:
    """Join each of B windows[n, B] of steps, up to the first that is terminated or cut.

    A step is cut if the next one does not continue its episode, although the episode has a future.
    """
    stops = terminated | is_cut
    counted = stops.cumsum(0) == stops
    powers = gamma ** torch.arange(len(stops), device=stops.device)
    weights = (counted * powers[:, None]).view(*stops.shape, *[1] * (reward.dim() - 2))
    length, terminated = counted.sum(0), (terminated & counted).any(0)
    return Joined((weights * reward).sum(0), terminated, gamma**length * ~terminated, length)
