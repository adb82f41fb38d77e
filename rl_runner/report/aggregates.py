"""Scores over several tasks, as rliable gives them (Agarwal et al., 2021).

The intervals are from a stratified bootstrap, which resamples the seeds of each task apart.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rl_runner.errors import UserError, suggest
from rl_runner.report.comparison import Task
from rl_runner.report.statistics import INTERVAL, RESAMPLES, interquartile_mean

Scores = Sequence[np.ndarray]  # For each task, these are the normalised scores[..., seeds].
Ranges = Mapping[str, tuple[float, float]]  # By task, these are the scores that count as 0 and 1.


def _task_means(scores: Scores) -> np.ndarray:
    return np.stack([own.mean(-1) for own in scores])


MEASURES: dict[str, Callable[[Scores], np.ndarray]] = {
    "Median": lambda scores: np.median(_task_means(scores), axis=0),
    "IQM": lambda scores: interquartile_mean(np.concatenate(scores, axis=-1)),
    "Mean": lambda scores: _task_means(scores).mean(0),
    "Optimality gap": lambda scores: 1 - _task_means([own.clip(max=1) for own in scores]).mean(0),
}


@dataclass
class Aggregate:
    label: str
    scores: Scores

    @cached_property
    def resampled(self) -> Scores:
        random = np.random.default_rng(0)
        return [random.choice(own, (RESAMPLES, len(own))) for own in self.scores]

    def estimate(self, measure: Callable[[Scores], np.ndarray]) -> np.ndarray:
        """Return a measure's value, and then the ends of its 95% interval."""
        return np.array([measure(self.scores), *np.quantile(measure(self.resampled), INTERVAL)])

    @cached_property
    def measures(self) -> dict[str, np.ndarray]:
        return {name: self.estimate(measure) for name, measure in MEASURES.items()}

    def share_above(self, threshold: float) -> np.ndarray:
        """Estimate one point of the performance profile: the share of runs that score above it."""
        return self.estimate(lambda scores: _task_means([s > threshold for s in scores]).mean(0))


def aggregates(tasks: Sequence[Task], given: Ranges) -> list[Aggregate]:
    """Return one for each label that has a score on every task, with the best IQM first."""
    titles = [task.title for task in tasks]
    for title, (low, high) in given.items():
        if title not in titles:
            hint = suggest(title, titles) or f" The tasks are {', '.join(map(repr, titles))}."
            raise UserError(f"--range names {title!r}, and no task is called so.{hint}")
        if not 0 < high - low < np.inf:
            raise UserError(f"--range {title} needs a low score, and then a higher one.")
    scores = [{own.label: own.scores for own in task.settings if own.scored} for task in tasks]
    shared = [label for label in scores[0] if all(label in own for own in scores)]
    if len(tasks) < 2 or not shared:
        return []
    ranges = [given.get(task.title) or _seen_range(task) for task in tasks]
    pairs = list(zip(scores, ranges, strict=True))
    found = [
        Aggregate(label, [(own[label] - low) / (high - low) for own, (low, high) in pairs])
        for label in shared
    ]
    return sorted(found, key=lambda each: -each.measures["IQM"][0])


def _seen_range(task: Task) -> tuple[float, float]:
    """Return the lowest score of any evaluation, and the highest final one."""
    runs = [run for setting in task.settings for run in setting.scored]
    final = np.concatenate([setting.scores for setting in task.settings])
    during = [run.logged["eval/score"][:, 2] for run in runs if "eval/score" in run.logged]
    low, high = np.concatenate([final, *during]).min(), final.max()
    return (low if low < high else high - 1), high
