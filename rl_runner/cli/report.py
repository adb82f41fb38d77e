"""`rl-report`."""

from pathlib import Path

from rl_runner.cli.exits import Arguments, exit_codes
from rl_runner.cli.help_text import REPORT
from rl_runner.cli.shell import expand_wildcards
from rl_runner.errors import UserError


def main() -> None:
    with exit_codes():
        parser = Arguments("rl-report")
        parser.add_argument("--out", "-o", type=Path, default=Path("report.html"))
        parser.add_argument("--csv", type=Path)
        parser.add_argument("--metric", action="append", default=[])
        arguments = parser.parse_intermixed_args()
        if arguments.help:
            print(REPORT, end="")
            return
        if not arguments.overrides:
            raise UserError("Name the run or sweep folders: rl-report RUNS... --out report.html.")

        # These import torch, which takes seconds that --help should not wait for.
        from rl_runner.cli.display import showing_warnings
        from rl_runner.cli.ranking import print_ranking, print_unscored
        from rl_runner.report.comparison import compare
        from rl_runner.report.outputs import chosen_columns, csv_table, html_page
        from rl_runner.report.runs import read_runs
        from rl_runner.run.output.files import check_not_input, check_output, write_output

        check_output("--out", arguments.out, ".html", ".htm")
        if arguments.csv:
            check_output("--csv", arguments.csv, ".csv")
        runs = read_runs([Path(folder) for folder in expand_wildcards(arguments.overrides)])
        for run in runs if arguments.csv else ():
            check_not_input("--csv", arguments.csv, run.task)
        if not (tasks := compare(runs)):
            raise UserError(f"No run can be read. {runs[0].path}: {runs[0].problem}")
        with showing_warnings():
            columns = chosen_columns(arguments.metric, runs)
            write_output(arguments.out, html_page(tasks, runs, columns))
            if arguments.csv:
                write_output(arguments.csv, csv_table(tasks))
            print_ranking(tasks)
        print_unscored(runs)
        print(
            f"Wrote {' and '.join(str(path) for path in (arguments.out, arguments.csv) if path)}."
        )
