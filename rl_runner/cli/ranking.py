"""The table of settings that ends a sweep or a report."""

import sys
from collections.abc import Sequence

from rich.table import Column, Table

from rl_runner.cli.display import print_table
from rl_runner.errors import RunError, UserError
from rl_runner.report.aggregates import MEASURES, Aggregate
from rl_runner.report.comparison import Task
from rl_runner.report.outputs import number, with_interval
from rl_runner.report.runs import Run


def print_ranking(tasks: Sequence[Task]) -> None:
    for task in tasks:
        names = ("rank", "score (IQM)", "95% interval", "last", "beats #1", "seeds")
        table = figures_table(*names, last="setting")
        for setting in (own for own in task.settings if not own.is_pruned):
            table.add_row(
                f"#{setting.rank}" if setting.rank else "-",
                number(setting.iqm),
                " to ".join(map(number, setting.interval or [None])),
                number(setting.last_iqm),
                number(setting.beats(task.settings[0])),
                f"{len(setting.scored)}{f' of {len(setting.runs)}' * bool(setting.unscored)}",
                setting.label,
            )
        print(f"\n{task.title}, scored with {task.actions} actions")
        print_table(table)
        for warning in task.warnings():
            print(warning)


def print_aggregates(overall: Sequence[Aggregate]) -> None:
    table = figures_table(*MEASURES, last="setting")
    for each in overall:
        table.add_row(*map(with_interval, each.measures.values()), each.label)
    print("\nAll tasks, in normalised scores with their 95% intervals")
    print_table(table)


def figures_table(*figures: str, last: str) -> Table:
    columns = [Column(name, justify="right") for name in figures]
    return Table(*columns, last, box=None, pad_edge=False)


def print_unscored(runs: Sequence[Run]) -> None:
    sys.stdout.flush()
    for run in runs:
        if run.score is None and run.status != "pruned":
            cause = run.problem.partition("\n")[0]
            print(f"left out: {run.path} ({run.status}). {cause}", file=sys.stderr)


def raise_if_failed(runs: Sequence[Run]) -> None:
    if failed := [run for run in runs if run.status != "finished"]:
        mistakes = all(not run.task and run.status == "failed" for run in runs)
        raise (UserError if mistakes else RunError)(f"{len(failed)} of {len(runs)} jobs failed.")
