"""PPO's losses, as pure functions of tensors.

A team gives `weights`, which have a mean of 1 and are 0 wherever an agent was out of play.
"""

import torch
from torch import Tensor


def mean(values: Tensor, weights: Tensor | None = None) -> Tensor:
    return (values if weights is None else values * weights).mean()


def clipped_policy_loss(
    ratio: Tensor, advantages: Tensor, clip_range: float | Tensor, weights: Tensor | None = None
) -> Tensor:
    clipped = ratio.clamp_min(1 - clip_range).clamp_max(1 + clip_range)
    return -mean(torch.minimum(ratio * advantages, clipped * advantages), weights)


def value_loss(values: Tensor, returns: Tensor, weights: Tensor | None = None) -> Tensor:
    return mean((values - returns).square(), weights)


def standardize(advantages: Tensor, weights: Tensor | None = None) -> Tensor:
    gaps = advantages - mean(advantages, weights)
    std = advantages.std() if weights is None else mean(gaps.square(), weights).sqrt()
    return gaps / (std + 1e-8)


def weights_of(in_play: Tensor | None) -> Tensor | None:
    if in_play is None:
        return None
    counted = in_play.float()
    return counted / counted.mean().clamp_min(1 / counted.numel())
