"""The hours that bars trade, found from how often each minute of the day has one, and its volume.

Hours are spans[S, 2]: the first minute of each span and the minute after its last, counted from
midnight. They pass DAY where trading goes on over midnight.
"""

from typing import NamedTuple

import numpy as np

from rl_runner.envs.execution.settings import DAY

COMMON = 0.5  # A minute is traded if it has a bar this often, compared with the fullest minute.
SHORTEST_SPAN, SHORTEST_BREAK = 5, 10  # minutes
# Trading is outside the regular hours below these shares of their usual volume, and of their bars.
THIN, SPARSE = 0.2, 0.65
BLOCK = 15  # Thin trading is cut off in blocks of this many minutes.
ROUND_THE_CLOCK = 20 * 60  # A market that trades for longer has no hours that are not regular.
NEW_YORK_EARLY, NEW_YORK_OPEN, NEW_YORK_CLOSE, NEW_YORK_LATE = 4 * 60, 9 * 60 + 30, 16 * 60, 20 * 60


class Hours(NamedTuple):
    spans: np.ndarray
    stamp: str | None  # It is "start" or "end", or None where the bars fit both.


def find_hours(minute: np.ndarray, volume: np.ndarray, stamp: str | None) -> Hours:
    """Read the hours from each bar's minute[B] since 1970, its volume[B], and any known stamp."""
    counts = np.bincount(minute % DAY, minlength=DAY)
    activity = np.bincount(minute % DAY, volume, DAY) if volume.any() else counts
    spans = _traded_spans(counts)
    if np.diff(spans).sum() < ROUND_THE_CLOCK:
        spans = _regular_part(spans, counts, activity)
    stamp = stamp or _stamped_edge(spans)
    spans = spans - (stamp == "end")
    # An edge that is one minute from a round time comes from an auction's bar or a missing one.
    rounded = spans - (spans % 5 == 1) + (spans % 5 == 4)
    return Hours(rounded if np.diff(rounded).all() else spans, stamp)


def has_new_york_extended_hours(counts: np.ndarray) -> bool:
    """Say whether bars, counted by minute of the day, run from 04:00 to 20:00."""
    spans = _traded_spans(counts)
    starts_there = NEW_YORK_EARLY <= spans[0, 0] < NEW_YORK_EARLY + BLOCK
    ends_there = NEW_YORK_LATE - BLOCK < spans[-1, 1] <= NEW_YORK_LATE + 1
    covers = any(start <= NEW_YORK_OPEN and end >= NEW_YORK_CLOSE for start, end in spans)
    return bool(starts_there and ends_there and covers)


def _traded_spans(counts: np.ndarray) -> np.ndarray:
    common, first = counts >= COMMON * counts.max(), 0
    breaks = _runs(~common)
    if common[0] and common[-1] and np.diff(breaks).max(initial=0) >= SHORTEST_BREAK:
        first = breaks[np.diff(breaks).argmax(), 1]  # The day begins after its longest break.
    spans = _joined(first + _runs(np.roll(common, -first)), SHORTEST_SPAN)
    lasting = spans[spans[:, 1] - spans[:, 0] >= SHORTEST_SPAN]  # The others are auctions.
    return _joined(lasting if len(lasting) else spans, SHORTEST_BREAK)


def _regular_part(spans: np.ndarray, counts: np.ndarray, activity: np.ndarray) -> np.ndarray:
    """Cut off the trading before the open and after the close."""
    if has_new_york_extended_hours(counts):
        opens, closes = NEW_YORK_OPEN, NEW_YORK_CLOSE
    else:
        opens, closes = _busy_part(spans, counts, activity)
    # Bars that are stamped at their end show the open and the close a minute late.
    at, after = opens % DAY, (opens + 1) % DAY
    late = counts[at] < SPARSE * counts[after]
    late |= counts[at - 1] > 0 and activity[at] < THIN * activity[after]
    late |= (spans[0, 0], spans[-1, 1]) == (NEW_YORK_EARLY + 1, NEW_YORK_LATE + 1)
    regular = spans.clip(opens + late, closes + late)
    regular = regular[regular[:, 0] < regular[:, 1]]
    return regular if len(regular) else spans


def _busy_part(spans: np.ndarray, counts: np.ndarray, activity: np.ndarray) -> tuple[int, int]:
    minutes = np.concatenate([np.arange(start, end) for start, end in spans])
    blocks = minutes // BLOCK

    def reaching(share: float, by_minute: np.ndarray) -> set[int]:
        levels = by_minute[minutes % DAY]
        least = share * np.median(np.sort(levels)[-6 * 60 :])  # The busiest six hours set it.
        return {block for block in set(blocks) if np.median(levels[blocks == block]) >= least}

    busy = reaching(THIN, activity) & reaching(SPARSE, counts) or set(blocks)
    first, after = min(busy), max(busy) + 1
    outside = np.delete(counts, np.arange(first * BLOCK, after * BLOCK) % DAY)
    if np.count_nonzero(outside) >= SHORTEST_SPAN:
        # Extended hours can be busy beside the session, whose ends are where volume jumps most.
        by_block = np.median(activity.reshape(-1, BLOCK), axis=1)
        rise = np.tile(by_block - np.roll(by_block, 1), 3)
        reach = min(60 // BLOCK, (after - first) // 3)
        first += int(rise[first : first + reach + 1].argmax())
        after -= int(rise[after - reach : after + 1][::-1].argmin())
    return BLOCK * first, BLOCK * after


def _stamped_edge(spans: np.ndarray) -> str | None:
    """Markets open and close at round times, and bars stamped at their end do so a minute later."""
    edges = spans.ravel() % 5
    votes = (edges == 1).astype(int) - (edges == 0)
    for_end = votes.sum() + votes[0] + votes[-1]  # The day's two ends count double.
    if for_end == 0 and (edges[0], edges[-1]) == (0, 1):
        return None
    return "end" if for_end > 0 else "start"


def _runs(mask: np.ndarray) -> np.ndarray:
    """Return the spans where `mask` is true."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def _joined(spans: np.ndarray, shortest_break: int) -> np.ndarray:
    apart = spans[1:, 0] - spans[:-1, 1] >= shortest_break
    return np.c_[spans[np.r_[True, apart], 0], spans[np.r_[apart, True], 1]]
