"""Compiles the interpreter in a second process, while a first run compiles its other kernels.

Numba compiles one function at a time, and keeps the machine code on disk for every later run.
"""

import subprocess
import sys
from pathlib import Path
from typing import Any

from rl_runner.backends import machine
from rl_runner.backends.kernels import interpreter

_started: list[subprocess.Popen[bytes]] = []


def start() -> None:
    function: Any = interpreter.run
    if function.signatures or _started or machine.usable_cores() < 2:
        return
    folder = function.stats.cache_path
    if folder and not any(Path(folder).glob(f"*{function.__qualname__}*.nbi")):
        program = (
            f"import sys; sys.path[:] = {sys.path!r}; from {interpreter.__name__} import run; "
            "run.compile('(int64[:, ::1],)')"
        )
        _started.append(subprocess.Popen([sys.executable, "-c", program]))


def wait() -> None:
    while _started:
        _started.pop().wait()
