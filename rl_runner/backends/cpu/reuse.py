"""Letting a program's intermediate results share memory, so that they stay in the cache."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor

ALIGNMENT = 64  # This is a cache line, in bytes.


class Use(NamedTuple):
    """One address in one instruction."""

    instruction: list[int]
    column: int
    memory: int  # This is where the tensor's storage starts.
    size: int  # This counts the storage's bytes.


def share_memory(instructions: list[list[Use]], pinned: Collection[int]) -> list[Tensor]:
    """Move what the instructions write, unless it is `pinned`. Return the memory that it now has.

    The first use of each instruction is its result. Memory is free again after its last use, and
    whatever was freed last is taken first, since that is the likeliest to be in the cache.
    """
    last = {use.memory: i for i, uses in enumerate(instructions) for use in uses}
    free: defaultdict[int, list[int]] = defaultdict(list)
    moved: dict[int, int] = {}
    buffers = []
    for i, uses in enumerate(instructions):
        result = uses[0]
        if result.memory not in moved and result.memory not in pinned:
            size = _rounded(result.size)
            if not free[size]:
                buffers.append(torch.empty(size, dtype=torch.uint8))
                free[size].append(buffers[-1].data_ptr())
            moved[result.memory] = free[size].pop()
        for use in uses:
            use.instruction[use.column] += moved.get(use.memory, use.memory) - use.memory
        for memory, size in {use.memory: use.size for use in uses}.items():
            if memory in moved and last[memory] == i:
                free[_rounded(size)].append(moved[memory])
    return buffers


def _rounded(size: int) -> int:
    """Sizes are powers of two, so that tensors of nearly the same size can share."""
    return max(1 << (size - 1).bit_length(), ALIGNMENT)
