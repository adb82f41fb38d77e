"""Handing a search's runs to Hydra's launcher, each with its own folder and its place to pause."""

from collections.abc import Sequence
from typing import NamedTuple

from hydra.core.utils import JobStatus
from hydra.plugins.launcher import Launcher

from rl_runner.cli.compose import forced
from rl_runner.cli.overrides import last_of_each, read_overrides, text_override
from rl_runner.cli.sweep_job import NO_SCORE


class Errand(NamedTuple):
    overrides: Sequence[str]
    seed: int | None  # None leaves the seed to the overrides.
    folder: str
    heading: str
    share: float = 1.0  # The run pauses after this share of its steps.

    def arguments(self) -> list[str]:
        typed = [*self.overrides, *[f"seed={self.seed}"] * (self.seed is not None)]
        return [
            *map(forced, last_of_each(read_overrides(typed))),
            text_override("hydra.sweep.subdir", self.folder),
            text_override("++hydra.sweeper.errand.heading", self.heading),
            f"++hydra.sweeper.errand.share={self.share}",
        ]


class Dispatcher:
    def __init__(self, launcher: Launcher, max_failure_rate: float) -> None:
        self.launcher, self.max_failure_rate, self.launched = launcher, max_failure_rate, 0

    def mean_scores(self, groups: Sequence[Sequence[Errand]]) -> list[float]:
        """Run all at once, and return each group's mean selection score. One failure sinks it."""
        arguments = [errand.arguments() for group in groups for errand in group]
        results = self.launcher.launch(arguments, initial_job_idx=self.launched)
        self.launched += len(results)
        lost = [result for result in results if result.status != JobStatus.COMPLETED]
        if len(lost) > self.max_failure_rate * len(results):
            lost[0].return_value  # noqa: B018 (it raises the launcher's error)
        scores = iter(
            r.return_value if r.status == JobStatus.COMPLETED else NO_SCORE for r in results
        )
        by_group = [[next(scores) for _ in group] for group in groups]
        return [NO_SCORE if NO_SCORE in own else sum(own) / len(own) for own in by_group]
