"""PPO's losses, as pure functions of tensors.

A team gives `weights`, which have a mean of 1 and are 0 wherever an agent was out of play.
"""

import torch
from torch import Tensor

STATISTICS = ("in_play_share", "advantage_mean", "advantage_std")


def mean(values: Tensor, weights: Tensor | None = None) -> Tensor:
    return (values if weights is None else values * weights).mean()


def clipped_policy_loss(
    ratio: Tensor, advantages: Tensor, clip_range: float | Tensor, weights: Tensor | None = None
) -> Tensor:
    clipped = ratio.clamp_min(1 - clip_range).clamp_max(1 + clip_range)
    return -mean(torch.minimum(ratio * advantages, clipped * advantages), weights)


def value_loss(values: Tensor, returns: Tensor, weights: Tensor | None = None) -> Tensor:
    return mean((values - returns).square(), weights)


def standardize(
    advantages: Tensor,
    weights: Tensor | None = None,
    average: Tensor | None = None,
    std: Tensor | None = None,
) -> Tensor:
    """By default, the average and the std are those of these advantages."""
    gaps = advantages - (mean(advantages, weights) if average is None else average)
    if std is None:
        std = advantages.std() if weights is None else mean(gaps.square(), weights).sqrt()
    return gaps / (std + 1e-8)


def weights_of(in_play: Tensor | None, share: Tensor | None = None) -> Tensor | None:
    if in_play is None:
        return None
    counted = in_play.float()
    return counted / (counted.mean() if share is None else share).clamp_min(1e-8)


def moments(advantages: Tensor, counted: Tensor | None) -> Tensor:
    """Map advantages[M, B] to the means[M, 3] of their powers 0, 1 and 2, where they count."""
    exact = advantages.double()
    ones = torch.ones_like(exact) if counted is None else counted.double()
    return torch.stack([ones, ones * exact, ones * exact * exact]).mean(2).T


def statistics(moments: Tensor, size: int | None) -> Tensor:
    """Map moments[M, 3] to STATISTICS[M, 3]. Given a minibatch's `size`, the std is unbiased."""
    share = moments[:, 0]
    average, square = moments[:, 1:].T / share.clamp_min(1e-8)
    variance = (square - average.square()).clamp_min(0) * (size / (size - 1) if size else 1)
    return torch.stack([share, average, variance.sqrt()], dim=1).float()
