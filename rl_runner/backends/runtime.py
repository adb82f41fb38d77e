"""The runtime that an agent is given: its device, its seed, and the means to make code fast."""

import logging
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar, cast

import torch

from rl_runner.backends.fast_path import TURNED_OFF, FastPath, held_by
from rl_runner.backends.replay.graph import CpuGraph, CudaGraph, Graph
from rl_runner.backends.replay.pieces import InPieces
from rl_runner.backends.threads import lent_to_kernels

log = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])


class Runtime:
    """`seed` is for the task's first reset. Once `fused` is set false, only plain PyTorch runs."""

    def __init__(self, device: torch.device, seed: int) -> None:
        self.device, self.seed, self.fused = device, seed, True
        self.paths: dict[str, FastPath] = {}
        self.notes: list[str] = []  # The run shows these to the user as it starts.
        self.warn_once = cache(log.warning)

    def accelerate(
        self, name: str, function: Function, owner: object, pure: bool = True, pieces: int = 1
    ) -> Function:
        """Return a stand-in for a function of nested tensors. Its next call reuses its results.

        It replays the function's tensor operations, unless that would change the results. It
        watches the attributes of `owner`, since a replay cannot see a Python value change. A
        function that changes tensors in place is not `pure`, and only a GPU can replay it. One
        that takes a mean over samples may run faster on a CPU in several `pieces`.
        """
        kind = CudaGraph if self.device.type == "cuda" else CpuGraph
        graph = kind(function, owner, self.device, pure)
        if kind is CpuGraph and not pure:
            graph.refuse("only a GPU can replay a function that changes tensors")
        self._add(name, graph)
        if pieces > 1 and isinstance(graph, CpuGraph):
            self._add(f"{name} in pieces", in_pieces := InPieces(graph, pieces))
            return cast(Function, in_pieces)
        return cast(Function, graph)

    def adopt(self, owners: Iterable[tuple[str, object]]) -> None:
        """Take charge of the fast paths that some named objects, such as layers, hold."""
        for name, path in held_by(owners):
            self._add(name, path)

    def awaiting_capture(self) -> list[CudaGraph]:
        """Return the graphs that the next iteration will begin by capturing."""
        graphs = [path for path in self.paths.values() if isinstance(path, CudaGraph)]
        return [graph for graph in graphs if graph.calls and not (graph.refusal or graph.is_ready)]

    def iteration(self) -> AbstractContextManager[None]:
        """Return the context in which to collect and learn once."""
        graphs = [path for path in self.paths.values() if isinstance(path, Graph)]
        for path in self.paths.values():
            path.is_new_iteration = True
        for graph in self.awaiting_capture():
            graph.capture()
        return lent_to_kernels(keep_for_torch=any(graph.refusal for graph in graphs))

    def report(self) -> dict[str, Any]:
        """Say which fast paths have run and, for each of the others, why it has not."""
        paths = self.paths.items()
        return {
            "fast": {name: path.kind for name, path in paths if path.calls and not path.refusal},
            "plain": {name: path.refusal for name, path in paths if path.refusal},
        }

    def state_dict(self) -> dict[str, Any]:
        """A refused path stays refused on this device, so that a resumed run rounds as it did."""
        refusals = self.report()["plain"] if self.fused else {}
        return {self.device.type: refusals}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, reason in state.get(self.device.type, {}).items():
            if name in self.paths:
                self.paths[name].refuse(reason)

    def _add(self, name: str, path: FastPath) -> None:
        self.paths[name] = path
        if not self.fused:
            path.refuse(TURNED_OFF)
