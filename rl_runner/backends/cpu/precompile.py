"""Compiles kernels in other processes, while a first run is compiling the ones that it needs first.

Numba compiles one function at a time, and keeps the machine code on disk for every later run.
Those processes import this module, so it does not import PyTorch.
"""

import subprocess
import sys
from pathlib import Path
from typing import Any

from numba import boolean, float32, int64

from rl_runner.backends.kernels import interpreter, ltc_cpu

_TABLE, _SEQUENCES = float32[:, ::1], float32[:, :, ::1]
_SYNAPSES = _TABLE, int64[::1], int64[::1]
# Numba finds cached code only by the very types of the call's arguments.
ARGUMENT_TYPES: dict[Any, tuple[Any, ...]] = {
    interpreter.run: (int64[:, ::1],),
    ltc_cpu.backward: (
        *(int64, int64, int64, _SEQUENCES, boolean[:, ::1], _TABLE, *_SYNAPSES, *_SYNAPSES),
        *(float32[:, :, :, ::1], _SEQUENCES, _TABLE, _TABLE, _TABLE, _TABLE),
    ),
}
_started: dict[Any, subprocess.Popen[bytes]] = {}


def start(kernel: Any) -> None:
    if kernel.signatures or kernel in _started:
        return
    folder = kernel.stats.cache_path
    if folder and not any(Path(folder).glob(f"*{kernel.__qualname__}*.nbi")):
        program = (
            f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import ARGUMENT_TYPES; "
            f"from {kernel.__module__} import {kernel.__name__} as kernel; "
            "kernel.compile(ARGUMENT_TYPES[kernel])"
        )
        # If it fails, the run compiles the kernel itself, and reports any error then.
        silent: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        _started[kernel] = subprocess.Popen([sys.executable, "-c", program], **silent)


def wait(kernel: Any) -> None:
    if kernel in _started:
        _started.pop(kernel).wait()
