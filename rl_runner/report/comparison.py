"""Grouping runs into tasks, and each task's runs into settings that are ranked over their seeds."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rl_runner.report.runs import Keys, Run
from rl_runner.report.statistics import (
    bootstrap_interval,
    interquartile_mean,
    probability_of_beating,
)

FEWEST_SEEDS = 5
KINDS = ("algo.kind", "network.kind", "encoder.kind", "env.kind")


@dataclass
class Setting:
    keys: Keys  # These are only the keys that differ from another setting's.
    runs: list[Run]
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
        return bootstrap_interval(self.scores) if len(self.scored) > 1 else None

    @property
    def unscored(self) -> int:
        return sum(run.score is None for run in self.runs)

    @property
    def label(self) -> str:
        return spell(self.keys) or "all runs"

    @property
    def short_label(self) -> str:
        """A search's numbers have 17 digits, of which a legend needs few."""
        return re.sub(r"(?<==)\d\.\d{6,}(e-?\d+)?\b", lambda m: f"{float(m[0]):.4g}", self.label)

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


def compare(runs: Sequence[Run]) -> list[Task]:
    by_task = _grouped([run for run in runs if run.task], lambda run: run.task)
    tasks = []
    for members in by_task:
        namesakes = [other[0].task for other in by_task if other[0].title == members[0].title]
        title = f"{members[0].title} {spell(_differing(members[0].task, namesakes))}".strip()
        groups = _grouped(members, lambda run: run.setting)
        all_keys = [group[0].setting for group in groups]
        settings = [Setting(_differing(group[0].setting, all_keys), group) for group in groups]
        settings.sort(key=lambda setting: np.inf if setting.iqm is None else -setting.iqm)
        for rank, setting in enumerate(settings, start=1):
            setting.rank = rank if setting.scored else None
        tasks.append(Task(title, settings))
    return tasks


def spell(keys: Keys) -> str:
    return " ".join(f"{key.removesuffix('.kind')}={value}" for key, value in keys.items())


def _grouped(runs: Sequence[Run], keys_of: Callable[[Run], Keys]) -> list[list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[frozenset(keys_of(run).items())].append(run)
    return list(groups.values())


def _differing(own: Keys, everyone: Sequence[Keys]) -> Keys:
    """Return the keys that differ. Keys that another kind of algorithm lacks do not count."""

    def differs(key: str, other: Keys) -> bool:
        if key in other:
            return other[key] != own[key]
        kind = f"{key.partition('.')[0]}.kind"
        return other.get(kind) == own.get(kind)

    keys = [key for key in own if any(differs(key, other) for other in everyone)]
    return {key: own[key] for key in sorted(keys, key=lambda key: key not in KINDS)}


def _means(rows: list[dict[str, float | None]]) -> dict[str, float | None]:
    known = {
        name: [row[name] for row in rows if row.get(name) is not None]
        for row in rows
        for name in row
    }
    return {name: float(np.mean(values)) if values else None for name, values in known.items()}  # type: ignore[arg-type]
