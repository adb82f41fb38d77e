"""Trading hours, and which edge of its minute a bar is named by: as set, or as the bars show."""

import re
from typing import NamedTuple

import numpy as np

from rl_runner.envs.execution.settings import STEP_BARS, FileSettings
from rl_runner.errors import UserError

DAY = 1440  # minutes
ALL_DAY = "00:00-24:00"
USUAL_SESSIONS = (ALL_DAY, "09:30-16:00", "09:30-11:30+13:00-15:00")  # longest first
COMMON = 0.5  # a minute that has a bar this often, beside the fullest minute
LEAST_COMMON = 0.95  # share of a session's minutes that must be, for it to fit


class Session(NamedTuple):
    slots: np.ndarray  # [DAY] each starting minute's place in the session, or -1
    length: int
    stamped_at_end: bool
    description: str


def choose_session(minute: np.ndarray, in_utc: bool, settings: FileSettings) -> Session:
    counts = np.bincount(minute % DAY, minlength=DAY)
    common = counts > COMMON * counts.max()
    hours = settings.session or _usual_session(common, in_utc, settings)
    open_minutes = _open_minutes(hours)
    stamp = settings.stamp or _stamped_edge(common, open_minutes, settings)
    slots = np.where(open_minutes, open_minutes.cumsum() - 1, -1)
    description = (
        f"The session is {hours} (env.session), with bars stamped at their {stamp} (env.stamp)"
    )
    return Session(slots, int(open_minutes.sum()), stamp == "end", description)


def _open_minutes(hours: str) -> np.ndarray:
    is_open = np.zeros(DAY, bool)
    for span in re.split("[+,]", hours):
        match = re.fullmatch(r"(\d\d?):([0-5]\d)-(\d\d?):([0-5]\d)", span.replace(" ", ""))
        start, end = (60 * int(match[i]) + int(match[i + 1]) if match else 0 for i in (1, 3))
        if not start < end <= DAY:
            raise UserError(
                f"env.session={hours} must be spans within one day, such as 09:30-16:00 or "
                "09:30-11:30+13:00-15:00. For one that crosses midnight, choose another env.zone."
            )
        is_open[start:end] = True
    if is_open.sum() % STEP_BARS:
        raise UserError(
            f"env.session={hours} has {is_open.sum()} minutes. Shorten it to whole steps "
            f"of {STEP_BARS}."
        )
    return is_open


def _usual_session(common: np.ndarray, in_utc: bool, settings: FileSettings) -> str:
    # An exchange's hours mean nothing on a UTC clock, where early trading could pass for them.
    for hours in (ALL_DAY,) if in_utc else USUAL_SESSIONS:
        if common[_open_minutes(hours)].mean() >= LEAST_COMMON:
            return hours
    first, last = (f"{m // 60:02}:{m % 60:02}" for m in np.flatnonzero(common)[[0, -1]])
    raise UserError(
        f"The bars of {settings.data} fit no usual session: most lie from {first} to {last}"
        f"{' UTC' * in_utc}. Set env.zone to the exchange's, as in America/New_York, or give the "
        "trading hours, as in env.session=09:00-17:30."
    )


def _stamped_edge(common: np.ndarray, is_open: np.ndarray, settings: FileSettings) -> str:
    """Bars that are stamped at their end stop at the closing time itself."""
    first, last = np.flatnonzero(is_open)[[0, -1]]
    if not common[(last + 1) % DAY] or common[(last + 2) % DAY]:
        return "start"
    if not common[first]:
        return "end"
    raise UserError(
        f"{settings.data} has bars at both the opening and the closing time, so one of them is an "
        "auction. Set env.stamp=end if a bar is named by the minute's end, or env.stamp=start."
    )
