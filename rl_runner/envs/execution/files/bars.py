"""From the files' cells to checked bars, in order of instrument and time."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from rl_runner.envs.execution.files.columns import PRICES, Layout
from rl_runner.envs.execution.files.numbers import choose_decimal, to_numbers
from rl_runner.envs.execution.files.sources import MOST_ROWS, check_size, read_parts, symbol_in_name
from rl_runner.envs.execution.files.stamps import split_stamps, wall_minutes
from rl_runner.envs.execution.settings import FileSettings
from rl_runner.errors import UserError

NUMBERS = (*PRICES, "volume", "ticks", "average", "amount")
FEATURES = (*PRICES, "average", "volume")
LEAST_TO_JUDGE_INTERVAL = 10  # bars


class Bars(NamedTuple):
    symbols: np.ndarray  # the names, sorted
    symbol: np.ndarray  # [B] an index into those
    minute: np.ndarray  # [B] since 1970, on the session's clock
    values: np.ndarray  # [B, 6] as in FEATURES
    in_utc: bool
    notes: list[str]


def read_bars(paths: list[Path], settings: FileSettings) -> Bars:
    tables, rows, volume_columns = [], 0, set()
    for number, path in enumerate(paths):
        table, rows_read, volume_column = _read_file(path, settings)
        tables.append(table.with_columns(file=pl.lit(number, pl.UInt32)))
        volume_columns.add(volume_column)
        check_size(Path(str(settings.data)), rows := rows + rows_read, MOST_ROWS, "rows")
    table = pl.concat(tables)
    del tables
    symbols = table["symbol"].unique().cast(pl.String).sort()
    index = pl.col("symbol").cast(pl.String).cast(pl.Enum(symbols)).to_physical().cast(pl.Int32)
    table = table.with_columns(index).sort("symbol", "minute", maintain_order=True)
    distinct = _without_duplicates(table, paths)
    note = (
        f"Loaded {len(distinct):,} bars of {len(symbols):,} instruments from {settings.data}, with "
        f"the volume of {' and '.join(sorted(volume_columns))}. Skipped {rows - len(table):,} rows "
        f"with no time or no price, and {len(table) - len(distinct):,} repeated ones."
    )
    return Bars(
        np.array(symbols.to_list()),
        distinct["symbol"].to_numpy(),
        distinct["minute"].to_numpy(),
        distinct.select(FEATURES).to_numpy(),
        settings.zone is None and bool((table["offset"] == 0).all(ignore_nulls=False)),
        [note],
    )


def _read_file(path: Path, settings: FileSettings) -> tuple[pl.DataFrame, int, str]:
    """Returns its bars, the count of its rows, and the name of its volume's column."""
    parts, rows, decimal = [], 0, settings.decimal
    for cells, layout in read_parts(path, settings):
        rows += len(cells)
        stamp = pl.col("time" if "time" in cells else "date").cast(pl.String)
        cells = cells.filter(stamp.str.contains(r"\d"))  # not a blank, a total or a header
        if cells.is_empty():
            continue
        if texts := [role for role in NUMBERS if cells.schema.get(role) == pl.String]:
            decimal = decimal or choose_decimal(path, cells.select(texts), layout.separator)
        numbers = _numbers(path, cells, layout, decimal or "point")
        symbol = pl.col("symbol") if "symbol" in cells else pl.lit(None)
        symbol = symbol.cast(pl.String).fill_null(symbol_in_name(path)).cast(pl.Categorical)
        part = cells.select("row", symbol=symbol).hstack(split_stamps(path, cells)).hstack(numbers)
        parts.append(part.drop_nulls(PRICES))
    if not sum(map(len, parts)):
        raise UserError(f"{path} holds no bars. Remove it, or check env.columns.")

    table = pl.concat(parts)
    volume = "ticks" if "ticks" in layout.places and not table["volume"].sum() else "volume"
    minute = wall_minutes(path, table, settings.date_order, settings.zone)
    _check_interval(path, minute)
    table = table.with_columns(minute=minute, volume=pl.col(volume)).drop("date", "ticks")
    return table, rows, layout.name(volume) + ("" if table["volume"].sum() else " (it has none)")


def _numbers(path: Path, cells: pl.DataFrame, layout: Layout, decimal: str) -> pl.DataFrame:
    def refuse(wrong: pl.Series, role: str, fault: str) -> None:
        if wrong.any():
            row, cell = cells.filter(wrong).select("row", role).row(0)
            raise UserError(f"{path}, row {row}, {layout.name(role)}: {cell!r} {fault}.")

    columns = {role: pl.repeat(None, len(cells), dtype=pl.Float64, eager=True) for role in NUMBERS}
    for role in (role for role in NUMBERS if role in cells):
        columns[role], unreadable = to_numbers(cells[role], decimal)
        if role not in ("average", "amount"):  # those two are used only where they make sense
            refuse(unreadable, role, "is no number. Mend it, or check env.decimal and env.columns")
            too_low = columns[role] <= 0 if role in PRICES else columns[role] < 0
            refuse(too_low | (columns[role] > 1e30), role, "is impossible. Mend or remove that row")
    refuse(
        columns["high"] < columns["low"], "high", "is below the low. Mend it, or check env.columns"
    )

    first, high, low, last, volume = (pl.col(role) for role in (*PRICES, "volume"))
    stated = pl.coalesce("average", pl.col("amount") / volume)
    estimate = (first + 2 * high + 2 * low + last) / 6
    average = pl.when(stated.is_between(low, high)).then(stated).otherwise(estimate)
    table = pl.DataFrame(columns).select(
        *PRICES, pl.col("volume", "ticks").fill_null(0), average=average
    )
    return table.cast(pl.Float32)


def _check_interval(path: Path, minute: pl.Series) -> None:
    gaps = np.diff(minute.unique().sort().to_numpy())
    if len(gaps) >= LEAST_TO_JUDGE_INTERVAL and gaps.min() > 1:
        raise UserError(
            f"The bars of {path} are {np.median(gaps):.0f} minutes apart. Give env.data "
            "one-minute bars."
        )


def _without_duplicates(table: pl.DataFrame, paths: list[Path]) -> pl.DataFrame:
    def as_above(*names: str) -> pl.Series:
        same = pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).shift()) for name in names)
        return table.select(same).to_series()

    repeats = as_above("symbol", "minute")
    if len(conflicts := (repeats & ~as_above(*FEATURES)).arg_true()):
        places = table.slice(conflicts[0] - 1, 2).select("file", "row").iter_rows()
        these = " and ".join(f"{paths[file]}, row {row}" for file, row in places)
        raise UserError(
            f"{these} are different bars for one minute. Remove one, or if they are of two "
            "instruments, add +env.columns.symbol=NAME."
        )
    return table.filter(~repeats) if repeats.any() else table
