"""Writing a run's metrics.csv, and reading it even after a spreadsheet has saved it again."""

import csv
import io
import json
import logging
import math
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from rl_runner.run.output.atomic import append, latest, read_latest, write_atomically
from rl_runner.run.output.logs import Row

log = logging.getLogger(__name__)

SEPARATORS = "\t;|,"  # The comma is last, because it can also be a decimal mark.


class CsvWriter:
    """A cell is empty where an iteration has no value, as between evaluations."""

    def __init__(self, path: Path, from_step: int) -> None:
        self.path = path
        self.columns = ["step"]
        self._rewrite(from_step, [])

    def write(self, step: int, row: Row) -> None:
        if new_columns := [name for name in row if name not in self.columns]:
            self._rewrite(step, new_columns)
        line = io.StringIO()
        csv.DictWriter(line, self.columns).writerow({"step": step, **row})
        append(self.path, line.getvalue().encode())

    def close(self) -> None:
        pass

    def _rewrite(self, last_step: int, new_columns: list[str]) -> None:
        content = read_latest(self.path)
        columns, rows = _parse(content)
        rows = [row for row in rows if row["step"] <= last_step]
        if content and not content.startswith(_format(columns, rows)):
            copy = self.path.with_name(f"metrics.{time.strftime('%Y-%m-%d_%H-%M-%S')}.csv")
            write_atomically(copy, content)
            log.warning(
                "Something else has changed %s. The %d rows of it that could be read carry on, "
                "and the changed file is kept as %s.",
                self.path,
                len(rows),
                copy.name,
            )
        self.columns = list(dict.fromkeys([*columns, *new_columns]))
        write_atomically(self.path, _format(self.columns, rows))


def read_metrics(path: Path) -> list[dict[str, float]]:
    """Return the rows of a metrics.csv in order of "step", each without its empty cells."""
    return _parse(latest(path).read_bytes())[1]


def _format(columns: Sequence[str], rows: Iterable[Row]) -> bytes:
    output = io.StringIO()
    writer = csv.DictWriter(output, columns)
    writer.writeheader()
    writer.writerows(rows)
    return output.getvalue().encode()


def _parse(content: bytes) -> tuple[list[str], list[dict[str, float]]]:
    """Lines before the header, lines with no step, and cells with no number are left out."""
    text = content.decode(json.detect_encoding(content), errors="replace")
    table = [_cells(line) for line in text.splitlines()]
    header = next((cells for cells in table if "step" in map(str.lower, cells)), ["step"])
    header = ["step" if name.lower() == "step" else name for name in header]
    if table and not text.endswith(("\n", "\r")) and len(table[-1]) < len(header):
        table.pop()  # A kill has cut the last line short.
    rows = (_numbers(dict(zip(header, cells, strict=False))) for cells in table)
    by_step = {int(row["step"]): row for row in rows if math.isfinite(row.get("step", math.nan))}
    in_order = [by_step[step] | {"step": step} for step in sorted(by_step)]
    return [name for name in header if name], in_order


def _cells(line: str) -> list[str]:
    """Each line has its own separator, since a run may have added to a re-saved file."""
    first_cell = re.match(r'"[^"]*"|step', line)
    rest = line[first_cell.end() :][:1] if first_cell else line
    separator = next((mark for mark in SEPARATORS if mark in rest), ",")
    with suppress(csv.Error):
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator))]
    return []


def _numbers(cells: dict[str, str]) -> dict[str, float]:
    # Most of a row is fractions, so the mark that most often comes last is the decimal one.
    marks = [max(".,", key=cell.rfind) for cell in cells.values() if "." in cell or "," in cell]
    decimal, grouping = ",." if marks.count(",") > marks.count(".") else ".,"
    plain = str.maketrans(f"{decimal}\N{MINUS SIGN}", ".-", f"{grouping}' \xa0\u202f")
    numbers: dict[str, float] = {}
    for name, cell in cells.items():
        if name and (text := cell.translate(plain)):
            with suppress(ValueError):
                numbers[name] = int(text) if text.lstrip("-").isdecimal() else float(text)
    return numbers
