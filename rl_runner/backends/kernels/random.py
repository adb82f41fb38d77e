"""Random numbers in compiled code, drawn from the int64 field `generator` of any record.

With a stream each, one env's episodes do not depend on the rest of its batch.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_runner.backends.kernels.jit import helper

GOLDEN, FIRST_MIX, SECOND_MIX = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


@helper
def uniform(owner: Any, low: float, high: float) -> float:
    """SplitMix64."""
    bits = np.uint64(owner.generator) + np.uint64(GOLDEN)
    owner.generator = np.int64(bits)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(FIRST_MIX)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(SECOND_MIX)
    bits ^= bits >> np.uint64(31)
    return low + (high - low) * float(bits >> np.uint64(11)) * 2.0**-53


@helper
def below(owner: Any, count: int) -> int:
    return int(uniform(owner, 0.0, count))


@helper
def angle(owner: Any) -> float:
    return uniform(owner, 0.0, 2 * math.pi)


@helper
def normal(owner: Any, std: float) -> float:
    radius = math.sqrt(-2 * math.log(1 - uniform(owner, 0.0, 1.0)))
    return std * radius * math.cos(angle(owner))


def tensor_uniforms(generator: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The next `count` draws[N, count] from 0 to 1 of each generator[N], and its new state."""

    def shifted(bits: Tensor, places: int) -> Tensor:
        return (bits >> places) & (2 ** (64 - places) - 1)  # as if they were unsigned

    steps = torch.arange(1, count + 1, device=generator.device)
    bits = states = generator.unsqueeze(1) + steps * (GOLDEN - 2**64)
    bits = (bits ^ shifted(bits, 30)) * (FIRST_MIX - 2**64)
    bits = (bits ^ shifted(bits, 27)) * (SECOND_MIX - 2**64)
    return shifted(bits ^ shifted(bits, 31), 11).double() * 2.0**-53, states[:, -1]


def tensor_normals(uniforms: Tensor) -> Tensor:
    """As `normal` makes them, one from each pair along the last axis."""
    radius = (-2 * (1 - uniforms[..., 0::2]).log()).sqrt()
    return radius * (2 * math.pi * uniforms[..., 1::2]).cos()
