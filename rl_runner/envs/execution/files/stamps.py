"""Time stamps as people write them. Each distinct date and clock is read only once."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import polars as pl

from rl_runner.envs.execution.files.columns import Layout
from rl_runner.envs.execution.files.zones import check_zone, with_offsets
from rl_runner.envs.execution.settings import DAY, FileSettings
from rl_runner.errors import UserError

# These are matched once every run of signs in a date has become a space.
DATE_FORMATS = {
    "ymd": ("%y %m %d",),
    "dmy": ("%d %m %Y", "%d %m %y"),
    "mdy": ("%m %d %Y", "%m %d %y"),
}
PLAIN_FORMATS = (
    *("%Y %m %d", "%Y%m%d", "%Y %b %d"),
    *(f"{order} {year}" for order in ("%d %b", "%b %d", "%d %B", "%B %d") for year in ("%Y", "%y")),
)
CLOCK = re.compile(
    r"(?P<hour>\d\d?):(?P<minute>\d\d?)(:\d\d?([.,]\d+)?)?\s*((?P<half>[AP])(\.?M\.?|\b))?\s*"
    r"(?P<utc>Z|UTC|GMT)?\s*((?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?"
    r"\s*(\(.*\)|[A-Z]{1,3}T|MSK)?"  # An abbreviation such as CST names no one zone.
)
ZONE_NAME = re.compile(r"[\s\[]([A-Za-z]+/[-+\w/]+|Japan|Hongkong|Singapore|Israel)\]?$")
COMPACT = r"^((?:19|20)\d{6})[-T_ ]?(\d\d)(\d\d)(?:\d\d(?:\.?\d{3}|\.\d+)?)?(\D.*)?$"
SPREADSHEET_EPOCH = 25569  # This many days lie between 1899-12-30 and 1970-01-01.


class Clock(NamedTuple):
    minute: int  # It counts from midnight.
    offset: int | None  # It is in minutes ahead of UTC.
    zone: str | None


def split_stamps(path: Path, table: pl.DataFrame) -> pl.DataFrame:
    """Give each row its `date` and `clock` as text, or for a number, its `minute` and `offset`."""
    first, *others = (table[role].cast(pl.String) for role in ("date", "time") if role in table)
    if others and not _is_whole(others[0][0]):
        dates, clocks = first.str.replace(r"[T ]00:00.*", ""), others[0]
    else:
        whole = others[0] if others else first
        if re.match(COMPACT, whole[0]):
            whole = whole.str.replace(COMPACT, "$1 $2:$3$4")
        elif whole.head(1000).str.contains(r"^(\d{9,19}(\.\d*)?|\d{5}[.,]\d+)$").any():
            return _from_numbers(path, whole, table["row"])
        dates = whole.str.replace(r"[-T\s,_]+\d\d?:\d.*$", "")
        clocks = whole.str.slice(dates.str.len_chars()).str.strip_chars_start("-T ,_")
    return pl.select(
        date=dates.fill_null("").cast(pl.Categorical),
        clock=clocks.cast(pl.Categorical),
        minute=pl.lit(None, pl.Int64),
        offset=pl.lit(None, pl.Int16),
    )


def read_stamps(
    path: Path, table: pl.DataFrame, layout: Layout, settings: FileSettings
) -> pl.DataFrame:
    """Replace a whole file's `date` and `clock` with the `minute` since 1970 and its `offset`."""

    def look_up(column: str, values: dict[str, int | None]) -> pl.Expr:
        text = pl.col(column).cast(pl.String)
        return text.replace_strict(values, default=None, return_dtype=pl.Int64)

    clocks = _read_clocks(path, table, layout)
    if clocks:
        days = _read_dates(path, _first_rows(table, "date"), settings.date_order)
        minutes = look_up("clock", {text: clock.minute for text, clock in clocks.items()})
        offsets = look_up("clock", {text: clock.offset for text, clock in clocks.items()})
        table = table.with_columns(
            pl.col("minute").fill_null(DAY * look_up("date", {**days}) + minutes),
            pl.col("offset").fill_null(offsets.cast(pl.Int16)),
        )
    for zone in {clock.zone for clock in clocks.values() if clock.zone}:
        check_zone(zone, str(path))
        texts = [text for text, clock in clocks.items() if clock.zone == zone]
        table = with_offsets(zone, path, table, pl.col("clock").cast(pl.String).is_in(texts))
    if settings.source_zone:
        table = with_offsets(settings.source_zone, path, table, pl.lit(True))
    return table.drop("date", "clock")


def _is_whole(time: str) -> bool:
    """Say whether a cell of the time column holds the date too."""
    return _read_clock(time) is None and len(time) > 6


def _first_rows(table: pl.DataFrame, column: str) -> dict[str, int]:
    """Return the row where each distinct text of that column first comes."""
    firsts = table.select(column, "row").drop_nulls().unique(column, maintain_order=True)
    return dict(firsts.iter_rows())


