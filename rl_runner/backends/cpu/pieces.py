"""Runs the trace of a large minibatch's gradient on a few hundred samples at a time.

A piece's tensors stay in the processor's cache, and each thread can take its own pieces. That is
right only if the results are means over independent samples, which a class claims by saying
`per_sample = True` in its own body.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_runner.backends.cpu.trace import WRONG_ERROR, Trace
from rl_runner.backends.fast_path import FastPath, largest_error
from rl_runner.backends.kernels.simd import LANES
from rl_runner.backends.nested import leaves, map_leaves
from rl_runner.backends.threads import Shards, lent_threads

PIECE_SAMPLES, FEWEST_PIECES = 256, 4
MOST_WEIGHTS = 100_000  # Each piece writes a whole gradient, which must cost little beside it.
MOST_THREADS = 8  # Each needs its own trace, and the Python between kernels runs on one.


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

    kind = Trace.kind

    def __init__(self, whole: Trace, count: int) -> None:
        super().__init__(whole.guard)
        self.whole, self.count, self.check_interval = whole, count, whole.check_interval
        self.traces: list[Trace] = []  # Each thread has one.

    def __call__(self, argument: Any) -> Any:
        if not self.refusal:
            self._prepare(argument)
        if not self.refusal:
            self._run(argument)
            if self.is_check_due():
                self._check(argument)
        return self.whole(argument) if self.refusal else self.results

    def _prepare(self, argument: Any) -> None:
        guard, samples = self.whole.guard, leaves(argument)[0]
        if self.traces and self.traces[0].recorded_at != guard.changes:
            self.traces.clear()
        if not self.traces:
            self.shape = samples.shape
            if name := guard.unclaimed("per_sample"):
                self.refuse(f"the class of {name} does not say `per_sample = True`")
        if samples.shape != self.shape or samples.shape[-1] % self.count:
            self.refuse("its minibatches do not divide evenly")
        while len(self.traces) < self._threads() and not self.refusal:
            self._record(map_leaves(argument, partial(_first_piece, samples, self.count)))

    def _threads(self) -> int:
        return min(lent_threads(), self.count, MOST_THREADS)

    def _record(self, piece: Any) -> None:
        trace = Trace(self._joined, self.whole.guard)
        with self.whole.guard.undoing():
            joined, example = trace(piece)
        calls = trace.recording.calls
        is_coupled = any(call.is_random or call.name == "native_batch_norm" for call in calls)
        if trace.refusal or trace.recording.written or is_coupled:
            self.refuse(trace.refusal or "it draws random numbers, or has a layer with statistics")
            return
        self.traces.append(trace)
        self.rows, means = np.empty((self.count, len(joined)), np.float32), torch.empty(len(joined))
        parts = iter(means.split([part.numel() for part in leaves(example)]))
        self.means = means.numpy()
        self.results = map_leaves(example, lambda part: next(parts).view_as(part))

    def _joined(self, piece: Any) -> tuple[Tensor, Any]:
        results = self.whole.function(piece)
        return torch.cat([part.reshape(-1) for part in leaves(results)]), results

    def _run(self, argument: Any) -> None:
        """It copies with NumPy, whose calls cost a fraction of PyTorch's."""
        samples, *shared = (part.numpy() for part in leaves(argument))
        pieces = samples.reshape(*samples.shape[:-1], self.count, -1)
        waiting = iter(range(self.count))

        def work(thread: int) -> None:
            trace = self.traces[thread]
            piece, *others, output = (part.numpy() for part in (*trace.inputs, trace.outputs[0]))
            for place, values in zip(others, shared, strict=True):
                place[...] = values
            for i in waiting:
                piece[...] = pieces[..., i, :]
                trace.run()
                self.rows[i] = output

        shards = Shards(work, self._threads())
        shards.start()
        shards.finish()
        np.mean(self.rows, axis=0, out=self.means)

    def _check(self, argument: Any) -> None:
        self.traces[0].check()
        error = largest_error(self.results, self.whole.function(argument))
        if self.is_persistent(error > WRONG_ERROR):
            self.refuse("its results are not means over the samples", warn=True)


def _first_piece(samples: Tensor, count: int, tensor: Tensor) -> Tensor:
    return samples.chunk(count, dim=-1)[0] if tensor is samples else tensor
