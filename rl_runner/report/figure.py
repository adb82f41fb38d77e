"""A figure for a paper: a panel of learning curves for each task, and the aggregate scores."""

import io
import logging
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from rl_runner.report.aggregates import MEASURES, Aggregate
from rl_runner.report.charts import SCORES
from rl_runner.report.comparison import Task
from rl_runner.report.curves import curve_of
from rl_runner.report.labels import shortened

log = logging.getLogger(__name__)

# Okabe and Ito chose these to stay distinct under colour blindness. Dashes serve a grey print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
DASHES = ("-", "--", "-.", ":")
ONE_COLUMN, TWO_COLUMNS, NARROWEST_PANEL, PANEL_HEIGHT = 3.3, 6.9, 2.1, 1.9  # These are inches.
LINE_HEIGHT, LETTERS_PER_INCH, PROFILE_POINTS = 0.17, 15, 101
STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "lines.linewidth": 1.3,
    "pdf.fonttype": 42,  # Publishers refuse Matplotlib's usual Type 3 fonts.
    "savefig.dpi": 300,
    "text.parse_math": False,  # A dollar sign in a label stays one.
}
Styles = dict[str, dict[str, Any]]  # By label, these are the arguments that draw its line.


def figure_file(
    tasks: Sequence[Task],
    columns: Sequence[str],
    overall: Sequence[Aggregate],
    kind: str,
    width: float | None,
) -> bytes:
    """`kind` is "pdf", "svg" or "png", and `width` is in inches."""
    output = io.BytesIO()
    with matplotlib.rc_context(STYLE):
        draw(tasks, columns, overall, width).savefig(output, format=kind)
    return output.getvalue()


def draw(
    tasks: Sequence[Task], columns: Sequence[str], overall: Sequence[Aggregate], width: float | None
) -> Figure:
    panels, styles = [(task, column) for column in columns for task in tasks], _styles(tasks)
    overall = [each for each in overall if each.label in styles]
    width = width or (ONE_COLUMN if len(panels) == 1 else TWO_COLUMNS)
    rows = math.ceil(len(panels) / max(1, int(width / NARROWEST_PANEL)))
    across = math.ceil(len(panels) / rows)
    names = [
        textwrap.fill(shortened(name), int(LETTERS_PER_INCH * (width - 0.5))) for name in styles
    ]
    longest = max(len(line) for name in ["", *names] for line in name.split("\n"))
    legend_across = max(1, int(width / (0.6 + longest / LETTERS_PER_INCH)))
    legend_lines = math.ceil(sum(1 + name.count("\n") for name in names) / legend_across)
    heights = [rows * PANEL_HEIGHT, *[PANEL_HEIGHT] * bool(overall)]

    figure = Figure((width, sum(heights) + LINE_HEIGHT * legend_lines), layout="constrained")
    parts: Any = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    for number, (task, column) in enumerate(panels, start=1):
        axes = parts[0].add_subplot(rows, across, number)
        axes.set_title(textwrap.fill(task.title, int(LETTERS_PER_INCH * (width / across - 0.6))))
        _draw_curves(axes, task, column, styles)
    if overall:
        _draw_aggregates(parts[1], overall, styles)
    lines = [Line2D([], [], **style) for style in styles.values()]
    figure.legend(lines, names, loc="outside lower center", ncols=legend_across, frameon=False)
    return figure


def _styles(tasks: Sequence[Task]) -> Styles:
    settings = [own for task in tasks for own in task.settings if not own.is_pruned]
    best_first = sorted(settings, key=lambda setting: setting.rank or math.inf)
    labels = list(dict.fromkeys(setting.label for setting in best_first))
    if len(labels) > len(COLOURS):
        log.warning("The figure shows the best %d of %d settings.", len(COLOURS), len(labels))
    # In order of name, a setting keeps its colour in all the figures of a paper.
    return {
        label: {"color": COLOURS[place], "linestyle": DASHES[place % len(DASHES)]}
        for place, label in enumerate(sorted(labels[: len(COLOURS)]))
    }


def _draw_curves(axes: Any, task: Task, column: str, styles: Styles) -> None:
    for setting in task.settings:
        if (style := styles.get(setting.label)) and (curve := curve_of(setting, column)):
            axes.plot(curve.x, curve.iqm, marker="o" if len(curve.x) == 1 else "", **style)
            if (interval := curve.interval) is not None:
                axes.fill_between(curve.x, *interval, color=style["color"], alpha=0.18, linewidth=0)
    axes.set(xlabel="Steps", ylabel=SCORES[column].capitalize() if column in SCORES else column)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _draw_aggregates(part: Any, overall: Sequence[Aggregate], styles: Styles) -> None:
    """Draw each measure's interval, and beside those the performance profiles."""
    panels = part.subplot_mosaic(
        [[*list(MEASURES)[:2], "profile"], [*list(MEASURES)[2:], "profile"]], width_ratios=[1, 1, 2]
    )
    scores = np.concatenate([own for each in overall for own in each.scores])
    thresholds = np.linspace(min(0, scores.min()), max(1, scores.max()), PROFILE_POINTS)
    for place, each in enumerate(overall):
        style = styles[each.label]
        for name, (value, low, high) in each.measures.items():
            panels[name].barh(-place, high - low, 0.7, low, color=style["color"], alpha=0.45)
            panels[name].vlines(value, -place - 0.35, -place + 0.35, color=style["color"])
        share, *interval = np.transpose([each.share_above(value) for value in thresholds])
        panels["profile"].plot(thresholds, share, **style)
        panels["profile"].fill_between(
            thresholds, *interval, color=style["color"], alpha=0.18, linewidth=0
        )
    for name in MEASURES:
        panels[name].set(title=name, yticks=[])
        panels[name].use_sticky_edges = False
        panels[name].spines.left.set_visible(False)
        panels[name].xaxis.set_major_locator(MaxNLocator(3))
    panels["profile"].set(
        title="Performance profile", xlabel="Normalised score τ", ylabel="Share of runs above τ"
    )
