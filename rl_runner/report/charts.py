"""A task's charts, as figures that Plotly draws in the page."""

import html
import json
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from plotly.colors import hex_to_rgb, qualitative

from rl_runner.report.comparison import Setting, Task
from rl_runner.report.curves import SECONDS, STEPS, Curve, curve_of

Figure = dict[str, Any]  # It holds the "data" and the "layout" that Plotly.newPlot takes.

COLOURS = qualitative.D3  # Each setting drawn takes one.
SCORES = {"eval/score": "evaluation score", "rollout/return_mean": "training return"}
DIAGNOSTIC_ENDINGS = ("loss", "entropy", "_kl", "explained_variance")
AXES = ("steps", "seconds of training")
FEWEST_SEARCHED = 5


def columns_to_draw(settings: Sequence[Setting], chosen: Sequence[str]) -> list[str]:
    """Return the chosen columns, and then the losses, entropies and KLs that were logged."""
    logged = dict.fromkeys(name for s in settings for run in s.shown for name in run.logged)
    usual = [name for name in logged if name.startswith("train/") and _is_diagnostic(name)]
    return list(dict.fromkeys([*(name for name in chosen if name in logged), *usual]))


def curves(settings: Sequence[Setting], chosen: Sequence[str]) -> Figure:
    """The scores by steps and by seconds, and then the other columns by steps, two to a row.

    A line is the interquartile mean over seeds, and its band runs from the worst to the best.
    """
    panels = [(column, axis) for column in SCORES for axis in (STEPS, SECONDS)]
    panels += [(name, STEPS) for name in columns_to_draw(settings, chosen) if name not in SCORES]
    data: list[dict[str, Any]] = []
    for place, (setting, colour) in enumerate(zip(settings, COLOURS, strict=False)):
        own = {"name": _label(setting), "legendgroup": str(place), "showlegend": False}
        first = len(data)
        for number, (column, axis) in enumerate(panels, start=1):
            if curve := curve_of(setting, column, axis):
                where = {"xaxis": f"x{number}", "yaxis": f"y{number}"}
                traces = _line_and_band(curve, colour, bool(setting.scored))
                data += [trace | own | where for trace in traces]
        if len(data) > first:
            data[first]["showlegend"] = True
    titles = [(AXES[axis], SCORES.get(column, column)) for column, axis in panels]
    legend_rows = sum(_label(setting).count("<br>") + 1 for setting in settings)
    return {"data": data, "layout": _layout(titles, across=2, legend_height=19 * legend_rows + 20)}


def keys_against_score(task: Task) -> Figure | None:
    """For a search, draw a panel for each key, in which each setting is a point."""
    settings = [s for s in task.settings if s.scored or s.pruned_score is not None]
    keys = list(dict.fromkeys(key for setting in settings for key in setting.keys))
    if len(settings) < FEWEST_SEARCHED or not keys:
        return None
    data, titles = [], [(key.removesuffix(".kind"), "score") for key in keys]
    layout = _layout(titles, across=3, legend_height=60)
    for number, key in enumerate(keys, start=1):
        values, scale = _as_axis([setting.keys.get(key, "-") for setting in settings])
        layout[f"xaxis{number}"]["type"] = scale
        for name, symbol in (
            ("finished", "circle"),
            ("pruned, when it was dropped", "circle-open"),
        ):
            pairs = zip(settings, values, strict=True)
            own = [(s, value) for s, value in pairs if bool(s.scored) == (name == "finished")]
            data.append(
                {
                    "x": [value for _, value in own],
                    "y": [s.iqm if s.scored else s.pruned_score for s, _ in own],
                    "hovertext": [_label(setting) for setting, _ in own],
                    "mode": "markers",
                    "marker": {"symbol": symbol, "color": COLOURS[0], "size": 7},
                    "hoverinfo": "y+text",
                    "xaxis": f"x{number}",
                    "yaxis": f"y{number}",
                    "name": name,
                    "legendgroup": name,
                    "showlegend": number == 1,
                }
            )
    return {"data": data, "layout": layout}


def _is_diagnostic(column: str) -> bool:
    return column.endswith(DIAGNOSTIC_ENDINGS) or "_loss_" in column


def _line_and_band(curve: Curve, colour: str, is_scored: bool) -> list[Any]:
    x, by_seed = curve
    line = {
        "x": _rounded(x),
        "y": _rounded(curve.iqm),
        "mode": "lines" if len(x) > 1 else "markers",
        "line": {"color": colour, "dash": "solid" if is_scored else "dot"},
        "hovertemplate": "%{y:.4~g} at %{x:.4~s}<br>%{fullData.name}<extra></extra>",
    }
    band = {
        "x": _rounded(np.concatenate([x, x[::-1]])),
        "y": _rounded(np.concatenate([by_seed.min(1), by_seed.max(1)[::-1]])),
        "mode": "none",
        "fill": "toself",
        "fillcolor": "rgba({},{},{},0.15)".format(*hex_to_rgb(colour)),
        "hoverinfo": "skip",
    }
    return [line, band] if by_seed.shape[1] > 1 else [line]


def _layout(titles: list[tuple[str, str]], across: int, legend_height: int) -> dict[str, Any]:
    """Lay out a panel for each pair of axis titles, under one legend."""
    rows = math.ceil(len(titles) / across)
    layout: dict[str, Any] = {
        "grid": {"rows": rows, "columns": across, "pattern": "independent", "ygap": 0.3},
        "height": 270 * rows + legend_height + 50,
        "margin": {"t": legend_height, "r": 10, "b": 50, "l": 70},
        "legend": {"x": 0, "y": 1, "yref": "container", "yanchor": "top", "tracegroupgap": 0},
        "showlegend": True,
        "hovermode": "closest",
    }
    for number, pair in enumerate(titles, start=1):
        for letter, title in zip("xy", pair, strict=True):
            label = {"text": _as_text(title), "standoff": 5}
            layout[f"{letter}axis{number}"] = {"title": label, "zeroline": False}
    return layout


def _as_axis(spelt: list[str]) -> tuple[list[Any], str]:
    """Return the values to draw, and the kind of axis that suits them."""
    try:
        numbers = list(map(json.loads, spelt))
    except ValueError:
        numbers = []
    if not numbers or not all(type(number) in (int, float) for number in numbers):
        return list(map(_as_text, spelt)), "category"
    return numbers, "log" if 0 < 20 * min(numbers) < max(numbers) else "linear"


def _label(setting: Setting) -> str:
    rank = f"#{setting.rank}" if setting.rank else "no score:"
    return "<br>".join(map(_as_text, textwrap.wrap(f"{rank} {setting.short_label}", 130)))


def _as_text(text: str) -> str:
    """Plotly reads tags and links in a label."""
    return html.escape(text, quote=False)


def _rounded(values: np.ndarray) -> list[float | None]:
    return [float(f"{value:.6g}") if math.isfinite(value) else None for value in values]
