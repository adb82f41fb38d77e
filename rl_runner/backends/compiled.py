"""A pure function fused by `torch.compile`, for a task's step of many small operations on a GPU."""

from collections.abc import Callable
from typing import Any

import torch

from rl_runner.backends.fast_path import FastPath, is_capturing
from rl_runner.backends.replay.recorder import is_recording

TOLERANCE = 1e-5


class Compiled(FastPath):
    kind = "torch.compile"

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function
        self.compiled: Callable[..., Any] | None = None

    def __call__(self, *args: Any) -> Any:
        # Compiling can be neither recorded nor captured.
        if self.refusal or is_recording() or (self.compiled is None and is_capturing()):
            return self.function(*args)
        self.compiled = self.compiled or torch.compile(self.function, fullgraph=True, dynamic=False)
        if not self.is_check_due():
            return self.compiled(*args)
        plain = self.function(*args)
        try:
            fast = self.compiled(*args)
        except Exception as error:  # The compiler has its own needs, such as a C compiler.
            self.refuse(f"it cannot be compiled: {str(error).strip().splitlines()[0]}", warn=True)
            return plain
        return fast if self.agrees(fast, plain, TOLERANCE) else plain
