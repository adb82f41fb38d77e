"""What an iteration logs about its updates, as tensors: a GPU need not wait for each."""

import torch
from torch import Tensor

Figures = dict[str, Tensor]


def mean_figures(history: list[Figures]) -> Figures:
    """Average over the updates, and count them."""
    names = history[0] if history else ()
    means = {name: torch.stack([row[name] for row in history]).mean() for name in names}
    return means | {"updates": torch.tensor(len(history))}


def read_figures(figures: Figures) -> dict[str, float]:
    return {name: value.item() for name, value in figures.items()}
