"""Times the phases of an iteration. On a GPU it uses events, so that timing adds no wait."""

import time
from collections import defaultdict
from itertools import pairwise
from typing import Any

import torch


class Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self.on_gpu = device.type == "cuda"
        self.marks: list[tuple[str, Any]] = []
        self.lap("")

    def lap(self, phase: str) -> None:
        """Count the time since the last lap as part of a phase."""
        if self.on_gpu:
            event = torch.cuda.Event(enable_timing=True)
            event.record()
        self.marks.append((phase, event if self.on_gpu else time.perf_counter()))

    def seconds(self) -> dict[str, float]:
        """Return each phase's total."""
        if self.on_gpu:
            self.marks[-1][1].synchronize()
        totals: defaultdict[str, float] = defaultdict(float)
        for (_, start), (phase, end) in pairwise(self.marks):
            totals[phase] += start.elapsed_time(end) / 1000 if self.on_gpu else end - start
        return totals
