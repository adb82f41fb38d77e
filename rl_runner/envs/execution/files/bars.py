"""From the files' cells to checked bars, in order of instrument and time."""

from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import polars as pl

from rl_runner.envs.execution.files import sources
from rl_runner.envs.execution.files.columns import PRICES, Layout, NoBarsError
from rl_runner.envs.execution.files.instruments import instrument_name
from rl_runner.envs.execution.files.prices import NUMBERS, read_prices
from rl_runner.envs.execution.files.stamps import read_stamps, split_stamps
from rl_runner.envs.execution.files.zones import autumn_zone, check_zone, choose_zone, local_minutes
from rl_runner.envs.execution.sessions import Bars
from rl_runner.envs.execution.settings import FileSettings
from rl_runner.envs.tables.numbers import choose_decimal
from rl_runner.envs.tables.text import reading
from rl_runner.errors import UserError

FEATURES = (*PRICES, "average", "volume")
LEAST_TO_JUDGE_INTERVAL = 10  # Fewer bars than this say nothing of their interval.
MOST_LISTED = 10  # A message lists at most this many names.


class File(NamedTuple):
    path: Path
    layout: Layout
    rows: int
    volume: str  # This says which column gave the volume.


def read_bars(paths: list[Path], settings: FileSettings) -> Bars:
    for key, zone in {"env.zone": settings.zone, "env.source_zone": settings.source_zone}.items():
        if zone is not None:
            check_zone(zone, key)
    table, files, passed_over = _read_files(paths, settings)
    zone, warnings = choose_zone(table, settings)
    in_utc = (table["offset"] == 0).all(ignore_nulls=False)
    symbols = table["symbol"].unique().cast(pl.String).sort()
    table = table.with_columns(
        pl.col("symbol").cast(pl.String).cast(pl.Enum(symbols)).to_physical().cast(pl.Int32),
        minute=local_minutes(zone),
        utc=(pl.col("minute") - pl.col("offset")).cast(pl.Int32, strict=False),
    ).sort("symbol", "minute", "utc", maintain_order=True)
    distinct = _without_repeats(table, files)

    named_by = {f.layout.name("symbol") if "symbol" in f.layout.places else "path" for f in files}
    note = (
        f"Loaded {len(distinct):,} bars from {settings.data}, of {len(symbols):,} "
        f"instrument{'s' * (len(symbols) > 1)} named by {' and '.join(sorted(named_by))}: "
        f"{_listed(symbols.to_list())}. The volume is "
        f"{' and '.join(sorted({file.volume for file in files}))}. Skipped "
        f"{sum(file.rows for file in files) - len(table):,} rows with no time or no usable price, "
        f"and {len(table) - len(distinct):,} that repeat a minute."
    )
    if passed_over:
        note += f" Found no bars in {_listed(passed_over)}."
    if named_by == {"path"} and _follow_one_another(distinct):
        note += (
            " No two of those instruments overlap in time. Add env.one_instrument=true if they "
            "are parts of one."
        )
    return Bars(
        symbols=np.array(symbols.to_list()),
        symbol=distinct["symbol"].to_numpy(),
        minute=distinct["minute"].to_numpy(),
        values=distinct.select(FEATURES).to_numpy(),
        clock=zone or ("UTC" if in_utc else settings.source_zone),
        notes=[note, *warnings],
    )


def _read_files(
    paths: list[Path], settings: FileSettings
) -> tuple[pl.DataFrame, list[File], list[str]]:
    """Give all the bars, the files that their `file` column counts, and the names of the rest."""
    tables: list[pl.DataFrame] = []
    files, passed_over, rows = [], {}, 0
    for path, stream in sources.open_files(paths):
        try:
            with reading(path):
                table, file = _read_file(path, stream, settings)
        except NoBarsError as error:  # It may be a note beside the data, or a holiday's file.
            passed_over[path.name] = error
            continue
        tables.append(table.with_columns(file=pl.lit(len(tables), pl.UInt32)))
        files.append(file)
        sources.check_size(Path(str(settings.data)), rows := rows + file.rows, "rows")
    if not tables:
        raise next(iter(passed_over.values()), UserError(f"{settings.data} holds no file of bars."))
    return pl.concat(tables), files, list(passed_over)


