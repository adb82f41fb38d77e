"""Ctrl-C and SIGTERM ask a run to save and stop. A second Ctrl-C stops it at once."""

import signal
import threading
from pathlib import Path
from types import FrameType
from typing import Any

REQUEUE = signal.SIGUSR2  # submitit's warning of a time limit or a pre-emption


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run. `folder` is where it can be resumed from, if anywhere."""

    def __init__(self, number: int, folder: Path | None = None) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}.")
        self.signal, self.exit_code = number, 128 + number
        self.folder = folder


class StopRequest:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.signal: int | None = None
        self.previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():  # no other may set handlers
            # Submitit's handler exits at once, so it has to wait until the run is saved.
            requeue = [REQUEUE] if callable(signal.getsignal(REQUEUE)) else []
            for number in (signal.SIGINT, signal.SIGTERM, *requeue):
                self.previous_handlers[number] = signal.signal(number, self._receive)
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
