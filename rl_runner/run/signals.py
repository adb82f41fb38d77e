"""Ctrl-C, SIGTERM and SIGHUP ask a run to save and stop. A second Ctrl-C stops it at once."""

import signal
import threading
from pathlib import Path
from types import FrameType
from typing import Any

from rl_runner.errors import Interrupted

# Windows has neither of these signals.
HANGUP: Any = getattr(signal, "SIGHUP", None)
REQUEUE: Any = getattr(signal, "SIGUSR2", None)  # Submitit warns of a time limit with this one.


class StopRequest:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.signal: int | None = None
        self.previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is not threading.main_thread():
            return self  # Only the main thread may set handlers.
        numbers = [signal.SIGINT, signal.SIGTERM]
        # `nohup` ignores SIGHUP so that the run outlives its terminal.
        if HANGUP and signal.getsignal(HANGUP) != signal.SIG_IGN:
            numbers.append(HANGUP)
        # Submitit's handler exits at once, so it has to wait until the run is saved.
        if REQUEUE and callable(signal.getsignal(REQUEUE)):
            numbers.append(REQUEUE)
        self.previous_handlers = {n: signal.signal(n, self._receive) for n in numbers}
        return self

    def __exit__(self, *_exception: object) -> None:
        for number, handler in self.previous_handlers.items():
            signal.signal(number, handler)

    def raise_if_made(self) -> None:
        if self.signal is not None:
            raise Interrupted(self.signal, self.folder)

    def _receive(self, number: int, _frame: FrameType | None) -> None:
        # Wrappers such as `timeout` send one SIGTERM twice, so only Ctrl-C is impatient.
        if self.signal is not None and number == signal.SIGINT:
            raise Interrupted(number, self.folder)
        self.signal = number if number == REQUEUE else self.signal or number
