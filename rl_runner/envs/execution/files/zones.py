"""Time zones: the one that a stamp was written in, and the one that the session is kept in.

A table here has each bar's `minute` since 1970 as it was written, and its `offset` from UTC in
minutes, which is null where that is unknown.
"""

from pathlib import Path

import numpy as np
import polars as pl

from rl_runner.envs.execution.hours import has_new_york_extended_hours
from rl_runner.envs.execution.settings import DAY, FileSettings
from rl_runner.errors import UserError

NEW_YORK = "America/New_York"
# Nearly every exchange that changes its clocks does so on the same dates as one of these.
SUMMER_TIME_ZONES = (NEW_YORK, "Europe/London", "Australia/Sydney")
MINUTE = 60_000  # milliseconds


def check_zone(zone: str, where: str) -> None:
    try:
        pl.select(_on_clock(pl.lit(0), zone))
    except pl.exceptions.PolarsError:
        raise UserError(
            f"{where}: {zone!r} is no time zone. Write it as in Asia/Shanghai or UTC."
        ) from None


def with_offsets(zone: str, path: Path, table: pl.DataFrame, where: pl.Expr) -> pl.DataFrame:
    """Give that zone's offset to the rows `where` that lack one. Autumn's minutes come twice."""
    minute, bar = pl.col("minute"), pl.struct("symbol", "minute")
    newest_first = table["minute"][0] > table["minute"][-1]
    earlier = bar.is_last_distinct() if newest_first else bar.is_first_distinct()
    which = pl.when(earlier).then(pl.lit("earliest")).otherwise(pl.lit("latest"))
    written = (minute * MINUTE).cast(pl.Datetime("ms"))
    utc = written.dt.replace_time_zone(zone, ambiguous=which, non_existent="null").dt.epoch("ms")
    offset = pl.when(where).then(minute - utc // MINUTE).cast(pl.Int16)
    table = table.with_columns(pl.col("offset").fill_null(offset))
    if len(skipped := table.filter(where & pl.col("offset").is_null())):
        raise UserError(
            f"{path}, row {skipped['row'][0]}: the clocks of {zone} skipped that time, so the "
            "stamps are in another zone. Check env.source_zone."
        )
    return table


def autumn_zone(minute: int) -> str | None:
    """Find a zone whose clocks show that minute twice."""
    written = pl.Series([minute * MINUTE]).cast(pl.Datetime("ms"))
    for zone in (*SUMMER_TIME_ZONES, "Europe/Berlin", "Europe/Athens"):
        if written.dt.replace_time_zone(zone, ambiguous="null", non_existent="null").has_nulls():
            return zone
    return None


def local_minutes(zone: str | None) -> pl.Expr:
    """Return each bar's minute in that zone. A stamp with no offset stays as it was written."""
    minute = pl.col("minute")
    return _on_clock(minute - pl.col("offset"), zone).fill_null(minute) if zone else minute


def choose_zone(table: pl.DataFrame, settings: FileSettings) -> tuple[str | None, list[str]]:
    """Give the session's zone, or None for the clock as written, and any warning."""
    stated = not table["offset"].has_nulls()
    if (stated and settings.zone) or not (zone := _better_zone(table, settings)):
        return settings.zone, []
    if stated and not settings.session:
        return zone, []
    keys = f"env.zone={zone}" if stated else f"env.source_zone=UTC env.zone={zone}"
    doubt = (
        f"The stamps of {settings.data} do not seem to be on the exchange's clock: the bars keep "
        f"an exchange's hours only if they are {'' if stated else 'read as UTC and '}converted to "
        f"{zone}. Add {keys} to convert them"
    )
    if settings.session:
        return settings.zone, [f"{doubt}, and give env.session on that clock."]
    raise UserError(f"{doubt}, or give their hours in env.session to read them as they are.")


def _better_zone(table: pl.DataFrame, settings: FileSettings) -> str | None:
    """Find a zone in which the bars keep steadier hours, if stamps with no offset are in UTC."""
    stamps = table.group_by("minute", "offset").len()
    utc = pl.col("minute") - pl.col("offset").fill_null(0)

    def count_by_minute(minute: pl.Expr) -> np.ndarray:
        return np.bincount(stamps.select(minute % DAY).to_series(), stamps["len"], DAY)

    written = count_by_minute(local_minutes(settings.zone))
    if written.min() > 0.75 * written.max():  # A market that never closes suits any clock.
        return None
    counts = {zone: count_by_minute(_on_clock(utc, zone)) for zone in SUMMER_TIME_ZONES}
    # The sum of squares grows by about 120 times the fullest minute's count for each day that
    # is moved by an hour into line with the rest.
    gains = {zone: (c @ c - written @ written) / written.max() for zone, c in counts.items()}
    if gains[best := max(gains, key=gains.__getitem__)] > 60:
        return best
    extended = has_new_york_extended_hours(counts[NEW_YORK]) and gains[NEW_YORK] > -60
    return NEW_YORK if extended and not has_new_york_extended_hours(written) else None


def _on_clock(utc: pl.Expr, zone: str) -> pl.Expr:
    moment = (utc * MINUTE).cast(pl.Datetime("ms", "UTC"))
    return moment.dt.convert_time_zone(zone).dt.replace_time_zone(None).dt.epoch("ms") // MINUTE
