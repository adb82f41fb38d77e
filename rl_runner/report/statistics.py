"""Statistics over seeds that a lucky or a diverged run cannot sway (Agarwal et al., 2021)."""

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES, INTERVAL = 10_000, (0.025, 0.975)


def interquartile_mean(scores: ArrayLike) -> np.ndarray:
    """Average the last axis, without its lowest and highest quarters (rounded down)."""
    ordered = np.sort(scores)
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(-1)


def bootstrap_interval(scores: ArrayLike) -> np.ndarray:
    """Return the ends[2, ...] of the 95% interval of the last axis's IQM. It is repeatable."""
    ordered = np.sort(scores)
    count = ordered.shape[-1]
    drawn = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
    return np.quantile(interquartile_mean(ordered[..., drawn]), INTERVAL, axis=-1)


def probability_of_beating(these: ArrayLike, those: ArrayLike) -> float:
    """Return the chance that a run of `these` scores above one of `those`. A tie is a half."""
    return float(np.sign(np.subtract.outer(these, those)).mean() + 1) / 2
