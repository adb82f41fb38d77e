"""How a search ends. Its best trial was partly lucky, so the best few meet again on fresh seeds."""

import shlex
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml
from optuna.trial import FrozenTrial, TrialState
from rich.table import Column, Table

from rl_runner.cli.display import print_table
from rl_runner.cli.ranking import print_unscored
from rl_runner.cli.search.launching import Dispatcher, Errand
from rl_runner.cli.search.preset import write_preset
from rl_runner.cli.search.study import Entry
from rl_runner.cli.search.trials import Search
from rl_runner.cli.sweep_job import NO_SCORE
from rl_runner.report.outputs import number
from rl_runner.report.runs import Run, read_runs
from rl_runner.run.output.files import write_output
from rl_runner.run.output.folder import RunFolder

MOST_LISTED = 10


@dataclass
class Finalist:
    name: str
    overrides: list[str]
    searched_score: float | None  # The defaults have none.
    runs: Sequence[Run] = ()
    selection_score: float = NO_SCORE  # This is the mean over `runs`.

    def scores(self) -> list[float]:
        return [run.score for run in self.runs if run.score is not None]


def conclude(search: Search, dispatcher: Dispatcher, config_dir: str | None) -> list[Run]:
    """Print the answer. Return the runs of this command's trials that were meant to finish."""
    folder, ledger, trials = search.folder, search.ledger, search.study.trials
    scored = [(trials[entry.number], entry) for entry in ledger.trials]
    scored = [(t, e) for t, e in scored if t.state == TrialState.COMPLETE and t.value != NO_SCORE]
    ranked = sorted(scored, key=lambda pair: -pair[0].values[0])
    finalists = _confirm(search, dispatcher, ranked) if ranked and search.settings.confirm else []
    runs = _runs_of(folder, ledger.trials[ledger.answered :])
    if ranked:
        _print_trials(search, ranked)
        trial, entry = ranked[0]
        results = {"name": "optuna", "best_params": trial.params, "best_value": trial.value}
        best_runs = _runs_of(folder, [entry])
        final = statistics.mean(run.score or 0 for run in best_runs)
        print(f"The best trial is {folder / entry.folder}, whose final score is {number(final)}.")
        winner = Finalist(entry.folder, entry.overrides, trial.value, best_runs)
        if finalists:
            winner = _print_finalists(finalists, winner)
            results["confirmed"] = {own.name: own.scores() for own in finalists}
        results["winner"] = winner.name
        write_output(folder / "optimization_results.yaml", yaml.safe_dump(results).encode())
        print(f"\nFor curves and metrics: {shlex.join(['rl-report', str(folder)])}")
        write_preset(winner.runs[0], search.fixed, folder, config_dir)
        print(f"To repeat it:\n{winner.runs[0].command}")
    ledger.answered, ledger.seconds = len(ledger.trials), 0.0
    ledger.write(folder)
    runs = [run for run in runs if run.status not in ("paused", "pruned")]
    print_unscored(runs)
    return runs


def _confirm(
    search: Search, dispatcher: Dispatcher, ranked: list[tuple[FrozenTrial, Entry]]
) -> list[Finalist]:
    settings, ledger = search.settings, search.ledger
    distinct = {tuple(entry.overrides): (trial, entry) for trial, entry in reversed(ranked)}
    best = sorted(distinct.values(), key=lambda pair: -pair[0].values[0])[: settings.confirm]
    finalists = [Finalist(entry.folder, entry.overrides, trial.value) for trial, entry in best]
    finalists.append(Finalist("defaults", search.fixed, None))
    first = 1 + max(seed for entry in ledger.trials for seed in entry.seeds)
    seeds, total = (
        range(first, first + settings.confirm_seeds),
        len(finalists) * settings.confirm_seeds,
    )
    home, place = f"confirm-{len(ledger.trials)}", iter(range(1, total + 1))
    groups = [
        [
            Errand(
                own.overrides,
                seed,
                f"{home}/{own.name}/seed-{seed}",
                f"Confirming, run {next(place)} of {total}",
            )
            for seed in seeds
        ]
        for own in finalists
    ]
    for own, score in zip(finalists, dispatcher.mean_scores(groups), strict=True):
        own.selection_score, own.runs = score, read_runs([search.folder / home / own.name])
    return finalists


def _print_trials(search: Search, ranked: list[tuple[FrozenTrial, Entry]]) -> None:
    trials = search.study.trials
    pruned = sum(trials[entry.number].state == TrialState.PRUNED for entry in search.ledger.trials)
    print(
        f"\n{len(ranked)} of {len(search.ledger.trials)} trials ran to their end, and {pruned} "
        "were pruned. They are ranked by their selection score, so the final episodes stay unseen."
    )
    table = _table("rank", "trial", "selection score", last="setting")
    for rank, (trial, entry) in enumerate(ranked[:MOST_LISTED], start=1):
        values = {k: f"{v:.4g}" if isinstance(v, float) else v for k, v in trial.params.items()}
        setting = " ".join(f"{key.lstrip('+')}={value}" for key, value in values.items())
        table.add_row(f"#{rank}", entry.folder, number(trial.value), setting)
    print_table(table)


def _print_finalists(finalists: list[Finalist], unconfirmed: Finalist) -> Finalist:
    """Return the winner. It is chosen by the selection scores too, and not by the final ones."""
    seeds = sorted({run.seed for own in finalists for run in own.runs if run.task})
    print(f"\nThe best were run again beside the defaults, on the fresh seeds {seeds}.")
    table = _table("trial", "in the search", "selection score", "final score", last="by seed")
    # The defaults win a tie.
    ordered = sorted(finalists, key=lambda own: (-own.selection_score, own.name != "defaults"))
    for own in ordered:
        scores, cells = own.scores(), ("failed", "-")
        if own.selection_score != NO_SCORE:
            spread = f"{number(statistics.mean(scores))} ± {number(statistics.stdev(scores))}"
            cells = number(own.selection_score), spread
        by_seed = ", ".join(number(run.score) for run in own.runs)
        table.add_row(own.name, number(own.searched_score), *cells, by_seed)
    print_table(table)
    winner = ordered[0]
    if winner.selection_score == NO_SCORE:
        print("Each failed on some fresh seed, so what follows is the best trial, unconfirmed.")
        return unconfirmed
    is_default = winner.searched_score is None
    print("No trial beat the defaults." if is_default else f"The winner is trial {winner.name}.")
    return winner


def _table(*figures: str, last: str) -> Table:
    columns = [Column(name, justify="right") for name in figures]
    return Table(*columns, last, box=None, pad_edge=False)


def _runs_of(folder: Path, entries: Sequence[Entry]) -> list[Run]:
    paths = [folder / name for entry in entries for name in entry.runs()]
    return read_runs([path for path in paths if RunFolder(path).job.exists()])
