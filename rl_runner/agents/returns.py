"""Returns and advantages, as pure functions of [T, N] tensors."""

import torch
from torch import Tensor


def generalized_advantages(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    """GAE. `next_value` is that of the true successor, so a time limit still bootstraps."""
    errors = reward + gamma * next_value * ~terminated - value
    carried = gamma * gae_lambda * ~(terminated | truncated)
    advantages = errors.clone()
    for t in reversed(range(len(errors) - 1)):
        advantages[t] += carried[t] * advantages[t + 1]
    return advantages


def explained_variance(prediction: Tensor, target: Tensor) -> Tensor:
    """1 for a perfect prediction, and 0 for one no better than a constant."""
    unexplained = (target - prediction).var(correction=0)
    return 1 - unexplained / target.var(correction=0).clamp_min(torch.finfo(target.dtype).eps)
