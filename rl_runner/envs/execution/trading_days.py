"""From a user's bars to whole trading days. Nothing in a day is filled in from a later bar."""

import hashlib
import json
from dataclasses import fields
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rl_runner.envs.execution.sessions import choose_session
from rl_runner.envs.execution.settings import CLOSE, OPEN, VOLUME, FileSettings
from rl_runner.errors import UserError

LEAST_PRESENT = 0.9  # A day needs this share of its session's bars.
LONGEST_BREAK = 10  # The previous close may be this many calendar days old.
LARGEST_GAP = 0.3  # An open that is further than this share from that close is likely a split.
VOLUME_DAYS = 30


class TradingDays(NamedTuple):
    bars: np.ndarray  # [D, L, 6] has prices over the last close, and volume over its recent mean.
    symbols: np.ndarray  # [D]
    dates: np.ndarray  # [D]
    fingerprint: str
    notes: list[str]  # They tell the user what was loaded, assumed and skipped.


def load_days(settings: FileSettings) -> TradingDays:
    """A run asks several times, so the last answer is kept while its files stay as they are."""
    from rl_runner.envs.execution.files.sources import list_files  # Polars is slow to import.

    files = tuple((path, path.stat().st_mtime_ns) for path in list_files(settings))
    own = {entry.name: getattr(settings, entry.name) for entry in fields(FileSettings)}
    return _load(files, json.dumps(own | {"data": str(Path(own["data"]).expanduser().resolve())}))


@lru_cache(maxsize=1)
def _load(files: tuple[tuple[Path, int], ...], settings_json: str) -> TradingDays:
    from rl_runner.envs.execution.files.bars import read_bars

    paths, settings = [path for path, _ in files], FileSettings(**json.loads(settings_json))
    bars = read_bars(paths, settings)
    session = choose_session(bars, settings)
    date, slot = session.place(bars.minute)
    inside = slot >= 0
    symbol, date, values = bars.symbol[inside], date[inside], bars.values[inside]
    clock = f"in {bars.clock}" if bars.clock else "on the clock as written"
    notes = [
        *bars.notes,
        f"The session is {session.hours} (env.session) {clock} (env.zone): {session.length} bars, "
        f"stamped at their {session.stamp} (env.stamp). {(~inside).sum():,} bars lie outside it.",
    ]
    if not inside.any():
        raise UserError(f"No bar of {settings.data} is in env.session. Check it, and env.zone.")

    begins = np.r_[True, (symbol[1:] != symbol[:-1]) | (date[1:] != date[:-1])]
    firsts, day_of_bar = np.flatnonzero(begins), begins.cumsum() - 1
    symbol, date, present = symbol[firsts], date[firsts], np.bincount(day_of_bar)
    previous_close = values[firsts - 1, CLOSE]
    follows = np.r_[False, (np.diff(symbol) == 0) & (np.diff(date) <= LONGEST_BREAK)]
    jumps = np.abs(values[firsts, OPEN] / previous_close - 1) > LARGEST_GAP
    usable, skipped = np.ones(len(firsts), bool), []
    for reason, found in {
        f"with under {LEAST_PRESENT:.0%} of their bars": present < LEAST_PRESENT * session.length,
        f"with no close in the {LONGEST_BREAK} days before": ~follows,
        f"that open over {LARGEST_GAP:.0%} from the last close": jumps,
    }.items():
        skipped += [f"{count:,} {reason}"] if (count := (usable & found).sum()) else []
        usable &= ~found

    usual_volume = _recent_volume(symbol, np.bincount(day_of_bar, values[:, VOLUME]), present)
    values[:, :VOLUME] /= previous_close[day_of_bar, None]
    values[:, VOLUME] /= usual_volume[day_of_bar]
    kept = usable[day_of_bar]
    days = np.zeros((usable.sum(), session.length, 6), np.float32)
    days[(usable.cumsum() - 1)[day_of_bar[kept]], slot[inside][kept]] = values[kept]
    filled = _fill_gaps(days)
    notes.append(
        f"Kept {len(days):,} of {len(usable):,} instrument-days, with {filled:,} missing minutes "
        f"filled in. Skipped {', '.join(skipped)}."
    )
    dates = date[usable].astype("datetime64[D]")
    digest = hashlib.sha256(dates.tobytes())
    digest.update(days.ravel().data)
    return TradingDays(days, bars.symbols[symbol[usable]], dates, digest.hexdigest()[:16], notes)


def _recent_volume(symbol: np.ndarray, volume: np.ndarray, bars: np.ndarray) -> np.ndarray:
    """Return a bar's mean volume over the symbol's last VOLUME_DAYS days, up to yesterday."""
    today = np.arange(len(symbol))
    earliest = np.maximum(today - VOLUME_DAYS, np.searchsorted(symbol, symbol))
    volumes, counts = (np.r_[0, daily.cumsum()] for daily in (volume, bars))
    mean = (volumes[today] - volumes[earliest]) / np.maximum(counts[today] - counts[earliest], 1)
    return np.where(mean > 0, mean, np.inf)  # With no volume to compare with, it reads as 0.


def _fill_gaps(days: np.ndarray) -> int:
    """A missing minute gets the last earlier close, and keeps its volume of 0."""
    missing, close = days[..., CLOSE] == 0, np.ones(len(days), np.float32)
    for minute, absent in enumerate(missing.T):
        days[absent, minute, :VOLUME] = close[absent, None]
        close = days[:, minute, CLOSE]
    return int(missing.sum())
