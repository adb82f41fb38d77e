"""A normaliser's passes over many short rows, compiled for the CPU. `Normalizer` is the twin."""

import numpy as np
from numpy import ndarray as Array

from rl_runner.backends.jit import compiled


@compiled
def standardize(x: Array, statistics: Array) -> Array:
    """Map x[N, D] by statistics[3, D]: the shift, the scale and the limit. A NaN stays one."""
    y = np.empty(x.shape, np.float32)
    for i in range(len(x)):
        for j in range(x.shape[1]):
            value, limit = (x[i, j] - statistics[0, j]) * statistics[1, j], statistics[2, j]
            y[i, j] = limit if value > limit else -limit if value < -limit else value
    return y


@compiled
def moments(x: Array) -> Array:
    """The mean and the variance of each column of x[N, D], as float64[2, D]."""
    sums = np.zeros((2, x.shape[1]))
    for i in range(len(x)):
        for j in range(x.shape[1]):
            gap = np.float64(x[i, j]) - x[0, j]  # from a typical value, so that nothing cancels
            sums[0, j] += gap
            sums[1, j] += gap * gap
    for j in range(x.shape[1]):
        mean_gap = sums[0, j] / len(x)
        sums[0, j], sums[1, j] = x[0, j] + mean_gap, max(sums[1, j] / len(x) - mean_gap**2, 0)
    return sums
