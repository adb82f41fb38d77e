"""The baselines: schedules that give a share of the order to each bar, and hindsight."""

import numpy as np

from rl_runner.envs.execution.settings import STEP_BARS, VOLUME


def by_step(bars: np.ndarray) -> np.ndarray:
    """Group values[..., L] as [..., T, STEP_BARS], with zeros after a last step that is short."""
    padding = [(0, 0)] * (bars.ndim - 1) + [(0, -bars.shape[-1] % STEP_BARS)]
    return np.pad(bars, padding).reshape(*bars.shape[:-1], -1, STEP_BARS)


def twap(length: int) -> np.ndarray:
    return np.full(length, 1 / length)


def vwap(training_days: np.ndarray) -> np.ndarray:
    """Return each minute's mean share of its day's volume, or TWAP if there is no volume."""
    volume = training_days[..., VOLUME].astype(np.float64)
    traded = volume[volume.any(1)]
    return (traded / traded.sum(1, keepdims=True)).mean(0) if len(traded) else twap(volume.shape[1])


def almgren_chriss(length: int, urgency: float) -> np.ndarray:
    if not urgency:
        return twap(length)
    return -np.diff(np.sinh(urgency * np.linspace(1, 0, length + 1))) / np.sinh(urgency)


def hindsight(advantages: np.ndarray, impact: float) -> np.ndarray:
    """Return the best quarters[N, T] for the bars' advantages[N, L] in bps, with no limit."""
    bars = by_step(np.ones(advantages.shape[1])).sum(-1)
    means = by_step(advantages).sum(-1) / bars
    quarters = np.zeros(means.shape, np.int64)
    for _ in range(4):
        gain = means / 4 - impact * (2 * quarters + 1) / 16 / bars
        quarters[np.arange(len(gain)), gain.argmax(1)] += 1
    return quarters
