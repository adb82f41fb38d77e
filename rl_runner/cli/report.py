"""`rl-report`."""

from argparse import Namespace
from pathlib import Path

from rl_runner.cli.exits import Arguments, exit_codes
from rl_runner.cli.help_text import REPORT
from rl_runner.cli.shell import expand_wildcards
from rl_runner.errors import UserError

PAGES, FIGURES = (".html", ".htm"), (".pdf", ".svg", ".png")
NARROWEST, WIDEST = 2, 30  # These are inches.


def main() -> None:
    with exit_codes():
        parser = Arguments("rl-report")
        parser.add_argument("--out", "-o", type=Path, action="append")
        parser.add_argument("--csv", type=Path)
        parser.add_argument("--curves", type=Path)
        parser.add_argument("--metric", action="append", default=[])
        parser.add_argument("--label", nargs=2, action="append", default=[])
        parser.add_argument("--range", nargs=3, action="append", default=[])
        parser.add_argument("--width", type=float)
        arguments = parser.parse_intermixed_args()
        if arguments.help:
            print(REPORT, end="")
        elif not arguments.overrides:
            raise UserError("Name the run or sweep folders: rl-report RUNS... --out report.html.")
        else:
            _report(arguments)


def _report(arguments: Namespace) -> None:
    # These import torch, which takes seconds that --help should not wait for.
    from rl_runner.cli.display import showing_warnings
    from rl_runner.cli.ranking import print_aggregates, print_ranking, print_unscored
    from rl_runner.report import figure, outputs
    from rl_runner.report.aggregates import aggregates
    from rl_runner.report.comparison import compare
    from rl_runner.report.runs import read_runs
    from rl_runner.run.output.files import check_not_input, check_output, write_output

    wanted = [("--out", path) for path in arguments.out or [Path("report.html")]]
    wanted += [(f"--{key}", path) for key in ("csv", "curves") if (path := vars(arguments)[key])]
    for flag, path in wanted:
        check_output(flag, path, *((*PAGES, *FIGURES, ".tex") if flag == "--out" else [".csv"]))
    if len({path.resolve() for _, path in wanted}) < len(wanted):
        raise UserError("Two outputs name the same file. Give each a file of its own.")
    if arguments.width is not None and not NARROWEST <= arguments.width <= WIDEST:
        raise UserError(f"--width is in inches, and must be from {NARROWEST} to {WIDEST}.")
    runs = read_runs([Path(folder) for folder in expand_wildcards(arguments.overrides)])
    for flag, path in wanted:
        for run in runs:
            check_not_input(flag, path, run.task)
    if not (tasks := compare(runs, dict(arguments.label))):
        raise UserError(f"No run can be read. {runs[0].path}: {runs[0].problem}")

    with showing_warnings():
        chosen = outputs.chosen_columns(arguments.metric, runs)
        overall = aggregates(tasks, _ranges(arguments.range))
        for flag, path in wanted:
            suffix, columns = path.suffix.lower(), chosen or [outputs.usual_curve(runs)]
            if flag == "--csv":
                content = outputs.csv_table(tasks)
            elif flag == "--curves":
                content = outputs.curves_table(tasks, columns)
            elif suffix in PAGES:
                content = outputs.html_page(tasks, runs, chosen, overall)
            elif suffix in FIGURES:
                content = figure.figure_file(tasks, columns, overall, suffix[1:], arguments.width)
            else:
                content = outputs.tex_table(tasks, overall)
            write_output(path, content)
        print_ranking(tasks)
        if overall:
            print_aggregates(overall)
    print_unscored(runs)
    print(f"Wrote {' and '.join(str(path) for _, path in wanted)}.")


def _ranges(given: list[list[str]]) -> dict[str, tuple[float, float]]:
    try:
        return {task: (float(low), float(high)) for task, low, high in given}
    except ValueError:
        raise UserError("--range takes a task and two numbers: --range cartpole 0 500.") from None
