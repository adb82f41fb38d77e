"""The baselines: schedules that give a share of the order to each bar, and hindsight."""

import numpy as np

from rl_runner.envs.execution.settings import STEP_BARS, VOLUME


def twap(length: int) -> np.ndarray:
    return np.full(length, 1 / length)


def vwap(training_days: np.ndarray) -> np.ndarray:
    """Each minute's mean share of its day's volume. With no volume to go by, it is TWAP."""
    volume = training_days[..., VOLUME].astype(np.float64)
    traded = volume[volume.any(1)]
    return (traded / traded.sum(1, keepdims=True)).mean(0) if len(traded) else twap(volume.shape[1])


def almgren_chriss(length: int, urgency: float) -> np.ndarray:
    if not urgency:
        return twap(length)
    return -np.diff(np.sinh(urgency * np.linspace(1, 0, length + 1))) / np.sinh(urgency)


def hindsight(advantages: np.ndarray, impact: float) -> np.ndarray:
    """The best quarters[N, T] for each bar's advantages[N, L] in bps, if no limit binds."""
    by_step = advantages.reshape(len(advantages), -1, STEP_BARS).mean(-1)
    quarters = np.zeros(by_step.shape, np.int64)
    for _ in range(4):
        gain = by_step / 4 - impact * (2 * quarters + 1) / 16 / STEP_BARS
        quarters[np.arange(len(gain)), gain.argmax(1)] += 1
    return quarters
