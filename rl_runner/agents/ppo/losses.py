"""PPO's losses, as pure functions of tensors.

A team gives `weights`, which have a mean of 1 and are 0 wherever an agent was out of play.
"""

import torch
from torch import Tensor

RATE_FACTOR, LOWEST_RATE, HIGHEST_RATE = 1.5, 1e-5, 1e-2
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


def clipped_value_loss(
    values: Tensor, returns: Tensor, old: Tensor, clip_range: float, weights: Tensor | None = None
) -> Tensor:
    """A value gains nothing by moving further than `clip_range` from the `old` one."""
    clipped = old + (values - old).clamp_min(-clip_range).clamp_max(clip_range)
    return mean(torch.maximum((values - returns).square(), (clipped - returns).square()), weights)


def gaussian_kl(old_mean: Tensor, old_log_std: Tensor, means: Tensor, log_std: Tensor) -> Tensor:
    """Return KL(old || new) for independent Gaussians[..., A], as a mean over the batch."""
    change = old_log_std - log_std
    gaps = (means - old_mean) * (-log_std).exp()
    return (0.5 * ((2 * change).exp() + gaps.square() - 1) - change).sum(-1).mean()


def adapted_rate(rate: Tensor, kl: Tensor, desired_kl: float) -> Tensor:
    """Lower the rate above twice the desired KL, and raise it below half of that."""
    lower = (rate / RATE_FACTOR).clamp_min(LOWEST_RATE)
    higher = (rate * RATE_FACTOR).clamp_max(HIGHEST_RATE)
    return torch.where(kl > 2 * desired_kl, lower, higher.where(kl < desired_kl / 2, rate))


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
