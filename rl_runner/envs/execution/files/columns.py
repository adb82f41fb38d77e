"""Finding a file's separator, its header, and the column that plays each role."""

import re
from pathlib import Path
from typing import NamedTuple

from rl_runner.envs.execution.settings import FileSettings
from rl_runner.envs.tables.text import find_separator, plain_name, split_cells
from rl_runner.errors import UserError

PRICES = ("open", "high", "low", "close")
# Each role has these names, with the likeliest first.
NAMES = {
    "time": "datetime timestamp tradetime opentime windowstart time ts t gmttime localtime tsevent "
    "starttime timeutc datetimeutc unixtime unix epoch 时间",
    "date": "date tradedate day 日期",
    "symbol": "symbol ticker tscode code instrument sym tradingsymbol stockcode stock pair 代码 "
    "股票代码",
    "open": "open openprice o 开盘 开盘价",
    "high": "high highprice h 最高 最高价",
    "low": "low lowprice l 最低 最低价",
    "close": "close closeprice c last lastprice 收盘 收盘价",
    "volume": "volume vol v count totalvolume basevolume 成交量",
    "ticks": "tickvol tickvolume",  # This stands in where the volume is absent or all zero.
    "average": "vwap averageprice avgprice average vw wap",
    "amount": "amount quotevolume quoteassetvolume turnover money 成交额",
}
INDEX_NAMES = ("", "unnamed0", "index", "indexlevel0")  # pandas calls an unnamed index by these.
WITHOUT_HEADER = ("time", *PRICES, "volume", None, "amount")


class NoBarsError(UserError):
    """A file holds no bars, which is a fault only if no other file has any."""


class Layout(NamedTuple):
    places: dict[str, int]  # This gives each role's column, counted from 0.
    names: list[str]  # With no header, they are the columns' numbers.
    separator: str = ""
    skipped: int = 0  # This many lines lie above the first bar.

    @property
    def unused(self) -> list[int]:
        return [place for place in range(len(self.names)) if place not in self.places.values()]

    def name(self, role: str) -> str:
        return f"column {self.names[self.places[role]].strip() or self.places[role] + 1}"

    def key(self, role: str, place: int) -> str:
        """Write the override for that choice. It has a number, as a name may need quotes."""
        return f"+env.columns.{role}={place + 1}"

    def choices(self, role: str) -> str:
        keys = (f"{self.key(role, at)} for {self.names[at].strip()!r}" for at in self.unused)
        return " or ".join(keys)


def find_layout(path: Path, lines: list[str], settings: FileSettings) -> Layout:
    """Go down the first lines to a header, or else to a bar. What lies above is a title."""
    wanted = {plain_name(str(name)) for name in settings.columns.values()} - {""}
    wanted = {name for name in wanted if not name.isdigit()} | set(" ".join(NAMES.values()).split())
    other_names: list[str] = []
    for number, line in enumerate(lines):
        separator = find_separator(line, 5)
        cells = split_cells(line, separator)
        if len(wanted.intersection(map(plain_name, cells))) >= 3:
            # A header can span rows, with the time's name in a lower one.
            for below in lines[number + 1 : number + 3]:
                for place, cell in enumerate(split_cells(below, separator)[: len(cells)]):
                    if plain_name(cell) in f"{NAMES['time']} date".split():
                        cells[place] = cell
            layout = match_columns(path, cells, settings)
            return layout._replace(separator=separator, skipped=number + 1)
        if sum(bool(re.fullmatch(r"\s*\d[\d.,eE+ -]*", cell)) for cell in cells) >= 4:
            if other_names:
                layout = match_columns(path, other_names, settings)
            else:
                layout = _by_position(path, cells, settings)
            return layout._replace(separator=separator, skipped=number)
        other_names = cells if sum(map(bool, cells)) >= 5 else other_names
    raise NoBarsError(
        f"{path} has no table of bars in its first {len(lines)} lines. It needs the columns time, "
        "open, high, low and close, separated by commas, semicolons or tabs."
    )


def match_columns(path: Path, names: list[str], settings: FileSettings) -> Layout:
    plain, places = list(map(plain_name, names)), _chosen(path, names, settings)
    layout = Layout(places, names)
    for role, usual in NAMES.items():
        free = [plain[place] for place in layout.unused]
        found = next((name for name in usual.split() if name in free), None)
        if found and role not in settings.columns:
            places[role] = plain.index(found)
            if plain.count(found) > 1:
                raise UserError(
                    f"{path} has several columns named {names[places[role]].strip()}. Keep one "
                    f"instrument to a row, or add {layout.key(role, places[role])} for the first."
                )
    indexes = [place for place in layout.unused if plain[place] in INDEX_NAMES]
    if indexes and "time" not in places and "date" not in places:
        places["time"] = indexes[0]
    _check_complete(path, layout, settings)
    return layout


def _check_complete(path: Path, layout: Layout, settings: FileSettings) -> None:
    stand_ins, places = {"time": "date", "volume": "ticks"}, layout.places
    missing = [r for r in ("time", *PRICES, "volume") if not {r, stand_ins.get(r)} & set(places)]
    unused = [
        place for place in layout.unused if plain_name(layout.names[place]) not in INDEX_NAMES
    ]
    # Bars need no volume, but a column that we do not know might be it.
    if "volume" in missing and ("volume" in settings.columns or len(unused) < len(missing)):
        missing.remove("volume")
    if not missing:
        return
    if len(unused) < len(missing):
        advice = "A bar needs a time, an open, a high, a low and a close"
    elif len(missing) == 1:
        none = ", or +env.columns.volume=null if there is none" * (missing == ["volume"])
        advice = f"Add {layout.choices(missing[0])}{none}"
    else:
        advice = (
            f"Add {' '.join(map(layout.key, missing, unused))} if they are in that order, or "
            "change the numbers to suit"
        )
    raise UserError(
        f"{path} has no {' or '.join(missing)} column, only "
        f"{', '.join(map(str.strip, layout.names))}. {advice}."
    )


def _by_position(path: Path, cells: list[str], settings: FileSettings) -> Layout:
    """With no header, a symbol may come first, and the date may have a column of its own."""
    named = ("symbol",) if re.fullmatch(r"\s*[A-Za-z][^\s:]*\s*", cells[0]) else ()
    first, second = (cell.strip() for cell in cells[len(named) :][:2])
    compact = re.fullmatch(r"\d{8}|\d+([-/.])\d+\1\d+", first) and second.isdigit()
    dated = ("date",) if compact or re.match(r"\d\d?:\d\d", second) else ()
    names = [str(number + 1) for number in range(len(cells))]
    chosen = _chosen(path, names, settings)
    usual = enumerate((*named, *dated, *WITHOUT_HEADER)[: len(cells)])
    places = {role: place for place, role in usual if role and role not in settings.columns}
    layout = Layout(places | chosen, names)
    _check_complete(path, layout, settings)
    return layout


def _chosen(path: Path, names: list[str], settings: FileSettings) -> dict[str, int]:
    """Return the places that env.columns gives. A null there says that no column has the role."""
    places, plain = {}, list(map(plain_name, names))
    for role, column in settings.columns.items():
        if role not in NAMES:
            raise UserError(f"env.columns.{role} is no role. They are {', '.join(NAMES)}.")
        if isinstance(column, int) and 1 <= column <= len(names):
            places[role] = column - 1
        elif column is not None:
            if plain_name(str(column)) not in plain:
                raise UserError(
                    f"env.columns.{role}: {column!r} is not in {path}. Its columns are "
                    f"{', '.join(map(str.strip, names))}."
                )
            places[role] = plain.index(plain_name(str(column)))
    return places
