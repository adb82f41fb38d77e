"""A function that is recorded at its first call, and after that runs without Python."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rl_runner.backends.cpu.lowering import lower
from rl_runner.backends.fast_path import FastPath, largest_error
from rl_runner.backends.guard import Guard
from rl_runner.backends.nested import leaves, map_leaves
from rl_runner.backends.recorder import PYTHON_CHANGED, Call, TraceRecorder

SUSPECT_ERROR = 1e-4  # Above this relative error, the function is recorded again and compared.
WRONG_ERROR = 0.05
USER_CHECK_INTERVAL = 128
LARGEST_PRODUCT = 2**26  # Past this many multiplications, PyTorch's own threads do better.
MOST_BYTES = 2**29  # A recording keeps every intermediate tensor.


class Trace(FastPath):
    """The arguments are nested tensors. The results are overwritten by the next call.

    The function may change nothing but the buffers of the guard's modules.
    """

    kind = "trace"

    def __init__(self, function: Callable[..., Any], guard: Guard) -> None:
        super().__init__(guard)
        self.function, self.guard = function, guard
        self.recorded_at: int | None = None  # This was the guard's count of changes.
        if guard.has_user_code:
            self.check_interval = USER_CHECK_INTERVAL

    def __call__(self, *args: Any) -> Any:
        if self.refusal:
            return self.function(*args)
        is_check_due = self.is_check_due()
        if self.recorded_at != self.guard.changes:
            return self._record(args)
        given = leaves(args)
        if [tensor.shape for tensor in given] != self.shapes:
            self.refuse("the shapes of its arguments change")
            return self.function(*args)
        torch._foreach_copy_(self.inputs, given)
        if is_check_due:
            return self.check()
        self.run()
        return self.outputs

    def run(self) -> None:
        """Compute `outputs` from `inputs`."""
        for step in self.steps:
            step()

    def check(self) -> Any:
        """Run the plain code and the trace from the same state, and return the results to use."""
        start = self.guard.snapshot()
        return self._compare(start, self.function(*self.args))

    def _record(self, args: Any) -> Any:
        self.args = map_leaves(args, lambda t: t.clone(memory_format=torch.contiguous_format))
        self.inputs = leaves(self.args)
        self.shapes = [tensor.shape for tensor in self.inputs]
        self.recorded_at, start = self.guard.changes, self.guard.snapshot()
        self.recording = recording = TraceRecorder(self.guard.buffers)
        self.outputs = recording.record(self.function, self.args)
        if name := self.guard.changed():
            self.distrust(f"it changes {name} in Python")
        elif recording.obstacle:
            self.refuse(recording.obstacle)
        elif _is_large(recording.calls):
            self.refuse("its layers are large enough for PyTorch to be as fast")
        if self.refusal:
            recording.calls.clear()
            return self.outputs
        self.program = lower(recording.calls, [*leaves(self.outputs), *recording.written.values()])
        self.steps = self.program.finish()
        return self._compare(start, self.outputs)

    def _compare(self, start: list[Tensor], plain: Any) -> Any:
        """A check returns the trace's own results, so that a resumed run rounds the same way."""
        plain, end = map_leaves(plain, Tensor.clone), self.guard.snapshot()
        self.guard.restore(start)
        self.run()
        error = largest_error((self.outputs, *self.guard.snapshot()), (plain, *end))
        if error > SUSPECT_ERROR and not self._records_alike(start):
            self.distrust(PYTHON_CHANGED)
        elif self.is_persistent(error > WRONG_ERROR):
            self.distrust(f"its results differ from the plain code's by {100 * error:.2g}%")
        if self.refusal:
            self.guard.restore(end)
            return plain
        return self.outputs

    def _records_alike(self, start: list[Tensor]) -> bool:
        again = TraceRecorder(self.guard.buffers)
        with self.guard.undoing():
            self.guard.restore(start)
            again.record(self.function, self.args)
        return again.signature == self.recording.signature


def _is_large(calls: list[Call]) -> bool:
    products = [call for call in calls if call.name in ("mm", "addmm")]
    return (
        sum(t.nbytes for call in calls if not call.in_place for t in call.outputs) > MOST_BYTES
        or any(call.outputs[0].numel() * len(call.args[-1]) > LARGEST_PRODUCT for call in products)
        or any(call.name == "convolution" for call in calls)
    )
