"""Random numbers in compiled code, drawn from the int64 field `generator` of any record.

Each env has its own generator, so its episodes do not depend on the rest of its batch.
"""

import math
from typing import Any

import numpy as np

from rl_runner.backends.kernels.jit import inline

GOLDEN, FIRST_MIX, SECOND_MIX = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


@inline
def uniform(owner: Any, low: float, high: float) -> float:
    """Draw with SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = np.uint64(owner.generator) + np.uint64(GOLDEN)
    owner.generator = np.int64(bits)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(FIRST_MIX)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(SECOND_MIX)
    bits ^= bits >> np.uint64(31)
    return low + (high - low) * float(bits >> np.uint64(11)) * 2.0**-53


@inline
def below(owner: Any, count: int) -> int:
    return int(uniform(owner, 0.0, count))


@inline
def angle(owner: Any) -> float:
    return uniform(owner, 0.0, 2 * math.pi)


@inline
def normal(owner: Any, std: float) -> float:
    radius = math.sqrt(-2 * math.log(1 - uniform(owner, 0.0, 1.0)))
    return std * radius * math.cos(angle(owner))
