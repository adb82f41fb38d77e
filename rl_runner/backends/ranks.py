"""Collective operations among the processes of one run, which are called its ranks.

Every rank must make the same calls in the same order. With one process, each call changes nothing.
"""

from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor, distributed

from rl_runner.backends.nested import leaves, map_leaves

T = TypeVar("T")

LARGEST_SWAP = 2**20  # A message of more bytes uses gloo's own all-reduce.


class Group(Protocol):
    rank: int
    count: int

    def waiting(self) -> AbstractContextManager[None]:
        """Wrap a collective, so that its failure names the rank at fault."""


group: Group | None = None  # It is set while this process is one of several.


def count() -> int:
    return group.count if group else 1


def index() -> int:
    return group.rank if group else 0


def mean(nested: T) -> T:
    """Average nested tensors of one dtype over the ranks, in a single message."""
    if not group or not (parts := leaves(nested)):
        return nested
    message = torch.cat([part.reshape(-1) for part in parts])
    with group.waiting():
        add_up(message)
    pieces = iter(message.div_(group.count).split([part.numel() for part in parts]))
    return map_leaves(nested, lambda part: next(pieces).view_as(part))


def add_up(message: Tensor) -> None:
    """Replace a message by its sum over the ranks.

    A small one is bound by latency, so it uses recursive doubling. That takes log2(N) hops, where
    gloo's ring all-reduce takes 2(N - 1).
    """
    if message.is_cuda or count().bit_count() > 1 or message.nbytes > LARGEST_SWAP:
        distributed.all_reduce(message)
        return
    theirs = torch.empty_like(message)
    for hop in range(count().bit_length() - 1):
        partner = index() ^ (1 << hop)
        for transfer in (distributed.irecv(theirs, partner), distributed.isend(message, partner)):
            assert transfer
            transfer.wait()
        message += theirs


def stacked(values: Tensor) -> Tensor:
    """Return every rank's values[...] as [ranks, ...]."""
    if not group:
        return values[None]
    everyones = values.new_empty(group.count, *values.shape)
    with group.waiting():
        distributed.all_gather(list(everyones), values.contiguous())
    return everyones


def anywhere(condition: bool) -> bool:
    return bool(stacked(torch.tensor(int(condition))).any()) if group else condition


def exchange(own: Any) -> list[Any]:
    """Give every rank a Python object from each."""
    everyones: list[Any] = [own] * count()
    if group:
        with group.waiting():
            distributed.all_gather_object(everyones, own)
    return everyones


def gather(own: T) -> list[T]:
    """Give rank 0 a Python object from each rank. The others get only their own."""
    everyones: list[Any] = [own] * count()
    if group:
        with group.waiting():
            distributed.gather_object(own, None if group.rank else everyones)
    return everyones


def scatter(for_each: list[Any] | None) -> Any:
    """Give each of several ranks its own of the objects that rank 0 lists."""
    assert group
    received = [None]
    with group.waiting():
        distributed.scatter_object_list(received, for_each)
    return received[0]
