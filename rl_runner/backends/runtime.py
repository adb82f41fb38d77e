"""The runtime that an agent is given: its device, its seed, and the means to make code fast."""

import logging
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cache, partial
from operator import call
from typing import Any

import torch

from rl_runner.backends.cpu.pieces import InPieces
from rl_runner.backends.cpu.trace import Trace
from rl_runner.backends.cuda.compiled import Compiled
from rl_runner.backends.cuda.graph import CudaGraph
from rl_runner.backends.cuda.precision import using_precision
from rl_runner.backends.cuda.tasks import TaskOnGpu
from rl_runner.backends.fast_path import FAILED, TURNED_OFF, FastPath, held_by
from rl_runner.backends.guard import Guard
from rl_runner.backends.threads import lent_to_kernels
from rl_runner.errors import GpuPath
from rl_runner.interfaces import BatchedEnv

log = logging.getLogger(__name__)

Function = Callable[..., Any]


class Runtime:
    """`seed` is for the task's first reset. Once `fused` is set false, only plain PyTorch runs.

    `precision` and `compiles`, which turns `torch.compile` on, matter only on a GPU.
    """

    def __init__(
        self, device: torch.device, seed: int, precision: str = "tf32", compiles: bool = False
    ) -> None:
        self.device, self.seed, self.fused = device, seed, True
        self.precision, self.compiles = precision, compiles
        self.paths: dict[str, FastPath] = {}
        self.notes: list[str] = []  # The run shows these to the user as it starts.
        self.warn_once = cache(log.warning)

    def accelerate(
        self, name: str, function: Function, guard: Guard, around: Function = call, pieces: int = 1
    ) -> Function:
        """Return a fast `around(function, *args)`, whose next call may overwrite its results.

        `function` runs networks on nested tensors, and `around` may take its gradient. If the
        results are means over samples, a CPU may work through them in several `pieces`.
        """
        if self.device.type == "cuda":
            whole: Function = partial(around, function)
            if self.compiles:
                whole = self._add(f"{name} fused", Compiled(function, around, guard), "compile")
            return self.capture(name, partial(self._with_precision, whole), guard)
        trace = self._add(name, Trace(partial(around, function), guard))
        return self._add(f"{name} in pieces", InPieces(trace, pieces)) if pieces > 1 else trace

    def capture(self, name: str, function: Function, *guards: Guard) -> Function:
        """On a GPU, make one graph of a function and of the accelerated ones that it calls."""
        if self.device.type != "cuda":
            return function
        return self._add(name, CudaGraph(function, *guards), "graph")

    def adopt(self, owners: Iterable[tuple[str, object]]) -> None:
        """Take charge of the fast paths that some named objects, such as layers, hold."""
        for name, path in held_by(owners):
            self._add(name, path, "kernel")

    def place(self, env: BatchedEnv) -> BatchedEnv:
        """Return the task on this device, if it can live there."""
        if self.device.type != "cuda" or type(env).on is BatchedEnv.on:
            return env
        return self._add("task", TaskOnGpu(), "task").move(env, self.device)

    def describe_start(self) -> str:
        """Say what makes the first iteration slower than the others."""
        if not (self.fused and self.paths):
            return "running the first iteration"
        if self.device.type == "cpu":
            return "tracing the networks and loading kernels, which the first run must compile"
        compiling = "fusing the networks with torch.compile, " * self.compiles
        return f"{compiling}loading GPU kernels and capturing CUDA graphs"

    def review(self) -> None:
        """Call this after any code that may have changed what the recorded functions read."""
        for guard in {guard for path in self.paths.values() for guard in path.guards}:
            guard.review()
            if guard.obstacle and self.fused:
                self.warn_once("The plain PyTorch code runs, because %s.", guard.obstacle)

    def iteration(self) -> AbstractContextManager[None]:
        """Return the context in which to collect and learn once."""
        self.review()
        is_plain = any(isinstance(path, Trace) and path.refusal for path in self.paths.values())
        return lent_to_kernels(keep_for_torch=is_plain or self.device.type != "cpu")

    def report(self) -> dict[str, Any]:
        """Say which fast paths have run and, for each of the others, why it has not."""
        paths = self.paths.items()
        return {
            "fast": {name: path.kind for name, path in paths if path.calls and not path.refusal},
            "plain": {name: path.refusal for name, path in paths if path.refusal},
        }

    def state_dict(self) -> dict[str, Any]:
        """A path that the CPU has given up stays so, and a resumed run then rounds as it did."""
        if not self.fused or self.device.type != "cpu":
            return {}
        paths = self.paths.items()
        return {"cpu": {name: path.refusal for name, path in paths if path.calls and path.refusal}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, reason in state.get(self.device.type, {}).items():
            if name in self.paths:
                self.paths[name].refuse(reason)
                self.paths[name].calls += 1

    def _with_precision(self, function: Function, *args: Any) -> Any:
        with using_precision(self.precision):
            return function(*args)

    def _add(self, name: str, path: Any, kind: GpuPath | None = None) -> Any:
        self.paths[name] = path
        if not self.fused:
            path.refuse(TURNED_OFF)
        elif kind in FAILED:
            path.refuse(FAILED[kind])
        return path
