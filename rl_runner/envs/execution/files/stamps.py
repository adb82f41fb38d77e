"""Time stamps as people write them. Each distinct date and clock is read only once."""

import re
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path

import polars as pl

from rl_runner.envs.execution.sessions import DAY
from rl_runner.errors import UserError

# Once every run of signs has become a space.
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
    r"(?P<hour>\d\d?):(?P<minute>\d\d?)(:\d\d?([.,]\d+)?)?\s*(?P<half>[AP])?\.?M?\.?\s*"
    r"(?P<utc>Z|UTC|GMT)?\s*((?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?"
)
SPREADSHEET_EPOCH = 25569  # days from 1899-12-30 to 1970-01-01


def split_stamps(path: Path, table: pl.DataFrame) -> pl.DataFrame:
    """Give each row its `date` as text, the `minute` from that day's start, and any UTC `offset`.

    An epoch number has no date, and its minute counts from 1970.
    """
    first, *others = (table[role].cast(pl.String) for role in ("date", "time") if role in table)
    whole = others[0] if others and _is_whole(others[0]) else None
    if others and whole is None:
        clocks = others[0].str.replace(r"^(\d\d?)(\d\d)(\d\d)?$", "$1:$2")
        dates = first.str.replace(r"[T ]00:00.*", "")
    else:
        whole = first if whole is None else whole
        if re.fullmatch(r"(19|20)\d{6}[T ]?\d{4}(\d\d)?", whole[0]):
            whole = whole.str.replace(r"^(\d{8})[T ]?(\d\d)(\d\d).*", "$1 $2:$3")
        elif re.fullmatch(r"\d{9,19}(\.0*)?|\d{5}[.,]\d+", whole[0]):
            return _from_numbers(path, whole, table["row"])
        dates = whole.str.replace(r"[T\s,_]+\d\d?:\d.*$", "")
        clocks = whole.str.slice(dates.str.len_chars()).str.strip_chars_start("T ,_")

    known = {text: _read_clock(text or "") for text in clocks.unique()}
    if wrong := [text or "" for text, read in known.items() if read is None]:
        place = int(clocks.fill_null("").is_in(wrong).arg_true()[0])
        written = " ".join(str(column[place]) for column in (first, *others))
        raise UserError(
            f"{path}, row {table['row'][place]}: {written!r} has no readable time of day. Bars "
            "must be a minute apart; if the time is in another column, add +env.columns.time=NAME."
        )
    minutes, offsets = zip(*known.values(), strict=True)
    return pl.select(
        date=dates.cast(pl.Categorical),
        minute=clocks.replace_strict(list(known), minutes, return_dtype=pl.Int64),
        offset=clocks.replace_strict(list(known), offsets, return_dtype=pl.Int16),
    )


def wall_minutes(path: Path, table: pl.DataFrame, order: str | None, zone: str | None) -> pl.Series:
    """Minutes since 1970 on the session's clock: that of `zone`, or else the one written."""
    dated = table.select(pl.col("date").cast(pl.String), "row").drop_nulls()
    days = _read_dates(path, dict(dated.unique("date", maintain_order=True).iter_rows()), order)
    day = pl.col("date").cast(pl.String).replace_strict(days, default=0, return_dtype=pl.Int64)
    written = DAY * day + pl.col("minute") if days else pl.col("minute")
    if zone is None:
        return table.select(written).to_series()
    utc = ((written - pl.col("offset")) * 60_000).cast(pl.Datetime("ms", "UTC"))
    try:
        local = utc.dt.convert_time_zone(zone).dt.replace_time_zone(None).dt.epoch("ms") // 60_000
        return table.select(local.fill_null(written)).to_series()
    except pl.exceptions.PolarsError:
        raise UserError(f"env.zone={zone} is no time zone. Write it as in Asia/Shanghai.") from None


def _is_whole(times: pl.Series) -> bool:
    """Whether a time column holds the date too."""
    return _read_clock(times[0] or "") is None and len(times[0] or "") > 6


def _from_numbers(path: Path, cells: pl.Series, rows: pl.Series) -> pl.DataFrame:
    """The unit shows in the size: a spreadsheet's days, or seconds down to nanoseconds."""
    numbers = cells.str.replace(",", ".").cast(pl.Float64, strict=False)
    readable = (numbers.is_between(1e4, 1e5) | numbers.is_between(1e8, 1e19)).fill_null(False)
    if not readable.all():
        place = int((~readable).arg_true()[0])
        raise UserError(f"{path}, row {rows[place]}: {cells[place]!r} is no time. Mend that row.")
    number = pl.lit(numbers)
    seconds = number / 1000.0 ** ((number.log10() - 8) // 3)
    return pl.select(
        date=pl.lit(None, pl.Categorical),
        minute=pl.when(number < 1e5)
        .then(((number - SPREADSHEET_EPOCH) * DAY).round())
        .otherwise((seconds + 1e-4) // 60)
        .cast(pl.Int64),
        offset=pl.when(number >= 1e5).then(0).cast(pl.Int16),
    )


def _read_clock(text: str) -> tuple[int, int | None] | None:
    """Minutes from midnight, and any offset from UTC."""
    if not (match := CLOCK.fullmatch(text.upper())):
        return None
    hour, minute = int(match["hour"]), int(match["minute"])
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "P")
    offset = 0 if match["utc"] else None
    if match["sign"]:
        offset = int(match["sign"] + "1") * (60 * int(match["hours"]) + int(match["minutes"] or 0))
    return (60 * hour + minute, offset) if minute < 60 and 60 * hour + minute <= DAY else None


def _read_dates(path: Path, rows: dict[str, int], order: str | None) -> dict[str, int]:
    """Days since 1970 for each text. One order of day and month must serve the whole file."""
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
            raise UserError(
                f"{path}, row {rows[text]}: in {text!r}, which is the day and which the month? "
                f"Set {' or '.join(f'env.date_order={name}' for name in whole)}."
            )
    return {text: (day - date(1970, 1, 1)).days for text, day in first.items() if day}


def _read_date(text: str, formats: tuple[str, ...]) -> date | None:
    text = re.sub(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)", "", text)
    words = re.sub(r"[^0-9A-Za-z]+", " ", text).strip()
    for spelling in formats:
        with suppress(ValueError):
            return datetime.strptime(words, spelling).date()
    return None
