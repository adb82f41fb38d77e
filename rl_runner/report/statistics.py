"""Statistics over seeds that a lucky or a diverged run cannot sway (Agarwal et al., 2021)."""

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 10_000


def interquartile_mean(scores: ArrayLike) -> np.ndarray:
    """Average the last axis, without its lowest and highest quarters (rounded down)."""
    ordered = np.sort(scores)
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(-1)


def bootstrap_interval(scores: ArrayLike) -> tuple[float, float]:
    """Return the 95% percentile interval of the interquartile mean. It is repeatable."""
    ordered = np.sort(scores)
    resampled = np.random.default_rng(0).choice(ordered, (RESAMPLES, len(ordered)))
    low, high = np.quantile(interquartile_mean(resampled), [0.025, 0.975])
    return float(low), float(high)


def probability_of_beating(these: ArrayLike, those: ArrayLike) -> float:
    """Return the chance that a run of `these` scores above one of `those`. A tie is a half."""
    return float(np.sign(np.subtract.outer(these, those)).mean() + 1) / 2
