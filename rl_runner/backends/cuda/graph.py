"""A function whose kernels are captured once, and after that launched as one CUDA graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from rl_runner.backends.fast_path import FastPath, root_cause
from rl_runner.backends.guard import Guard
from rl_runner.backends.nested import leaves, map_leaves
from rl_runner.backends.recorder import PYTHON_CHANGED, Recorder
from rl_runner.errors import GpuFailure

MOST_VARIANTS = 8
USER_CHECK_INTERVAL = 1024


@dataclass
class Variant:
    """The graph for arguments of some shapes and Python values."""

    args: Any  # These are the graph's own copies.
    recording: Recorder | None = None
    graph: Any = None
    outputs: Any = None


class CudaGraph(FastPath):
    """The arguments are nested tensors and plain values. The function may change any tensor.

    Its first call warms the kernels up. Its second is recorded, which shows whether a capture can
    work, and its third is captured. A check records it again, and compares the recordings.
    """

    kind = "CUDA graph"
    check_interval = 8192
    is_running: ClassVar[bool] = False  # A graph inside another's function becomes part of that.

    def __init__(self, function: Callable[..., Any], *guards: Guard) -> None:
        super().__init__(*guards)
        self.function, self.changes = function, 0
        self.variants: dict[str, Variant] = {}
        self.has_user_code = any(guard.has_user_code for guard in guards)
        if self.has_user_code:
            self.check_interval = USER_CHECK_INTERVAL

    def __call__(self, *args: Any) -> Any:
        if self.refusal or CudaGraph.is_running:
            return self.function(*args)
        if (changes := sum(guard.changes for guard in self.guards)) != self.changes:
            self.variants, self.changes = {}, changes
        key = repr(map_leaves(args, lambda tensor: (tuple(tensor.shape), tensor.dtype)))
        if key not in self.variants and len(self.variants) >= MOST_VARIANTS:
            return self.function(*args)
        CudaGraph.is_running = True
        try:
            return map_leaves(self._run(key, args), Tensor.clone)
        finally:
            CudaGraph.is_running = False

    def _run(self, key: str, args: Any) -> Any:
        is_check_due = self.is_check_due() and (self.has_user_code or self.calls > 64)
        if key not in self.variants:
            self.variants[key] = Variant(map_leaves(args, Tensor.clone))
            return self._plain(args)
        variant = self.variants[key]
        if given := leaves(args):
            torch._foreach_copy_(leaves(variant.args), given)
        if variant.recording is None or is_check_due:
            return self._record(variant)
        if variant.graph is None:
            self._capture(variant, variant.recording.generators)
        variant.graph.replay()
        return variant.outputs

    def _plain(self, args: Any, recording: Recorder | None = None) -> Any:
        results = recording.record(self.function, args) if recording else self.function(*args)
        for guard in self.guards if recording else ():
            if name := guard.changed():
                guard.obstacle = f"it changes {name} in Python"
        return results

    def _record(self, variant: Variant) -> Any:
        recording = Recorder()
        results = self._plain(variant.args, recording)
        if recording.obstacle:
            self.refuse(recording.obstacle, warn=True)
        elif variant.recording and variant.recording.signature != recording.signature:
            self.distrust(PYTHON_CHANGED)
        variant.recording = recording
        return results

    def _capture(self, variant: Variant, generators: list[torch.Generator]) -> None:
        graph = torch.cuda.CUDAGraph()
        try:
            for generator in generators:
                graph.register_generator_state(generator)
            with torch.cuda.graph(graph):
                variant.outputs = self.function(*variant.args)  # Capturing runs nothing.
        except RuntimeError as error:
            # A failed capture leaves the stream and the generator unusable (pytorch#171263).
            raise GpuFailure("graph", root_cause(error.__context__ or error)) from error
        variant.graph = graph
