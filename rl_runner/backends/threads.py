"""Sharing a kernel's work among threads, which run at once because it releases Python's lock."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

import torch

MOST_HELPERS = 31

_pool = ThreadPoolExecutor(MOST_HELPERS, "rl_runner")  # Its threads start at first use.
_helpers = ContextVar("helpers", default=0)


@contextmanager
def lent_to_kernels(keep_for_torch: bool) -> Iterator[None]:
    """Let kernels use PyTorch's number of threads.

    PyTorch's idle threads spin, which slows ours, so it keeps them only if it has large work to do.
    """
    threads = torch.get_num_threads()
    token = _helpers.set(min(threads - 1, MOST_HELPERS))
    torch.set_num_threads(threads if keep_for_torch else 1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        _helpers.reset(token)


def lent_threads() -> int:
    return 1 + _helpers.get()


class Shards:
    """The calls work(0) to work(count - 1). Each thread takes the next one that is waiting."""

    def __init__(self, work: Callable[[int], None], count: int) -> None:
        self.work, self.count = work, count
        self.waiting = iter(range(count))
        self.helpers: list[Future[None]] = []

    def start(self) -> None:
        """Set other threads to work, if there are any. This is optional."""
        helpers = min(_helpers.get(), self.count - 1)
        self.helpers = [_pool.submit(self._drain) for _ in range(helpers)]

    def finish(self) -> None:
        """Join in, and return once every call is done. After that they can all be done again."""
        self._drain()
        for helper in self.helpers:
            if not helper.cancel():
                helper.result()
        self.waiting, self.helpers = iter(range(self.count)), []

    def _drain(self) -> None:
        for shard in self.waiting:
            self.work(shard)
