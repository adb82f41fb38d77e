"""Tells a simulator's glitch from a number that is really large, by whether it recurs."""

import torch
from torch import Tensor

MARGIN = 20.0  # A magnitude is clipped at this many times the scale.
GROWTH = 4.0  # A rare magnitude raises the scale by at most this factor in an iteration.
DECAY = 0.98  # The scale keeps this share of itself in an iteration.
RECURRENCES = 3  # A magnitude is real at once if this many steps and this many envs reach it.
USUAL_FINAL_REWARD = 100.0  # Many tasks end with a reward this large, which is never clipped.


class SpikeLimit:
    """Follows the scale of some magnitudes, which is 0 while all have been 0."""

    def __init__(self, device: torch.device) -> None:
        self.scale = torch.zeros((), device=device)

    def limit(self) -> Tensor:
        return _limit(self.scale)

    def update(self, sizes: Tensor) -> Tensor:
        """Take in the magnitudes[T, N] of T steps in N envs, and return their limit."""
        largest = sizes.amax()
        peaks = [each for each in (sizes.amax(0), sizes.amax(1)) if len(each) >= RECURRENCES]
        if peaks:
            common = torch.stack([each.topk(RECURRENCES).values[-1] for each in peaks]).amin()
        else:
            common = largest * (self.scale == 0)
        limit = _limit(self.scale.maximum(common))
        rare = largest.minimum(limit * (GROWTH / MARGIN))
        self.scale.copy_((DECAY * self.scale).maximum(common).maximum(rare))
        return limit


def _limit(scale: Tensor) -> Tensor:
    return (MARGIN * scale).where(scale > 0, USUAL_FINAL_REWARD)
