"""A comparison as one self-contained page, and as a CSV table."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from rl_runner.report.comparison import Task
from rl_runner.report.runs import Run
from rl_runner.run.output.tables import to_csv


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.4g}"


def html_page(tasks: Sequence[Task], runs: Sequence[Run]) -> bytes:
    from rl_runner.report import charts  # Matplotlib is slow to import.

    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    pages.filters["number"] = number
    page = pages.get_template("page.html").render(tasks=tasks, runs=runs, charts=charts)
    return page.encode(errors="replace")


def csv_table(tasks: Sequence[Task]) -> bytes:
    rows = []
    for task in tasks:
        for setting, metrics in zip(task.settings, task.metrics(), strict=True):
            low, high = setting.interval or (None, None)
            row: dict[str, object] = {
                "task": task.title,
                "rank": setting.rank,
                "setting": setting.label,
            }
            row |= {"iqm": setting.iqm, "iqm_low": low, "iqm_high": high}
            row |= {"beats_best": setting.beats(task.settings[0])}
            row |= {"seeds": len(setting.scored), "unscored": setting.unscored}
            row |= {"deterministic": setting.runs[0].deterministic}
            rows.append(row | {name: value for name, value in metrics.items() if name not in row})
    header = list({name: None for row in rows for name in row})
    return to_csv(header, ([row.get(name) for name in header] for row in rows))
