"""Where each iteration's row of numbers goes: metrics.csv and TensorBoard.

Both write through at once, and both drop on opening any rows past the step that a run resumes
from. A killed run therefore continues with no row repeated or missing.
"""

import csv
import io
import logging
import struct
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from rl_runner.run.output.files import write_atomically

Row = Mapping[str, float]


class Writer(Protocol):
    def write(self, step: int, row: Row) -> None: ...

    def close(self) -> None: ...


class CsvWriter:
    """A cell is empty where an iteration has no value, as between evaluations."""

    def __init__(self, path: Path, from_step: int) -> None:
        self.path = path
        self.columns = ["step"]
        self._rewrite(from_step, [])

    def write(self, step: int, row: Row) -> None:
        if new_columns := [name for name in row if name not in self.columns]:
            self._rewrite(step, new_columns)
        with self.path.open("a", newline="", encoding="utf-8") as file:
            csv.DictWriter(file, self.columns).writerow({"step": step, **row})

    def close(self) -> None:
        pass

    def _rewrite(self, last_step: int, new_columns: list[str]) -> None:
        text = self.path.read_text("utf-8") if self.path.exists() else ""
        whole_lines = text.split("\n")[:-1]  # a kill may have cut the last one short
        reader = csv.DictReader(whole_lines)
        self.columns = [*(reader.fieldnames or self.columns), *new_columns]
        output = io.StringIO()
        writer = csv.DictWriter(output, self.columns)
        writer.writeheader()
        writer.writerows(row for row in reader if int(row["step"]) <= last_step)
        write_atomically(self.path, output.getvalue().encode())


class TensorBoardWriter:
    """Torch's SummaryWriter queues rows in a thread, where a kill or a full disk loses them."""

    def __init__(self, folder: Path, from_step: int) -> None:
        folder.mkdir(exist_ok=True)
        for path in folder.glob("events.out.tfevents.*.rl_runner"):
            _cut_events(path, from_step)
        path = folder / f"events.out.tfevents.{time.time_ns()}.rl_runner"
        self.records = RecordWriter(path.open("wb", buffering=0))
        self._record(Event(file_version="brain.Event:2"))

    def write(self, step: int, row: Row) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in row.items()]
        self._record(Event(step=step, summary=Summary(value=values)))

    def close(self) -> None:
        self.records.close()

    def _record(self, event: Event) -> None:
        event.wall_time = time.time()
        self.records.write(event.SerializeToString())


def _cut_events(path: Path, last_step: int) -> None:
    """A record is an 8-byte length, a 4-byte check, the event, and another 4-byte check."""
    with path.open("r+b") as file:
        content, start = file.read(), 0
        while start + 12 <= len(content):
            end = start + 16 + struct.unpack_from("<Q", content, start)[0]
            event = content[start + 12 : end - 4]
            if end > len(content) or Event.FromString(event).step > last_step:
                break
            start = end
        file.truncate(start)


class _QuietFileHandler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported once, by the run, and not as a traceback for each line."""


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """Copy the package's messages into the run's text log."""
    handler = _QuietFileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger = logging.getLogger("rl_runner")
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        with suppress(OSError):
            handler.close()
