"""How a search ends. Its best trial was partly lucky, so the best few run again on fresh seeds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml
from optuna.trial import TrialState

from rl_runner.report.runs import Run, read_runs
from rl_runner.run.output.files import write_output
from rl_runner.run.output.folder import RunFolder
from rl_runner.search.settings import NO_SCORE
from rl_runner.search.study import Entry
from rl_runner.search.trials import Launch, Search, TrialJob


@dataclass
class Candidate:
    """A trial that ran to its end, or the defaults."""

    name: str
    overrides: list[str]
    params: dict[str, Any] = field(default_factory=dict)
    searched_score: float | None = None  # The defaults have none.
    runs: Sequence[Run] = ()
    selection_score: float = NO_SCORE  # This is the mean over the confirming runs.

    def scores(self) -> list[float]:
        return [run.score for run in self.runs if run.score is not None]


@dataclass
class Answer:
    ranked: list[Candidate]  # The trials that ran to their end, with the best first.
    finalists: list[Candidate]  # Those that ran again and the defaults, with the best first.
    trials: int
    pruned: int
    runs: list[Run]  # The runs of this command's trials that were meant to finish.

    @property
    def is_confirmed(self) -> bool:
        return bool(self.finalists) and self.finalists[0].selection_score != NO_SCORE

    @property
    def winner(self) -> Candidate:
        return self.finalists[0] if self.is_confirmed else self.ranked[0]


def conclude(search: Search, launch: Launch) -> Answer:
    """Confirm the best trials, and write optimization_results.yaml."""
    folder, ledger, trials = search.folder, search.ledger, search.study.trials
    own = [(trials[entry.number], entry) for entry in ledger.trials]
    ranked = [
        Candidate(entry.folder, entry.overrides, trial.params, trial.value, _runs(folder, [entry]))
        for trial, entry in own
        if trial.state == TrialState.COMPLETE and trial.value != NO_SCORE
    ]
    ranked.sort(key=lambda candidate: -(candidate.searched_score or 0))
    finalists = _confirm(search, launch, ranked) if ranked and search.settings.confirm else []
    pruned = sum(trial.state == TrialState.PRUNED for trial, _ in own)
    runs = _runs(folder, ledger.trials[ledger.answered :])
    runs = [run for run in runs if run.status not in ("paused", "pruned")]
    answer = Answer(ranked, finalists, len(own), pruned, runs)
    if ranked:
        best = ranked[0]
        results = {"name": "optuna", "best_params": best.params, "best_value": best.searched_score}
        if finalists:
            results["confirmed"] = {finalist.name: finalist.scores() for finalist in finalists}
        results["winner"] = answer.winner.name
        write_output(folder / "optimization_results.yaml", yaml.safe_dump(results).encode())
    ledger.answered, ledger.seconds = len(ledger.trials), 0.0
    ledger.write(folder)
    return answer


def _confirm(search: Search, launch: Launch, ranked: list[Candidate]) -> list[Candidate]:
    """They are ranked by their selection scores too, so the final episodes stay unseen."""
    settings, ledger = search.settings, search.ledger
    distinct: dict[tuple[str, ...], Candidate] = {}
    for candidate in ranked:
        distinct.setdefault(tuple(candidate.overrides), candidate)
    finalists = [replace(candidate) for candidate in distinct.values()][: settings.confirm]
    finalists.append(Candidate("defaults", search.fixed))
    first = 1 + max(seed for entry in ledger.trials for seed in entry.seeds)
    seeds = range(first, first + settings.confirm_seeds)
    home, total = f"confirm-{len(ledger.trials)}", len(finalists) * len(seeds)
    headings = (f"Confirming, run {number + 1} of {total}" for number in range(total))
    groups = [
        [TrialJob(own.overrides, s, f"{home}/{own.name}/seed-{s}", next(headings)) for s in seeds]
        for own in finalists
    ]
    for own, score in zip(finalists, launch(groups), strict=True):
        own.selection_score, own.runs = score, read_runs([search.folder / home / own.name])
    # The defaults win a tie.
    return sorted(finalists, key=lambda own: (-own.selection_score, own.name != "defaults"))


def _runs(folder: Path, entries: Sequence[Entry]) -> list[Run]:
    paths = [folder / name for entry in entries for name in entry.runs()]
    return read_runs([path for path in paths if RunFolder(path).job.exists()])
