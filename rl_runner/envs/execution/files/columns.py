"""Finding a file's separator, its header, and the column that plays each role."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from rl_runner.envs.execution.settings import FileSettings
from rl_runner.errors import UserError

PRICES = ("open", "high", "low", "close")
# For each role, the names that it goes by, likeliest first.
NAMES = {
    "time": "datetime timestamp tradetime opentime windowstart time ts t gmttime localtime",
    "date": "date tradedate day",
    "symbol": "symbol ticker tscode code instrument",
    **{price: f"{price} {price}price {price[0]}" for price in PRICES},
    "volume": "volume vol v count",
    "ticks": "tickvol tickvolume",  # stands in where the volume is absent or all zero
    "average": "vwap averageprice avgprice average",
    "amount": "amount quotevolume quoteassetvolume turnover",
}
WITHOUT_HEADER = ("time", *PRICES, "volume", None, "amount")
SEPARATORS = "\t;,|"


class Layout(NamedTuple):
    places: dict[str, int]  # by role, from 0
    names: list[str]
    separator: str = ""
    skipped: int = 0  # lines above the first bar

    def name(self, role: str) -> str:
        place = self.places[role]
        return f"column {self.names[place].strip() if self.names else place + 1}"


def find_layout(path: Path, lines: list[str], settings: FileSettings) -> Layout:
    """Go down the first lines to a header, or else to a bar. What lies above is a title."""
    wanted = {_plain(str(name)) for name in settings.columns.values()} - {""}
    wanted = {name for name in wanted if not name.isdigit()} | set(" ".join(NAMES.values()).split())
    other_names: list[str] = []
    for number, line in enumerate(lines):
        separator = max(SEPARATORS, key=lambda sign: min(len(_cells(line, sign)), 5))
        cells = _cells(line, separator)
        if len(wanted.intersection(map(_plain, cells))) >= 3:
            # A header can span rows, with the time's name in a lower one.
            for below in lines[number + 1 : number + 3]:
                for place, cell in enumerate(_cells(below, separator)[: len(cells)]):
                    if _plain(cell) in f"{NAMES['time']} date".split():
                        cells[place] = cell
            return Layout(match_columns(path, cells, settings), cells, separator, number + 1)
        if sum(bool(re.fullmatch(r"\s*\d[\d.,eE+ -]*", cell)) for cell in cells) >= 4:
            if other_names:
                return Layout(
                    match_columns(path, other_names, settings), other_names, separator, number
                )
            return Layout(_by_position(path, cells, settings), [], separator, number)
        other_names = cells if sum(map(bool, cells)) >= 5 else other_names
    raise UserError(
        f"{path} has no table of bars in its first {len(lines)} lines. It needs the columns time, "
        "open, high, low, close and volume, parted by commas, semicolons or tabs."
    )


def match_columns(path: Path, names: list[str], settings: FileSettings) -> dict[str, int]:
    plain, places = list(map(_plain, names)), _chosen(path, names, len(names), settings)
    for role, usual in NAMES.items():
        free = [name for place, name in enumerate(plain) if place not in places.values()]
        found = next((name for name in usual.split() if name in free), None)
        if found and role not in places:
            if plain.count(found) > 1:
                raise UserError(
                    f"{path} has several columns named {names[plain.index(found)].strip()}. Keep "
                    f"one instrument to a row, or choose by number: +env.columns.{role}=NUMBER."
                )
            places[role] = plain.index(found)
    stand_ins = {"time": "date", "volume": "ticks"}
    for role in ("time", *PRICES, "volume"):
        if role not in places and stand_ins.get(role) not in places:
            raise UserError(
                f"{path} has no {role} column, only {', '.join(map(str.strip, names))}. If one of "
                f"those is it, add +env.columns.{role}=NAME."
            )
    return places


def _by_position(path: Path, cells: list[str], settings: FileSettings) -> dict[str, int]:
    dated = ("date",) if re.fullmatch(r"\s*\d\d?:\d\d(:\d\d)?\s*", cells[1]) else ()
    roles = enumerate((*dated, *WITHOUT_HEADER)[: len(cells)])
    places = {role: place for place, role in roles if role} | _chosen(
        path, [], len(cells), settings
    )
    if "volume" not in places:
        raise UserError(
            f"{path} has no header, and too few columns for time, open, high, low, close and "
            "volume. Add the missing one, or number them: +env.columns.volume=NUMBER."
        )
    return places


def _chosen(path: Path, names: list[str], count: int, settings: FileSettings) -> dict[str, int]:
    places, plain = {}, list(map(_plain, names))
    for role, column in settings.columns.items():
        if role not in NAMES:
            raise UserError(f"env.columns.{role} is no role. They are {', '.join(NAMES)}.")
        if isinstance(column, int) and 1 <= column <= count:
            places[role] = column - 1
        elif _plain(str(column)) in plain:
            places[role] = plain.index(_plain(str(column)))
        else:
            there = ", ".join(map(str.strip, names)) or f"numbered 1 to {count}"
            raise UserError(
                f"env.columns.{role}={column} is not in {path}. Its columns are {there}."
            )
    return places


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.rstrip("\n")], delimiter=separator), [])


def _plain(name: str) -> str:
    """Without case, spaces, signs, or a unit in brackets."""
    return re.sub(r"\(.*\)|[\W_]", "", name.lower())
