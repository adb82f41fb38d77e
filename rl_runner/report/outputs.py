"""A comparison as one self-contained page, and as a CSV table."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from rl_runner.errors import UserError, suggest
from rl_runner.report.comparison import Task
from rl_runner.report.runs import Run
from rl_runner.run.output.tables import to_csv


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.4g}"


def chosen_columns(names: Sequence[str], runs: Sequence[Run]) -> list[str]:
    """Return the columns that the names stand for. A bare name means it in every section."""
    logged = list(dict.fromkeys(column for run in runs for column in run.logged)) if names else []
    columns = []
    for name in names:
        if not (found := [own for own in logged if name in (own, own.partition("/")[2])]):
            hint = suggest(name, logged) or f" The columns are {', '.join(logged)}."
            raise UserError(f"No run has logged the metric {name}.{hint}")
        columns += found
    return columns


def html_page(tasks: Sequence[Task], runs: Sequence[Run], columns: Sequence[str] = ()) -> bytes:
    """`columns` names the metrics to draw, beyond the usual ones."""
    from plotly.offline import get_plotlyjs

    from rl_runner.report import charts

    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    pages.filters["number"] = number
    page = pages.get_template("page.html").render(
        tasks=tasks, runs=runs, charts=charts, columns=columns, library=get_plotlyjs()
    )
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
            row |= {"last_iqm": setting.last_iqm}
            rows.append(row | {name: value for name, value in metrics.items() if name not in row})
    header = list({name: None for row in rows for name in row})
    return to_csv(header, ([row.get(name) for name in header] for row in rows))
