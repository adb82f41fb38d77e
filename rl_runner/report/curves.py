"""A setting's learning curve, from its seeds' logs."""

from typing import NamedTuple

import numpy as np

from rl_runner.report.comparison import Setting
from rl_runner.report.statistics import bootstrap_interval, interquartile_mean

POINTS = 100
STEPS, SECONDS = 0, 1  # These are the places of the two axes in a row of `Run.logged`.


class Curve(NamedTuple):
    x: np.ndarray  # [P]
    by_seed: np.ndarray  # [P, seeds]

    @property
    def iqm(self) -> np.ndarray:
        return interquartile_mean(self.by_seed)

    @property
    def interval(self) -> np.ndarray | None:
        """The ends[2, P] of the IQM's 95% interval, if there are several seeds."""
        return bootstrap_interval(self.by_seed) if self.by_seed.shape[1] > 1 else None


def curve_of(setting: Setting, column: str, axis: int = STEPS) -> Curve | None:
    """Put the seeds' values on one grid. A seed that has ended holds its last value."""
    logs = [run.logged[column][:, [axis, 2]] for run in setting.shown if column in run.logged]
    if not logs:
        return None
    start, grid = max(log[0, 0] for log in logs), max(logs, key=lambda log: log[-1, 0])[:, 0]
    if len(grid) > POINTS:
        grid = np.linspace(start, grid[-1], POINTS)
    grid = np.unique(grid.clip(min=start))
    return Curve(grid, np.stack([np.interp(grid, *_smoothed(log).T) for log in logs], axis=1))


def _smoothed(log: np.ndarray) -> np.ndarray:
    """Sampling a dense curve would show its noise."""
    if len(log) <= 2 * POINTS:
        return log
    return np.array([part.mean(0) for part in np.array_split(log, POINTS)])
