"""Sharing compiled work among threads, which run at once because it releases Python's lock."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

MOST_SHARDS = 32

_helpers = ThreadPoolExecutor(MOST_SHARDS, "rl_runner")  # its threads start at first use


def in_shards(work: Callable[[slice], T], count: int, shards: int, threads: int) -> list[T]:
    """Cut range(count) into about that many parts, and return the work's results in order."""
    shards = min(max(shards, 1), MOST_SHARDS, count)
    parts = [slice(count * i // shards, count * (i + 1) // shards) for i in range(shards)]
    each = -(-shards // threads)

    def run(start: int) -> list[T]:
        return [work(part) for part in parts[start : start + each]]

    others = [_helpers.submit(run, start) for start in range(each, shards, each)]
    return run(0) + [result for other in others for result in other.result()]