def _from_numbers(path: Path, cells: pl.Series, rows: pl.Series) -> pl.DataFrame:
    """A number's size shows its unit: a spreadsheet's days, or seconds down to nanoseconds."""
    numbers = cells.str.replace(",", ".").cast(pl.Float64, strict=False)
    readable = (numbers.is_between(1e4, 1e5) | numbers.is_between(1e8, 1e19)).fill_null(False)
    if not readable.all():
        place = int((~readable).arg_true()[0])
        raise UserError(f"{path}, row {rows[place]}: {cells[place]!r} is no time. Mend that row.")
    number = pl.lit(numbers)
    seconds = number / 1000.0 ** ((number.log10() - 8) // 3)
    return pl.select(
        date=pl.lit(None, pl.Categorical),
        clock=pl.lit(None, pl.Categorical),
        minute=pl.when(number < 1e5)
        .then(((number - SPREADSHEET_EPOCH) * DAY).round())
        .otherwise((seconds + 1e-4) // 60)
        .cast(pl.Int64),
        offset=pl.when(number >= 1e5).then(0).cast(pl.Int16),
    )


def _read_clocks(path: Path, table: pl.DataFrame, layout: Layout) -> dict[str, Clock]:
    rows, clocks = _first_rows(table, "clock"), {}
    # A clock that is saved as a number loses its leading zeros, so the longest shows the form.
    digits = 6 if any(text.isdigit() and len(text) > 4 for text in rows) else 4
    for text, row in rows.items():
        padded = text.zfill(digits)
        if clock := _read_clock(f"{padded[:2]}:{padded[2:4]}" if text.isdigit() else text):
            clocks[text] = clock
        elif text or not any(re.match("0?0:01", other) for other in rows):
            written = f"{table.filter(pl.col('row') == row)['date'][0]} {text}".strip()
            advice = "Mend that row."
            if not text and layout.unused:
                advice = f"If another column has it, add {layout.choices('time')}."
            raise UserError(
                f"{path}, row {row}: {written!r} has no readable time of day, which a one-minute "
                f"bar needs. {advice}"
            )
        else:  # Some programs write midnight as the date alone.
            clocks[text] = Clock(0, None, None)
    return clocks


def _read_clock(text: str) -> Clock | None:
    if re.fullmatch(r"0[.,]\d+", text):  # A spreadsheet keeps a time as a fraction of the day.
        return Clock(round(DAY * float(text.replace(",", "."))), None, None)
    named = ZONE_NAME.search(text)
    if not (match := CLOCK.fullmatch(ZONE_NAME.sub("", text).upper())):
        return None
    hour, minute = int(match["hour"]), int(match["minute"])
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "P")
    offset = 0 if match["utc"] else None
    if match["sign"]:
        offset = int(match["sign"] + "1") * (60 * int(match["hours"]) + int(match["minutes"] or 0))
    if minute >= 60 or 60 * hour + minute > DAY:
        return None
    return Clock(60 * hour + minute, offset, named[1] if named else None)


def _read_dates(path: Path, rows: dict[str, int], order: str | None) -> dict[str, int]:
    """Give each text's days since 1970. One order of day and month must serve the whole file."""
    readings = {
        name: {text: _read_date(text, (*PLAIN_FORMATS, *formats)) for text in rows}
        for name, formats in DATE_FORMATS.items()
        if order in (None, name)
    }
    whole = {name: days for name, days in readings.items() if None not in days.values()}
    if not whole:
        best = min(readings.values(), key=lambda days: list(days.values()).count(None))
        text = next(text for text in rows if best[text] is None)
        raise UserError(
            f"{path}, row {rows[text]}: {text!r} is no date in the order of the others. Mend that "
            "row, or check env.date_order."
        )
    first, *others = whole.values()
    for text in rows:
        if any(days[text] != first[text] for days in others):
            keys = " or ".join(f"env.date_order={name}" for name in whole)
            raise UserError(
                f"{path}, row {rows[text]}: {text!r} could be several dates. Add {keys} to give "
                "the order of day, month and year."
            )
    return {text: (day - date(1970, 1, 1)).days for text, day in first.items() if day}


def _read_date(text: str, formats: tuple[str, ...]) -> date | None:
    if re.fullmatch(r"\d{5}", text):
        return date(1970, 1, 1) + timedelta(int(text) - SPREADSHEET_EPOCH)
    text = re.sub(r"^(\d\d)(\d\d)(\d\d)$", r"\1 \2 \3", text)
    text = re.sub(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)", "", text)
    words = re.sub(r"[^0-9A-Za-z]+", " ", text).strip()
    for spelling in formats:
        with suppress(ValueError):
            return datetime.strptime(words, spelling).date()
    return None
