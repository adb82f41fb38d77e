"""What an iteration logs about its updates."""

import torch
from torch import Tensor


def mean_figures(history: list[dict[str, Tensor]]) -> dict[str, float]:
    """Average over the updates. They stay tensors until now, so a GPU need not wait for each."""
    names = history[0] if history else ()
    means = {name: torch.stack([row[name] for row in history]).mean().item() for name in names}
    return means | {"updates": len(history)}
