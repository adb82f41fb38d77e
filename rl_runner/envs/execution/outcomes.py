"""How well orders were executed. A price advantage (PA) is in basis points."""

from typing import Any

import numpy as np

from rl_runner.interfaces import Metrics

NO_ADVANTAGE = 1e-6  # An advantage below this many bps is rounding.


def measure(orders: Any) -> dict[str, np.ndarray]:
    """Measure each order so far. With no fill, its PA is 0."""
    filled, gained = orders["fills"].sum(-1), (orders["fills"] * orders["advantage"]).sum(-1)
    advantage = gained / np.where(filled > 0, filled, 1)
    return {
        "pa_bps": np.where(np.abs(advantage) < NO_ADVANTAGE, 0, advantage),
        "fill_rate": filled.round(9),
        "day": orders["day"].astype(np.float64),
        "side": orders["side"].copy(),
    }


def summarize(advantages: np.ndarray, dates: np.ndarray) -> Metrics:
    """Orders on one date move together, so the standard error is clustered by date."""
    gains, losses = advantages[advantages > 0], advantages[advantages < 0]
    by_date = np.bincount(np.unique(dates, return_inverse=True)[1], advantages - advantages.mean())
    count, error = len(by_date), None
    if count > 1:
        error = float(np.sqrt(count / (count - 1) * np.square(by_date).sum()) / len(advantages))
    ratio = float(gains.mean() / -losses.mean()) if len(gains) and len(losses) else None
    return {
        "pa_bps": float(advantages.mean()),
        "pa_bps_stderr": error,
        "gain_loss_ratio": ratio,
        "orders": len(advantages),
    }
