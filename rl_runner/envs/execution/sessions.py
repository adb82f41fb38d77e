"""A day's session: which minutes are in it, and which edge of its minute a bar is stamped with."""

import re
from typing import NamedTuple

import numpy as np

from rl_runner.envs.execution.hours import BLOCK, find_hours
from rl_runner.envs.execution.settings import DAY, VOLUME, FileSettings
from rl_runner.errors import UserError

LEAST_DAYS_TO_COMPARE = 3


class Bars(NamedTuple):
    """B bars, in order of instrument and time."""

    symbols: np.ndarray  # These are the instruments' names, sorted.
    symbol: np.ndarray  # [B] holds indices into those names.
    minute: np.ndarray  # [B] counts minutes since 1970, on the session's clock.
    values: np.ndarray  # [B, 6] holds open, high, low, close, average price and volume.
    clock: str | None  # This is the name of that clock's time zone, where it is known.
    notes: list[str]


class Session(NamedTuple):
    hours: str  # They are written as in env.session.
    stamp: str

    def place(self, minute: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give each stamp's date, in days since 1970, and its place in the session, or -1.

        A session that crosses midnight has the date on which it closes.
        """
        is_open, lead = open_minutes(self.hours)
        slots = np.where(is_open, is_open.cumsum() - 1, -1)
        date, start = np.divmod(minute - (self.stamp == "end") + lead, DAY)
        return date, slots[start]

    @property
    def length(self) -> int:
        return int(open_minutes(self.hours)[0].sum())


def choose_session(bars: Bars, settings: FileSettings) -> Session:
    spans, stamp = find_hours(bars.minute, bars.values[:, VOLUME], settings.stamp)
    if stamp is None:
        raise both_edges(settings)
    session = Session(settings.session or _written(spans), stamp)
    if settings.session is None and len(bars.symbols) > 1:
        _check_instruments_agree(bars, session, settings)
    return session


def both_edges(settings: FileSettings) -> UserError:
    return UserError(
        f"{settings.data} has bars at both the opening and the closing time, so one of them is an "
        "auction. Add env.stamp=start if a bar's time is the start of its minute, or env.stamp=end "
        "if it is the end."
    )


def open_minutes(hours: str) -> tuple[np.ndarray, int]:
    """Give is_open[DAY], and how many minutes before midnight the day that it describes begins."""
    spans = []
    for span in re.split("[+,]", hours):
        match = re.fullmatch(r"(\d\d?):([0-5]\d)-(\d\d?):([0-5]\d)", span.replace(" ", ""))
        start, end = (60 * int(match[i]) + int(match[i + 1]) if match else 0 for i in (1, 3))
        if start == end or start >= DAY or end > DAY:
            raise UserError(
                f"env.session must be spans of time, such as 09:30-16:00 or "
                f"09:30-11:30+13:00-15:00, and not {hours!r}."
            )
        spans.append((start, end or DAY))
    lead = -spans[0][0] % DAY if any(end < start for start, end in spans) else 0
    is_open = np.zeros(DAY, bool)
    for start, end in spans:
        is_open[(lead + np.arange(start, end + DAY * (end < start))) % DAY] = True
    return is_open, lead


def _written(spans: np.ndarray) -> str:
    def clock(minute: int) -> str:
        return f"{minute // 60:02}:{minute % 60:02}"

    return "+".join(f"{clock(start % DAY)}-{clock((end - 1) % DAY + 1)}" for start, end in spans)


def _check_instruments_agree(bars: Bars, session: Session, settings: FileSettings) -> None:
    """Hours that are found from two exchanges' bars together would suit neither exchange."""

    def from_midnight(hours: str) -> np.ndarray:
        is_open, lead = open_minutes(hours)
        return np.roll(is_open, -lead)

    shared, ends = from_midnight(session.hours), np.flatnonzero(np.diff(bars.symbol)) + 1
    minutes, volumes = np.split(bars.minute, ends), np.split(bars.values[:, VOLUME], ends)
    for name, minute, volume in zip(bars.symbols, minutes, volumes, strict=True):
        own = Session(_written(find_hours(minute, volume, session.stamp).spans), session.stamp)
        if (from_midnight(own.hours) != shared).sum() <= BLOCK:
            continue
        date, slot = own.place(minute)
        present = np.unique(date[slot >= 0], return_counts=True)[1]
        # A thinly traded instrument's bars say nothing of its exchange's hours.
        liquid = own.length >= 2 * 60 and len(present) and np.median(present) == own.length
        if liquid and len(present) >= LEAST_DAYS_TO_COMPARE:
            raise UserError(
                f"The instruments of {settings.data} keep different hours: {name} trades "
                f"{own.hours}, and others do not. Give env.data one exchange's bars, or add "
                f"env.session={own.hours} to hold them all to those hours."
            )
