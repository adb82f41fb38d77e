"""Moving a step's tensors to a GPU together: each transfer costs more than its bytes do."""

from typing import TypeVar

import torch
from torch import Tensor

from rl_runner.backends.nested import leaves, map_leaves

T = TypeVar("T")


def to_device(nested: T, device: torch.device) -> T:
    if leaves(nested)[0].device.type == device.type:
        return nested
    return moved_together(nested, device)


def moved_together(nested: T, device: torch.device) -> T:
    # The widest entries go first, so that each tensor starts on a multiple of its own.
    parts = sorted(leaves(nested), key=Tensor.element_size, reverse=True)
    joined = torch.cat([_as_bytes(part) for part in parts]).to(device)
    pieces = joined.split([part.nbytes for part in parts])
    by_part = dict(zip(map(id, parts), pieces, strict=True))
    return map_leaves(nested, lambda part: by_part[id(part)].view(part.dtype).view(part.shape))


def _as_bytes(part: Tensor) -> Tensor:
    """A column such as x[:, 0] has gaps, even if it has one entry, so it is always copied."""
    return part.new_empty(part.numel()).copy_(part.flatten()).view(torch.uint8)
