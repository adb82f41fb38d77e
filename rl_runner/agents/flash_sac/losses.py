"""FlashSAC's losses, as pure functions of tensors. A critic's distribution has K bins."""

import torch
from torch import Tensor


def project(probs: Tensor, values: Tensor, limit: float) -> Tensor:
    """Move probs[B, K], which lie at values[B, K], onto K even bins from -limit to limit.

    Each is split between its two nearest bins, so the mean is kept unless a value lies outside.
    """
    last = probs.shape[1] - 1
    place = ((values + limit) * (last / (2 * limit))).clamp(0, last)
    below = place.nan_to_num().clamp_max(last - 1).long()
    upper = probs * (place - below.float())
    empty = torch.zeros_like(probs)
    stays, rises = empty.scatter_add(1, below, probs - upper), empty.scatter_add(1, below, upper)
    return stays + torch.cat([empty[:, :1], rises[:, :-1]], dim=1)


def soft_target(
    next_probs: Tensor, bins: Tensor, reward: Tensor, discount: Tensor, bonus: Tensor, limit: float
) -> Tensor:
    """Return the distribution[B, K] to learn, from the twins' next_probs[2, B, K].

    The twin with the lower mean is used. The entropy bonus[B] belongs to the next state.
    """
    means = (next_probs * bins).sum(-1, keepdim=True)
    lower = torch.where(means[0] <= means[1], next_probs[0], next_probs[1])
    values = (reward + discount * bonus)[:, None].addcmul(discount[:, None], bins)
    return project(lower, values, limit)


def critic_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Return the cross-entropy of the twins' logits[2, B, K], as a mean over both."""
    return -(target * logits.log_softmax(-1)).sum() / (len(logits) * len(target))
