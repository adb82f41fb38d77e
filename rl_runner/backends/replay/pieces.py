"""Replaying a function of a large minibatch on a few hundred samples at a time.

A piece's tensors stay in the processor's cache, and each thread can take its own pieces. That is
sound only if the results are means over the samples, so it is checked against the whole.
"""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_runner.backends.fast_path import FastPath, largest_error
from rl_runner.backends.kernels.simd import LANES
from rl_runner.backends.nested import leaves, map_leaves
from rl_runner.backends.replay.graph import CpuGraph
from rl_runner.backends.threads import Shards, lent_threads

PIECE_SAMPLES, FEWEST_PIECES = 256, 4
MOST_WEIGHTS = 100_000  # Each piece writes a whole gradient, which must cost little beside it.
MOST_THREADS = 8  # Each needs its own recording, and the Python between kernels runs on one.
TOLERANCE = 0.01


def count_pieces(samples: int, length: int, weights: int) -> int:
    """Return how many pieces suit a minibatch that is made of sequences of `length` samples."""
    sequences, least = samples // length, max(PIECE_SAMPLES // length, 1)
    fitting = [n for n in range(least, 4 * least + LANES) if not (n % LANES or sequences % n)]
    count = sequences // fitting[0] if fitting else 1
    return count if count >= FEWEST_PIECES and weights <= MOST_WEIGHTS else 1


class InPieces(FastPath):
    """The last axis of the first tensor in the argument is cut. Every piece gets all the rest.

    The pieces are summed in a fixed order, so the number of threads cannot change a result.
    """

    kind = CpuGraph.kind

    def __init__(self, whole: CpuGraph, count: int) -> None:
        super().__init__()
        self.whole, self.count = whole, count
        self.graphs: list[CpuGraph] = []  # Each thread has one.

    def __call__(self, argument: Any) -> Any:
        if self.refusal:
            return self.whole(argument)
        is_check_due = self.is_check_due() or self.calls == 1
        with torch.random.fork_rng(devices=[]) if is_check_due else nullcontext():
            results = self._mean(argument)
            if is_check_due and not self.refusal:
                error = largest_error(results, self.whole.function(argument))
                if error > TOLERANCE:
                    self.refuse("its results are not means over the samples")
        return self.whole(argument) if self.refusal else results

    def _mean(self, argument: Any) -> Any:
        samples = leaves(argument)[0]
        if samples.shape[-1] % self.count:
            return self.refuse("its samples do not divide evenly")
        threads = min(lent_threads(), self.count, MOST_THREADS)
        while len(self.graphs) < threads and not self.refusal:
            self._record(argument)
        if self.is_new_iteration and not self.refusal:
            self.is_new_iteration = False
            if name := self.graphs[0].watch.changed():
                cause = f"{name} changes in Python, where a recording would not follow it"
                self.refuse(cause, warn=True)
                self.whole.refuse(cause)
        if self.refusal:
            return None
        given = [part.numpy() for part in leaves(argument)]
        pieces = given[0].reshape(*samples.shape[:-1], self.count, -1)
        if pieces[..., 0, :].shape != self.graphs[0].shapes[0]:
            return self.refuse("the shapes of its arguments change")
        self._replay(pieces, given[1:], threads)
        np.mean(self.rows, axis=0, out=self.means)
        return self.results

    def _record(self, argument: Any) -> None:
        samples = leaves(argument)[0]
        first = samples.chunk(self.count, dim=-1)[0]
        piece = map_leaves(argument, lambda part: first if part is samples else part)
        graph = CpuGraph(self._joined, self.whole.owner, self.whole.device, pure=True)
        size = len(graph(piece))
        if graph.refusal:
            self.refuse(graph.refusal)
            return
        self.graphs.append(graph)
        self.rows, means = np.empty((self.count, size), np.float32), torch.empty(size)
        parts = iter(means.split([part.numel() for part in leaves(self.example)]))
        self.means = means.numpy()
        self.results = map_leaves(self.example, lambda part: next(parts).view_as(part))

    def _joined(self, piece: Any) -> Tensor:
        self.example = self.whole.function(piece)
        return torch.cat([part.reshape(-1) for part in leaves(self.example)])

    def _replay(self, pieces: np.ndarray, shared: list[np.ndarray], threads: int) -> None:
        """It copies with NumPy, whose calls cost a fraction of PyTorch's."""
        waiting = iter(range(self.count))

        def work(thread: int) -> None:
            graph = self.graphs[thread]
            piece, *others, output = (part.numpy() for part in (*graph.inputs, graph.outputs))
            for place, values in zip(others, shared, strict=True):
                place[...] = values
            for i in waiting:
                piece[...] = pieces[..., i, :]
                graph.replay()
                self.rows[i] = output

        shards = Shards(work, threads)
        shards.start()
        shards.finish()
