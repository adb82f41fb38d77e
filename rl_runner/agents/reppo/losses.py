"""REPPO's losses, as pure functions of tensors."""

import torch
from torch import Tensor


def limited_loss(
    objective: Tensor, kl: Tensor, multiplier: Tensor, form: str, limit: float
) -> Tensor:
    """Hold each state's objective[B] to the limit on its kl[B], in one of three forms."""
    if form == "clipped":
        return torch.where(kl < limit, objective, multiplier * kl).mean()
    return (objective + multiplier * kl if form == "full" else objective).mean()


def prediction_loss(predicted: Tensor, outcome: Tensor, terminated: Tensor) -> Tensor:
    """Return the squared error of predicted[B, K]. A step with no next state counts as 0."""
    return (~terminated.unsqueeze(1) * (predicted - outcome).square()).mean()
