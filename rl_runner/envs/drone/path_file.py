"""Reading a path of t, x, y and z from a table, as a spreadsheet or a script saves it."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from rl_runner.envs.tables import text
from rl_runner.envs.tables.numbers import choose_decimal, to_numbers
from rl_runner.errors import UserError

# With these limits, the points fit in a run's config.
MOST_POINTS, MOST_SECONDS, MOST_METRES = 15_000, 600, 10_000
MOST_CHARACTERS = 2**24
TIME_UNITS = {"": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
TIME_UNITS |= dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0)
LENGTH_UNITS = {"": 1.0, "cm": 1e-2, "mm": 1e-3, "ft": 0.3048}
LENGTH_UNITS |= dict.fromkeys(("m", "metres", "meters"), 1.0)
NAMES = {
    "t": ("t", "time", "timestamp", "seconds"),
    **{axis: (axis, f"p{axis}", f"pos{axis}", f"{axis}pos", f"position{axis}") for axis in "xyz"},
}
UNITS = {"t": TIME_UNITS, "x": LENGTH_UNITS, "y": LENGTH_UNITS, "z": LENGTH_UNITS}


def read_path(path: Path, encoding: str, decimal: str | None) -> str:
    """Return the points as "t x y z;t x y z;...", in seconds from the first and in metres."""
    if path.suffix.lower() not in text.TEXT_SUFFIXES:
        raise UserError(f"env.trajectory={path} is not a text table. Save it as CSV.")
    with text.reading(path), path.open("rb") as raw, text.open_text(path, raw, encoding) as file:
        head = text.read_head(file)
        skipped, separator, columns = _find_header(path, head)
        body = "".join(head[skipped:]) + file.read(MOST_CHARACTERS)
        places = {role: place for role, (place, _) in columns.items()}
        width = len(text.split_cells(head[skipped - 1], separator))
        table = text.read_columns(path, body, separator, places, width, row=skipped + 1)
    table = table.filter(pl.any_horizontal(pl.col(*NAMES) != ""))
    if len(table) > MOST_POINTS or len(body) >= MOST_CHARACTERS:
        raise UserError(
            f"{path} has more than {MOST_POINTS:,} points. Keep fewer: a smooth curve is drawn "
            "through them, so 20 a second are plenty."
        )
    if len(table) < 2:
        raise UserError(f"{path} needs at least two points, and has {len(table)}.")
    decimal = decimal or choose_decimal(path, table.drop("row"), separator)
    points = np.column_stack([_numbers(path, table, role, decimal) for role in NAMES])
    points[:, 0] -= points[0, 0]
    points = (points * [columns[role][1] for role in NAMES]).round(6) + 0.0  # This turns -0 to 0.
    _check_points(path, table, points)
    return ";".join(" ".join(f"{value:.11g}" for value in point) for point in points)


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, dict[str, tuple[int, float]]]:
    """Return the lines above the first point, the separator, and each column's place and unit."""
    other_names: list[str] = []
    for number, line in enumerate(lines):
        separator = text.find_separator(line, len(NAMES))
        cells = [cell.strip() for cell in text.split_cells(line, separator)]
        filled = [place for place, cell in enumerate(cells) if cell]
        if len(columns := _match(path, cells)) == len(NAMES):
            return number + 1, separator, columns
        if sum(bool(re.fullmatch(r"[-+.]*\d[\d.,eE+-]*", cell)) for cell in cells) >= 3:
            break  # Without a header, four columns might as well be x, y, z and a heading.
        other_names = cells if len(filled) >= 3 else other_names
    found = f" Its header has {', '.join(filter(None, other_names))}." if other_names else ""
    raise UserError(
        f"{path} needs a header that names the columns t, x, y and z, in seconds and metres, "
        f"separated by commas, semicolons or tabs.{found}"
    )


def _match(path: Path, names: list[str]) -> dict[str, tuple[int, float]]:
    """A unit may follow a name, as in x_mm or `x (mm)`."""
    columns = {}
    for place, name in enumerate(names):
        parts = re.fullmatch(r"(.*?)(?:[(\[](.*)[)\]])?", name.lower().replace("µ", "u"), re.DOTALL)
        assert parts
        stem, stated = text.plain_name(parts[1]), (parts[2] or "").strip()
        for role, units in UNITS.items():
            unit = next((u for u in units for known in NAMES[role] if stem == known + u), None)
            if unit is None:
                continue
            if stated not in units:
                raise UserError(
                    f"In {path}, the column {name} has an unknown unit. Use one of "
                    f"{', '.join(filter(None, units))}."
                )
            if role in columns:
                raise UserError(f"{path} has several columns for {role}. Keep one.")
            columns[role] = place, units[stated or unit]
    return columns


def _numbers(path: Path, table: pl.DataFrame, role: str, decimal: str) -> np.ndarray:
    values, wrong = to_numbers(table[role], decimal)
    if len(bad := table.filter(wrong | values.is_null())):
        cell = repr(bad[role][0]) if bad[role][0] else "blank"
        raise UserError(f"In row {bad['row'][0]} of {path}, {role} is {cell}. Give it a number.")
    return values.to_numpy()


def _check_points(path: Path, table: pl.DataFrame, points: np.ndarray) -> None:
    if len(stalls := np.flatnonzero(np.diff(points[:, 0]) <= 0)):
        before, row = (table.row(int(stalls[0]) + i, named=True) for i in range(2))
        raise UserError(
            f"The times in {path} must rise, but row {row['row']} has {row['t']} after "
            f"{before['t']}. Sort the rows, and give each its own time."
        )
    if points[-1, 0] > MOST_SECONDS:
        raise UserError(
            f"{path} lasts {points[-1, 0]:g} s, and the limit is {MOST_SECONDS} s. If its times "
            "are in milliseconds, name the column `t (ms)`."
        )
    if np.abs(points[:, 1:]).max() > MOST_METRES:
        raise UserError(f"{path} goes over {MOST_METRES:,} m from the origin. Move its origin.")