def _read_file(path: Path, stream: IO[bytes], settings: FileSettings) -> tuple[pl.DataFrame, File]:
    parts, rows, decimal = [], 0, settings.decimal
    for cells, layout in sources.read_parts(path, stream, settings):
        rows += len(cells)
        # This drops blank rows, totals, repeated headers and footers.
        stamp = pl.col("time" if "time" in cells else "date").cast(pl.String)
        cells = cells.filter(stamp.str.contains(r"\d")).drop_nulls(PRICES)
        if cells.is_empty():
            continue
        if texts := [role for role in NUMBERS if cells.schema.get(role) == pl.String]:
            decimal = decimal or choose_decimal(path, cells.select(texts), layout.separator)
        prices = read_prices(path, cells, layout, decimal or "point", settings)
        symbol = pl.col("symbol") if "symbol" in cells else pl.lit(None)
        part = cells.select("row", symbol=symbol.cast(pl.String).cast(pl.Categorical))
        parts.append(part.hstack(split_stamps(path, cells)).hstack(prices).drop_nulls(PRICES))
    if not sum(map(len, parts)):
        raise NoBarsError(f"{path} holds no bars. Check that file, and env.columns.")

    table = read_stamps(path, pl.concat(parts), layout, settings)
    _check_interval(path, table["minute"])
    name = _instrument(path, table["minute"], settings)
    role = "volume" if table["volume"].sum() else "ticks"
    volume = f"that of {layout.name(role)}" if table[role].sum() else "absent"
    symbol = pl.col("symbol").cast(pl.String).fill_null(name).cast(pl.Categorical)
    table = table.with_columns(symbol, volume=pl.col(role)).drop("ticks")
    return table, File(path, layout, rows, volume)


def _instrument(path: Path, minute: pl.Series, settings: FileSettings) -> str:
    root = Path(str(settings.data))
    if settings.one_instrument:
        return sources.without_suffixes(root.name)
    ends = np.array([minute.min(), minute.max()], "datetime64[m]")
    return instrument_name(path, root, years=[end.year for end in ends.tolist()])


def _check_interval(path: Path, minute: pl.Series) -> None:
    gaps = np.diff(minute.unique().sort().to_numpy())
    if len(gaps) >= LEAST_TO_JUDGE_INTERVAL and gaps.min() > 1:
        raise UserError(
            f"The bars of {path} are {np.median(gaps):.0f} minutes apart. Give env.data "
            "one-minute bars."
        )


def _without_repeats(table: pl.DataFrame, files: list[File]) -> pl.DataFrame:
    """Keep one bar for each minute. Of the hour that comes twice in autumn, that is the first."""

    def as_above(*names: str) -> pl.Series:
        same = pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).shift()) for name in names)
        return table.select(same).to_series()

    repeats = as_above("symbol", "minute")
    an_hour_later = table["utc"].diff().eq_missing(60)
    if len(conflicts := (repeats & ~an_hour_later & ~as_above(*FEATURES)).arg_true()):
        raise UserError(_explain_conflict(table.slice(conflicts[0] - 1, 2), files))
    return table.filter(~repeats) if repeats.any() else table


def _explain_conflict(pair: pl.DataFrame, files: list[File]) -> str:
    this, that = (files[number] for number in pair["file"])
    message = (
        f"{this.path}, row {pair['row'][0]} and {that.path}, row {pair['row'][1]} are different "
        "bars for one minute. Remove one of them."
    )
    if this is not that:
        return f"{message} If the files hold two instruments, put each in a folder of its name."
    if pair["offset"].has_nulls() and (zone := autumn_zone(pair["minute"][0])):
        return f"{message} Or add env.source_zone={zone} if the clocks went back then."
    if "symbol" not in this.layout.places and this.layout.unused:
        return f"{message} If a column names the instrument, add {this.layout.choices('symbol')}."
    return message


def _follow_one_another(table: pl.DataFrame) -> bool:
    """Say whether there are several instruments, and each ends before the next begins."""
    minute = pl.col("minute")
    spans = table.group_by("symbol").agg(first=minute.min(), last=minute.max()).sort("first")
    return len(spans) > 1 and (spans["first"][1:] > spans["last"][:-1]).all()


def _listed(names: Sequence[str]) -> str:
    rest = len(names) - MOST_LISTED
    return ", ".join(names[:MOST_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")
