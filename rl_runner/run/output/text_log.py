"""train.log: the package's own messages, and every warning that this process gives."""

import logging
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rl_runner.run.output.atomic import append

FORMAT = logging.Formatter("%(asctime)s %(levelname)s %(message)s")


class TextLog:
    """A context that collects `lines` until `open` gives it a file. It changes nothing shown."""

    def __init__(self, earlier: Sequence[str] = ()) -> None:
        self.lines = list(earlier)
        self.path: Path | None = None
        self.logger = logging.getLogger("rl_runner")

    def __enter__(self) -> "TextLog":
        self.level = self.logger.level
        self.logger.setLevel(logging.INFO)
        # A handler would miss the loggers that do not propagate, such as torch's and MLflow's.
        self.make_record = logging.getLogRecordFactory()
        logging.setLogRecordFactory(self._make_record)
        with warnings.catch_warnings():
            pass  # This makes Python forget which warnings it has shown for an earlier run.
        self.show_warning: Any = warnings.showwarning
        warnings.showwarning = self._show_warning  # type: ignore[assignment]
        return self

    def __exit__(self, *_exception: object) -> None:
        warnings.showwarning = self.show_warning
        logging.setLogRecordFactory(self.make_record)
        self.logger.setLevel(self.level)

    def open(self, path: Path) -> None:
        self.path = path
        self._flush()

    def _make_record(self, *arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = self.make_record(*arguments, **keywords)
        is_ours = str(record.name).partition(".")[0] == self.logger.name
        if is_ours or (record.levelno or 0) >= logging.WARNING:
            self._add(record)
        return record

    def _show_warning(self, message: Any, category: Any, filename: str, *rest: Any) -> None:
        text = f"{category.__name__} at {filename}:{rest[0]}: {message}"
        self._add(logging.LogRecord("warnings", logging.WARNING, filename, 0, text, None, None))
        self.show_warning(message, category, filename, *rest)

    def _add(self, record: logging.LogRecord) -> None:
        with suppress(TypeError, ValueError, KeyError):  # Logging reports a bad format itself.
            self.lines.append(f"{FORMAT.format(record)}\n")
        self._flush()

    def _flush(self) -> None:
        if self.path and self.lines:
            text, self.lines = "".join(self.lines), []
            with suppress(OSError):  # The run reports a full disk, once.
                append(self.path, text.encode(errors="backslashreplace"))
