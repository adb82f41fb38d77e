"""A function whose small operations `torch.compile` fuses into a few GPU kernels."""

from collections.abc import Callable
from typing import Any

import torch

from rl_runner.backends.fast_path import FastPath, is_capturing, root_cause
from rl_runner.backends.guard import Guard
from rl_runner.backends.recorder import is_recording

TOLERANCE = 0.1  # This finds a wrong kernel, and allows for TF32 and bf16.
# The compiled code then draws the random numbers that the plain code would.
OPTIONS: dict[str, Any] = {"fallback_random": True}


class Compiled(FastPath):
    """A call runs `around(function, *args)`. Only `function` is compiled, with its backward pass.

    The first call compiles, and compares the results with the plain code's.
    """

    kind = "torch.compile"

    def __init__(
        self, function: Callable[..., Any], around: Callable[..., Any], guard: Guard
    ) -> None:
        super().__init__(guard)
        self.function, self.around, self.guard = function, around, guard
        self.compiled: Callable[..., Any] | None = None

    def __call__(self, *args: Any) -> Any:
        if self.compiled is None and not (self.refusal or is_recording() or is_capturing()):
            self._compile(args)
        if self.compiled is None or self.refusal or is_recording():
            return self.around(self.function, *args)
        self.calls += 1
        return self.around(self.compiled, *args)

    def _compile(self, args: Any) -> None:
        with self.guard.undoing():
            plain = self.around(self.function, *args)
        try:
            self.compiled = torch.compile(self.function, dynamic=False, options=OPTIONS)
            with self.guard.undoing():
                self.agrees(self.around(self.compiled, *args), plain, TOLERANCE)
        except Exception as error:  # The compiler has needs of its own, such as a C compiler.
            self.refuse(f"compiling failed with {root_cause(error)}", warn=True)
