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
    return discounted_sums(errors, gamma * gae_lambda * ~(terminated | truncated))


def lambda_returns(
    reward: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    trace: float,
) -> Tensor:
    """Each step blends the next one's return with its true successor's value, by `trace` (λ)."""
    carried = gamma * trace * ~(terminated | truncated)
    carried[-1] = 0
    return discounted_sums(reward + (gamma * ~terminated - carried) * next_value, carried)


def discounted_sums(values: Tensor, carried: Tensor) -> Tensor:
    """Backwards in time, sums[t] = values[t] + carried[t] * sums[t + 1]."""
    sums = [values[-1]]
    for value, kept in zip(values.unbind()[-2::-1], carried.unbind()[-2::-1], strict=True):
        sums.append(value.addcmul(kept, sums[-1]))
    return torch.stack(sums[::-1])


def explained_variance(prediction: Tensor, target: Tensor) -> Tensor:
    """1 for a perfect prediction, and 0 for one no better than a constant."""
    unexplained = (target - prediction).var(correction=0)
    return 1 - unexplained / target.var(correction=0).clamp_min(torch.finfo(target.dtype).eps)
