"""A task's learning curves, as SVG. Settings appear only by rank, so no user's text is drawn."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rl_runner.report.comparison import Setting
from rl_runner.report.statistics import interquartile_mean

COLOURS = [to_hex(colormaps["tab10"](i)) for i in range(10)]  # Each setting drawn takes one.
COLUMNS = {"eval/score": "evaluation score", "rollout/return_mean": "training return"}
AXES = ("steps", "seconds of training")
POINTS = 100


def learning_curves(settings: Sequence[Setting]) -> str:
    """A line is the interquartile mean over seeds, and its band runs from the worst to the best."""
    figure = Figure(figsize=(11, 6.4))
    plots = figure.subplots(len(COLUMNS), len(AXES), sharex="col", sharey="row")
    figure.subplots_adjust(0.07, 0.08, 0.99, 0.98, wspace=0.04, hspace=0.06)
    for setting, colour in zip(settings, COLOURS, strict=False):
        logs = [run.curves(list(COLUMNS)) for run in setting.scored or setting.runs]
        label = f"#{setting.rank}" if setting.rank else "no score"
        style = {"color": colour, "linestyle": "-" if setting.scored else ":", "label": label}
        for row, column in zip(plots, COLUMNS, strict=True):
            curves = [log[column] for log in logs if column in log]
            for axis, plot in enumerate(row if curves else ()):
                x, by_seed = on_one_grid([curve[:, [axis, 2]] for curve in curves])
                plot.plot(x, interquartile_mean(by_seed), marker="o" * (len(x) == 1), **style)
                plot.fill_between(x, by_seed.min(1), by_seed.max(1), color=colour, alpha=0.15, lw=0)
    for row, label in zip(plots, COLUMNS.values(), strict=True):
        row[0].set_ylabel(label)
    for plot, label in zip(plots[-1], AXES, strict=True):
        plot.set_xlabel(label)
    plots[-1, 0].xaxis.set_major_formatter(EngFormatter(sep=""))
    for plot in plots.flat:
        plot.grid(alpha=0.3)
    if drawn := [plot for plot in plots[:, 0] if plot.lines]:
        drawn[0].legend(loc="lower right", ncols=2)

    svg = io.StringIO()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(
            svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def on_one_grid(curves: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Map rows of (x, y) to x[P] and y[P, seeds]. A seed that has ended holds its last value."""
    start, end = max(curve[0, 0] for curve in curves), max(curve[-1, 0] for curve in curves)
    grid = np.unique(np.linspace(start, end, POINTS))
    by_seed = []
    for curve in curves:
        if len(curve) > 2 * POINTS:  # Sampling a dense curve would show its noise.
            curve = np.array([part.mean(0) for part in np.array_split(curve, POINTS)])
        by_seed.append(np.interp(grid, *curve.T))
    return grid, np.stack(by_seed, axis=1)
