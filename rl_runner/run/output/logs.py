"""Log writers, which take each iteration's row of metrics.

Our writers write through at once, and on opening they drop any rows past the step that the run
resumes from. A killed run therefore continues with no row repeated or missing.
"""

import struct
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

Row = Mapping[str, float]


class Writer(Protocol):
    def write(self, step: int, row: Row) -> None: ...

    def close(self) -> None: ...


class TensorBoardWriter:
    """Torch's SummaryWriter queues rows in a thread, where a kill or a full disk loses them."""

    def __init__(self, folder: Path, from_step: int) -> None:
        folder.mkdir(exist_ok=True)
        for path in folder.glob("events.out.tfevents.*.rl_runner"):
            # If another program holds it, TensorBoard itself hides the steps that are logged again.
            with suppress(PermissionError):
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
    """End the file before its first record that is torn or past `last_step`.

    A record is an 8-byte length, a 4-byte check, the event, and another 4-byte check.
    """
    with path.open("r+b") as file:
        content, start = file.read(), 0
        with suppress(DecodeError, struct.error):
            while (end := start + 16 + struct.unpack_from("<Q", content, start)[0]) <= len(content):
                event = Event.FromString(content[start + 12 : end - 4])
                if not event.wall_time or event.step > last_step:  # A crash can leave zeros.
                    break
                start = end
        file.truncate(start)
