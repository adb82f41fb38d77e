"""The optional log with one row for each training episode."""

import csv
import io
import logging
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rl_runner.run.output.atomic import append, read_latest, write_atomically
from rl_runner.run.output.tables import to_csv

log = logging.getLogger(__name__)


class EpisodeLog:
    """On opening, it drops the rows past the step that the run resumes from."""

    def __init__(self, path: Path, from_step: int) -> None:
        self.path, self.columns = path, ["step", "seconds"]
        try:
            self._rewrite(from_step, [])
        except (ValueError, csv.Error):
            copy = path.with_stem(f"{path.stem}.{time.strftime('%Y-%m-%d_%H-%M-%S')}")
            write_atomically(copy, read_latest(path))
            write_atomically(path)
            log.warning("Something else has changed %s, so it is kept as %s.", path, copy.name)
            self._rewrite(from_step, [])

    def write(self, step: int, seconds: float, table: Mapping[str, Sequence[Any]]) -> None:
        """`table` has a column for each metric of the episodes that an iteration finished."""
        table = {f"task_{k}" if k in ("step", "seconds") else k: v for k, v in table.items()}
        if new_columns := [name for name in table if name not in self.columns]:
            self._rewrite(step, new_columns)
        episodes = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
        rows = [
            [step, round(seconds, 3), *(_cell(episode.get(name)) for name in self.columns[2:])]
            for episode in episodes
        ]
        append(self.path, to_csv(rows[0], rows[1:]))

    def _rewrite(self, last_step: int, new_columns: list[str]) -> None:
        # A kill may have cut the last line short.
        whole_lines = read_latest(self.path).rpartition(b"\n")[0]
        header, *rows = list(csv.reader(io.StringIO(whole_lines.decode()))) or [self.columns]
        if header[:2] != ["step", "seconds"]:
            raise ValueError(header)
        kept = [row + [""] * len(new_columns) for row in rows if row and int(row[0]) <= last_step]
        output = io.StringIO()
        csv.writer(output).writerows([header + new_columns, *kept])
        write_atomically(self.path, output.getvalue().encode())
        self.columns = header + new_columns


def _cell(value: Any) -> Any:
    """A metric that an episode did not give leaves its cell empty."""
    return None if isinstance(value, float) and math.isnan(value) else value
