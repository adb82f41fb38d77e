"""`hydra/sweeper=optuna`: handing a search's runs to Hydra's launcher, and printing its answer."""

import shlex
import statistics
from collections.abc import Sequence
from pathlib import Path

from hydra.core.utils import JobStatus
from hydra.plugins.launcher import Launcher

from rl_runner.cli import shell
from rl_runner.cli.arguments import train_command
from rl_runner.cli.compose import forced
from rl_runner.cli.display import print_table
from rl_runner.cli.locations import GROUPS
from rl_runner.cli.overrides import last_of_each, read_overrides, text_override
from rl_runner.cli.ranking import figures_table
from rl_runner.report.outputs import number
from rl_runner.search.answer import Answer
from rl_runner.search.preset import PRESET, write_preset
from rl_runner.search.settings import NO_SCORE
from rl_runner.search.trials import TrialJob

MOST_LISTED = 10


class Dispatcher:
    def __init__(self, launcher: Launcher, max_failure_rate: float) -> None:
        self.launcher, self.max_failure_rate, self.launched = launcher, max_failure_rate, 0

    def __call__(self, groups: Sequence[Sequence[TrialJob]]) -> list[float]:
        arguments = [_arguments(job) for group in groups for job in group]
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


def _arguments(job: TrialJob) -> list[str]:
    typed = [*job.overrides, *[f"seed={job.seed}"] * (job.seed is not None)]
    return [
        *map(forced, last_of_each(read_overrides(typed))),
        text_override("hydra.sweep.subdir", job.folder),
        text_override("++hydra.sweeper.trial.heading", job.heading),
        f"++hydra.sweeper.trial.share={job.share}",
    ]


def print_answer(
    answer: Answer, folder: Path, fixed: Sequence[str], config_dir: str | None
) -> None:
    """Also write the winner as a preset. `fixed` has the overrides that were not searched."""
    _print_trials(answer)
    best, winner = answer.ranked[0], answer.winner.runs[0]
    final = statistics.mean(run.score or 0 for run in best.runs)
    print(f"The best trial is {folder / best.name}, whose final score is {number(final)}.")
    if answer.finalists:
        _print_finalists(answer)
    print(f"\nFor curves and metrics: {shell.join(['rl-report', folder])}")

    chosen = [word for word in shlex.split(winner.command) if word.partition("=")[0] in GROUPS]
    words = dict.fromkeys([*chosen, *(word.removeprefix("++") for word in fixed)])
    kept = [word for word in words if word.partition("=")[0] not in ("preset", "out", "seed")]
    # A command takes only one --config-dir.
    step = f"Copy it to the same place in {config_dir}, and use it" if config_dir else "Use it"
    print(f"Its settings are in {write_preset(winner, folder)}. {step} with:")
    print(shell.native(train_command([*kept, f"preset={PRESET}"], config_dir or str(folder))))
    print(f"To repeat it:\n{shell.native(winner.command)}")


def _print_trials(answer: Answer) -> None:
    print(
        f"\n{len(answer.ranked)} of {answer.trials} trials ran to their end, and {answer.pruned} "
        "were pruned. They are ranked by their selection score, so the final episodes stay unseen."
    )
    table = figures_table("rank", "trial", "selection score", last="setting")
    for rank, trial in enumerate(answer.ranked[:MOST_LISTED], start=1):
        values = {k: f"{v:.4g}" if isinstance(v, float) else v for k, v in trial.params.items()}
        setting = " ".join(f"{key.lstrip('+')}={value}" for key, value in values.items())
        table.add_row(f"#{rank}", trial.name, number(trial.searched_score), setting)
    print_table(table)


def _print_finalists(answer: Answer) -> None:
    seeds = sorted({run.seed for own in answer.finalists for run in own.runs if run.task})
    print(f"\nThe best were run again beside the defaults, on the fresh seeds {seeds}.")
    names = "trial", "in the search", "selection score", "final score"
    table = figures_table(*names, last="by seed")
    for own in answer.finalists:
        scores, cells = own.scores(), ("failed", "-")
        if own.selection_score != NO_SCORE:
            spread = f"{number(statistics.mean(scores))} ± {number(statistics.stdev(scores))}"
            cells = number(own.selection_score), spread
        by_seed = ", ".join(number(run.score) for run in own.runs)
        table.add_row(own.name, number(own.searched_score), *cells, by_seed)
    print_table(table)
    if not answer.is_confirmed:
        print("Each failed on some fresh seed, so what follows is the best trial, unconfirmed.")
    elif answer.winner.searched_score is None:
        print("No trial beat the defaults.")
    else:
        print(f"The winner is trial {answer.winner.name}.")
