"""Elo ratings from the points that players took from each other, by the Bradley-Terry model."""

import math

import numpy as np

ELO_PER_LOGIT = 400 / math.log(10)  # A lead of 400 gives odds of ten to one.
NORMAL_95 = 1.96
NEWTON_STEPS = 100


def ratings(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each player's rating, with a mean of 0, and half the width of its 95% interval.

    points[i, j] is what i took from j, with 1 for a win and a half for a draw. Each pair that met
    is also credited with one drawn game, so that a player who never lost has a finite rating.
    """
    points = points + 0.5 * (points + points.T > 0)
    games, strengths = points + points.T, np.zeros(len(points))
    for _ in range(NEWTON_STEPS):
        expected = 1 / (1 + np.exp(strengths[None] - strengths[:, None]))
        variances = games * expected * expected.T
        # Only differences are known, and the pseudo-inverse keeps the mean where it began.
        covariance = np.linalg.pinv(np.diag(variances.sum(1)) - variances, 1e-10, hermitian=True)
        step = covariance @ (points - games * expected).sum(1)
        strengths += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-9:
            break
    return ELO_PER_LOGIT * strengths, NORMAL_95 * ELO_PER_LOGIT * np.sqrt(covariance.diagonal())
