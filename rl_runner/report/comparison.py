"""Grouping runs into tasks, and each task's runs into settings that are ranked over their seeds."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rl_runner.report import labels
from rl_runner.report.runs import Keys, Run
from rl_runner.report.statistics import (
    bootstrap_interval,
    interquartile_mean,
    probability_of_beating,
)

FEWEST_SEEDS = 5


@dataclass
class Setting:
    keys: Keys  # These are only the keys that differ from another setting's.
    runs: list[Run]
    label: str
    rank: int | None = None  # The best is 1, and a setting with no score has none.

    @cached_property
    def scored(self) -> list[Run]:
        """One run is kept for each seed, since a repeat is no further evidence."""
        return list({run.seed: run for run in self.runs[::-1] if run.score is not None}.values())

    @cached_property
    def scores(self) -> np.ndarray:
        return np.sort([run.score for run in self.scored])

    @property
    def iqm(self) -> float | None:
        return float(interquartile_mean(self.scores)) if self.scored else None

    @property
    def last_iqm(self) -> float | None:
        """The same for the last checkpoints, which is far lower if the runs collapsed."""
        scores = [score for run in self.scored if (score := run.last_score) is not None]
        return float(interquartile_mean(np.array(scores))) if scores else None

    @property
    def pruned_score(self) -> float | None:
        scores = [run.pruned_score for run in self.runs if run.pruned_score is not None]
        return float(np.mean(scores)) if scores else None

    @property
    def is_pruned(self) -> bool:
        return all(run.status == "pruned" for run in self.runs)

    @property
    def shown(self) -> list[Run]:
        return self.scored or self.runs

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        if len(self.scored) < 2:
            return None
        low, high = bootstrap_interval(self.scores)
        return float(low), float(high)

    @property
    def unscored(self) -> int:
        return sum(run.score is None for run in self.runs)

    @property
    def short_label(self) -> str:
        return labels.shortened(self.label)

    def beats(self, other: "Setting") -> float | None:
        comparable = self.scored and other.scored and other is not self
        return probability_of_beating(self.scores, other.scores) if comparable else None


@dataclass
class Task:
    title: str
    settings: list[Setting]  # The best comes first.

    @property
    def actions(self) -> str:
        """Say how the evaluations chose their actions."""
        ways = {run.deterministic for setting in self.settings for run in setting.runs}
        return " or ".join(sorted("deterministic" if way else "sampled" for way in ways))

    def warnings(self) -> list[str]:
        counts = [len(setting.scored) for setting in self.settings if not setting.is_pruned]
        repeats = sum(len(s.runs) - s.unscored for s in self.settings) - sum(counts)
        found = []
        if few := sum(0 < count < FEWEST_SEEDS for count in counts):
            found.append(
                f"Too few seeds to tell: {few} of {len(counts)} settings have under "
                f"{FEWEST_SEEDS}, so intervals are too narrow and the order may be chance."
            )
        for setting in self.settings:
            if fallen := sum(run.fallen_score is not None for run in setting.scored):
                found.append(
                    f"{setting.short_label} did not keep what it learnt: in {fallen} of "
                    f"{len(setting.scored)} runs, the last checkpoint is far below the best."
                )
        if repeats:
            found.append(f"{repeats} runs repeat another's setting and seed, and count once.")
        if pruned := sum(setting.is_pruned for setting in self.settings):
            found.append(f"A search pruned {pruned} more settings, which have no rank.")
        return found

    def metrics(self) -> list[dict[str, float | None]]:
        """Return, for each setting, each metric's mean over its seeds."""
        return [_means([run.metrics for run in setting.scored]) for setting in self.settings]

    def baselines(self) -> dict[str, dict[str, float | None]]:
        """Return the baselines' means on the episodes that the best setting played."""
        runs = self.settings[0].scored
        names = {name: None for run in runs for name in run.baselines}
        return {name: _means([run.baselines.get(name, {}) for run in runs]) for name in names}


def compare(runs: Sequence[Run], new_names: Mapping[str, str] = {}) -> list[Task]:
    """`new_names` replaces the labels of settings and the titles of tasks."""
    by_task = _grouped([run for run in runs if run.task], lambda run: run.task)
    titles = [_title(members[0], [other[0] for other in by_task]) for members in by_task]
    by_setting = [_grouped(members, lambda run: run.setting) for members in by_task]
    names = labels.labels_of([[group[0] for group in groups] for groups in by_setting])
    labels.check_known(new_names, [*(name for own in names for name in own), *titles])
    tasks = []
    for title, groups, own in zip(
        labels.renamed(titles, new_names), by_setting, names, strict=True
    ):
        all_keys = [group[0].setting for group in groups]
        settings = [
            Setting(labels.differing(group[0].setting, all_keys), group, label)
            for group, label in zip(groups, labels.renamed(own, new_names), strict=True)
        ]
        settings.sort(key=lambda setting: np.inf if setting.iqm is None else -setting.iqm)
        for rank, setting in enumerate(settings, start=1):
            setting.rank = rank if setting.scored else None
        tasks.append(Task(title, settings))
    return tasks


def _title(run: Run, everyone: Sequence[Run]) -> str:
    namesakes = [other.task for other in everyone if other.title == run.title]
    return f"{run.title} {labels.spell(labels.differing(run.task, namesakes))}".strip()


def _grouped(runs: Sequence[Run], keys_of: Callable[[Run], Keys]) -> list[list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[frozenset(keys_of(run).items())].append(run)
    return list(groups.values())


def _means(rows: list[dict[str, float | None]]) -> dict[str, float | None]:
    known = {
        name: [row[name] for row in rows if row.get(name) is not None]
        for row in rows
        for name in row
    }
    return {name: float(np.mean(values)) if values else None for name, values in known.items()}  # type: ignore[arg-type]
