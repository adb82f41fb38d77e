"""Two independent pieces of work on two cores.

Small tensors gain nothing from PyTorch's own threads, which share out one operation at a time.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch

Work = Callable[[], Any]
Both = Callable[[Work, Work], tuple[Any, Any]]

_helper = ThreadPoolExecutor(1, "rl_runner")  # its thread starts at first use


@contextmanager
def side_by_side(device: torch.device) -> Iterator[Both]:
    """Yield a function that calls two others. Meanwhile, each has half of the CPU threads."""
    threads = torch.get_num_threads()
    if threads == 1 or device.type != "cpu":
        yield lambda first, second: (first(), second())
        return

    def both(first: Work, second: Work) -> tuple[Any, Any]:
        later = _helper.submit(second)
        return first(), later.result()

    _helper.submit(_use_threads, threads // 2).result()
    torch.set_num_threads(threads // 2)
    try:
        yield both
    finally:
        torch.set_num_threads(threads)


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # a new thread takes the process's setting now, and not later
    torch.set_num_threads(count)
