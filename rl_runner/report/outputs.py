"""A comparison as one self-contained page, and as tables in CSV and LaTeX."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from rl_runner.errors import UserError, suggest
from rl_runner.report.aggregates import MEASURES, Aggregate
from rl_runner.report.comparison import Task
from rl_runner.report.curves import curve_of
from rl_runner.report.labels import shortened
from rl_runner.report.runs import Run
from rl_runner.run.output.tables import to_csv

TEX_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
)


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


def usual_curve(runs: Sequence[Run]) -> str:
    has_scores = any("eval/score" in run.logged for run in runs if run.task)
    return "eval/score" if has_scores else "rollout/return_mean"


def with_interval(estimate: Any) -> str:
    """Write a value and the two ends of its interval."""
    value, low, high = (f"{own:.2f}" for own in estimate)
    return f"{value} [{low}, {high}]"


def html_page(
    tasks: Sequence[Task], runs: Sequence[Run], columns: Sequence[str], overall: Sequence[Aggregate]
) -> bytes:
    """`columns` names the metrics to draw, beyond the usual ones."""
    from plotly.offline import get_plotlyjs

    from rl_runner.report import charts

    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    pages.filters |= {"number": number, "with_interval": with_interval}
    contents = {"tasks": tasks, "runs": runs, "columns": columns, "overall": overall}
    page = pages.get_template("page.html").render(contents, charts=charts, library=get_plotlyjs())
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


def curves_table(tasks: Sequence[Task], columns: Sequence[str]) -> bytes:
    rows: list[list[object]] = []
    for task in tasks:
        for setting in task.settings:
            for column in columns:
                if curve := curve_of(setting, column):
                    names, ends = [task.title, setting.label, column], curve.interval
                    for point, (step, iqm) in enumerate(zip(curve.x, curve.iqm, strict=True)):
                        interval = [None, None] if ends is None else ends[:, point].tolist()
                        rows.append([*names, round(step), iqm, *interval, curve.by_seed.shape[1]])
    header = ["task", "setting", "metric", "step", "iqm", "iqm_low", "iqm_high", "seeds"]
    return to_csv(header, rows)


def tex_table(tasks: Sequence[Task], overall: Sequence[Aggregate]) -> bytes:
    """Write the ranking, and then any aggregate scores, each as a `tabular` of booktabs."""
    groups = []
    for task in tasks:
        rows: list[tuple[list[str], list[str]]] = []
        for setting in (own for own in task.settings if own.scored):
            ends = ", ".join(map(number, setting.interval or ()))
            figures = [number(setting.iqm), ends and f"[{ends}]", number(setting.last_iqm)]
            names = ["" if rows else task.title, setting.short_label]
            rows.append((names, [*figures, str(len(setting.scored))]))
        groups += [rows] * bool(rows)
    text = _tabular(["Task", "Setting"], ["IQM", "95% interval", "Last", "Seeds"], groups)
    if overall:
        rows = [
            ([shortened(each.label)], [*map(with_interval, each.measures.values())])
            for each in overall
        ]
        text += "\n" + _tabular(["Normalised score"], list(MEASURES), [rows])
    return f"% This needs \\usepackage{{booktabs}}.\n{text}".encode(errors="replace")


def _tabular(names: list[str], figures: list[str], groups: Sequence[Any]) -> str:
    """Each group is a list of rows, and each row is its texts and then its numbers."""

    def line(texts: list[str], numbers: list[str]) -> str:
        cells = [text.translate(TEX_ESCAPES) for text in texts]
        cells += [cell.replace("-", "$-$") for cell in numbers]
        return "{}" + " & ".join(cells) + r" \\"  # The braces keep a leading [ or * as text.

    lines = [rf"\begin{{tabular}}{{{'l' * len(names)}{'r' * len(figures)}}}", r"\toprule"]
    lines.append(line(names + figures, []))
    for rows in groups:
        lines += [r"\midrule", *(line(*row) for row in rows)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
