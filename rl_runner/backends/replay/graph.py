"""A function that is recorded at its first call and replayed after that, on a CPU or on a GPU."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rl_runner.backends.fast_path import FastPath
from rl_runner.backends.nested import leaves, map_leaves
from rl_runner.backends.replay.lowering import lower
from rl_runner.backends.replay.recorder import Call, Recorder
from rl_runner.backends.replay.watch import Watch
from rl_runner.errors import RunError

# Rounding can tip one sample over a ReLU's edge or a clip, which moves a gradient this much.
TOLERANCE = 0.05
LARGEST_PRODUCT = 2**26  # Past this many multiplications, PyTorch's own threads do better.
MOST_BYTES = 2**29  # A recording keeps every intermediate tensor.


class Graph(FastPath, ABC):
    """The arguments are nested tensors. The results are overwritten by the next call.

    A `pure` function changes nothing, so it can be run twice to check the replay.
    """

    inputs: list[Tensor]
    outputs: Any
    is_checked = False
    is_ready = False  # This is set once `replay` works.

    def __init__(
        self, function: Callable[..., Any], owner: object, device: torch.device, pure: bool
    ) -> None:
        super().__init__()
        self.function, self.owner, self.device, self.pure = function, owner, device, pure

    @abstractmethod
    def prepare(self, calls: list[Call], args: Any) -> None:
        """Take a recording that has no obstacle."""

    @abstractmethod
    def replay(self) -> None: ...

    def __call__(self, *args: Any) -> Any:
        if self.refusal:
            return self.function(*args)
        is_check_due = self.is_check_due() and self.pure
        if self.calls == 1:
            return self._record(args)
        given = leaves(args)
        if self.is_new_iteration and (name := self.watch.changed()):
            self.refuse(
                f"{name} changes in Python, where a recording would not follow it", warn=True
            )
        self.is_new_iteration = False
        if [tensor.shape for tensor in given] != self.shapes:
            self.refuse("the shapes of its arguments change")
        if self.refusal or not self.is_ready:
            return self.function(*args)
        torch._foreach_copy_(self.inputs, given)
        if is_check_due or (self.pure and not self.is_checked):
            return self._checked(self._random_state(), self.function(*args))
        self.replay()
        return self.outputs

    def _record(self, args: Any) -> Any:
        args = map_leaves(args, lambda t: t.clone(memory_format=torch.contiguous_format))
        self.inputs = leaves(args)
        self.shapes = [tensor.shape for tensor in self.inputs]
        self.watch, recorder = Watch(self.owner), Recorder(self.pure)
        before = self._random_state()
        self.outputs = recorder.record(self.function, args)
        results = map_leaves(self.outputs, Tensor.clone)
        if recorder.obstacle:
            self.refuse(recorder.obstacle, warn=self.device.type == "cuda")
        elif name := self.watch.changed():
            self.refuse(f"it changes {name} in Python, which a replay would not do", warn=True)
        else:
            self.prepare(recorder.calls, args)
        return self._checked(before, results) if self.pure and self.is_ready else results

    def _checked(self, before: Tensor, plain: Any) -> Any:
        """Replay with the random numbers that the plain code drew, and compare the results."""
        self.is_checked = True
        self._generator().set_state(before)
        self.replay()
        return self.outputs if self.agrees(self.outputs, plain, TOLERANCE) else plain

    def _generator(self) -> torch.Generator:
        if self.device.type == "cpu":
            return torch.default_generator
        return torch.cuda.default_generators[torch.cuda.current_device()]

    def _random_state(self) -> Tensor:
        return self._generator().get_state()


class CpuGraph(Graph):
    kind = "compiled replay"

    def prepare(self, calls: list[Call], args: Any) -> None:
        size = sum(t.nbytes for call in calls if not call.in_place for t in call.outputs)
        if size > MOST_BYTES or any(map(_is_large, calls)):
            return self.refuse("its layers are large enough for PyTorch to be as fast")
        self.recording, self.program = calls, lower(calls, leaves(self.outputs))
        self.steps, self.is_ready = self.program.finish(), True

    def replay(self) -> None:
        for step in self.steps:
            step()


def _is_large(call: Call) -> bool:
    if call.operation in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
        return call.outputs[0].numel() * len(call.args[-1]) > LARGEST_PRODUCT
    return call.operation is torch.ops.aten.convolution.default


class CudaGraph(Graph):
    """The recording shows beforehand whether a capture can work.

    The plain code runs for the rest of that iteration, which warms its kernels up. The capture
    comes between two iterations, so the run can save itself just before.
    """

    kind = "CUDA graph"

    def prepare(self, calls: list[Call], args: Any) -> None:
        self.args, self.with_grads = args, torch.is_grad_enabled()

    def capture(self) -> None:
        self.graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(self.graph), torch.set_grad_enabled(self.with_grads):
                self.outputs = self.function(*self.args)  # Capturing runs nothing.
        except RuntimeError as error:
            # A failed capture leaves the stream and the generator unusable (pytorch#171263).
            raise RunError(
                f"Capturing a CUDA graph failed: {error}. Resume with algo.fused=false."
            ) from error
        self.is_ready = True

    def replay(self) -> None:
        self.graph.replay()
