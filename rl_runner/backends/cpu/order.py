"""Choosing which recorded calls a trace needs, and in what order."""

from collections import defaultdict
from collections.abc import Iterator

from torch import Tensor

from rl_runner.backends.recorder import Call, memory_of
from rl_runner.backends.threads import Shards

GENERATOR = -1  # This stands for the random generator, which every draw writes to.


def needed_for(results: list[Tensor], calls: list[Call]) -> list[Call]:
    """Leave out the calls that lead to no result. Draws stay, since later draws follow them."""
    needed, kept = {GENERATOR, *map(memory_of, results)}, []
    for call in reversed(calls):
        if needed & _writes(call):
            needed.update(map(memory_of, call.inputs))
            kept.append(call)
    return kept[::-1]


def in_order(calls: list[Call]) -> Iterator[tuple[Call, bool]]:
    """Yield each call with False. A kernel of several shards first comes with True, to start it.

    It starts as early as it can. While other threads work on it, every call that does not wait for
    it runs, as a critic's do beside a liquid actor's.
    """
    waits_for, done = _dependencies(calls), set[int]()

    def run(chosen: range | list[int]) -> Iterator[tuple[Call, bool]]:
        for i in chosen:
            if i not in done and waits_for[i] <= done:
                done.add(i)
                yield calls[i], False

    kernels = [i for i, c in enumerate(calls) if isinstance(c.operation, Shards)]
    kernels = [i for i in kernels if calls[i].operation.count > 1]
    others = sorted(set(range(len(calls))) - set(kernels))
    for kernel in kernels:
        before = set(waits_for[kernel])
        for i in range(kernel, -1, -1):
            before |= waits_for[i] if i in before else set()
        yield from run(sorted(before))
        yield calls[kernel], True
        yield from run(others)
        yield from run([kernel])
    yield from run(others)


def _dependencies(calls: list[Call]) -> list[set[int]]:
    """A call waits for the last write to what it touches, and for reads of what it overwrites."""
    writer: dict[int, int] = {}
    readers: defaultdict[int, set[int]] = defaultdict(set)
    waits_for = []
    for i, call in enumerate(calls):
        reads, writes = set(map(memory_of, call.inputs)), _writes(call)
        earlier = {writer[memory] for memory in reads | writes if memory in writer}
        waits_for.append(earlier.union(*(readers.pop(memory, ()) for memory in writes)))
        writer |= dict.fromkeys(writes, i)
        for memory in reads - writes:
            readers[memory].add(i)
    return waits_for


def _writes(call: Call) -> set[int]:
    written = {memory_of(tensor) for tensor in call.outputs if tensor.numel()}
    return written | {GENERATOR} if call.is_random else written
