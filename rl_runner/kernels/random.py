"""Random numbers in compiled code, drawn from the int64 field `generator` of any record.

With a stream each, one copy's episodes do not depend on the rest of its batch.
"""

import math
from typing import Any

import numpy as np

from rl_runner.kernels.jit import helper


@helper
def uniform(owner: Any, low: float, high: float) -> float:
    """SplitMix64."""
    bits = np.uint64(owner.generator) + np.uint64(0x9E3779B97F4A7C15)
    owner.generator = np.int64(bits)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return low + (high - low) * float(bits >> np.uint64(11)) * 2.0**-53


@helper
def below(owner: Any, count: int) -> int:
    return int(uniform(owner, 0.0, count))


@helper
def angle(owner: Any) -> float:
    return uniform(owner, 0.0, 2 * math.pi)


@helper
def normal(owner: Any, deviation: float) -> float:
    radius = math.sqrt(-2 * math.log(1 - uniform(owner, 0.0, 1.0)))
    return deviation * radius * math.cos(angle(owner))
