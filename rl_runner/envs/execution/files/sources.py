"""Finding the files, and reading each as tables of the columns that we need, a part at a time."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TextIO

import polars as pl

from rl_runner.envs.execution.files.columns import Layout, find_layout, match_columns
from rl_runner.envs.execution.settings import FileSettings
from rl_runner.errors import UserError

SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".parquet")
MOST_BYTES = 3 * 10**9  # of all the files together, once unpacked
MOST_ROWS = 50_000_000
PART_CHARACTERS, PART_ROWS = 2**25, 2**19
HEAD_LINES, LONGEST_LINE = 100, 100_000


def list_files(data: str) -> list[Path]:
    root = Path(data).expanduser().resolve()
    if not root.exists():
        raise UserError(f"There is no file or folder at env.data={data}.")
    paths = [root]
    if root.is_dir():
        found = (path for path in root.rglob("*") if path.suffix.lower() in SUFFIXES)
        paths = sorted(path for path in found if path.is_file() and not path.name.startswith("."))
    if not paths:
        raise UserError(f"The folder env.data={data} holds no {', '.join(SUFFIXES)} file.")
    check_size(root, sum(map(_unpacked_bytes, paths)), MOST_BYTES, "bytes")
    return paths


def check_size(path: Path, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise UserError(f"{path} is past the limit of {limit:,} {unit}. Give env.data fewer bars.")


def read_parts(path: Path, settings: FileSettings) -> Iterator[tuple[pl.DataFrame, Layout]]:
    """Each part has a column for each role found, and `row`: the place in the file, from 1."""
    try:
        if path.suffix.lower() == ".parquet":
            yield from _parquet_parts(path, settings)
        else:
            with _open_text(path, settings.encoding) as file:
                yield from _text_parts(path, file, settings)
    except UnicodeError:
        raise UserError(
            f"{path} is not {settings.encoding} text. Save it as CSV in UTF-8, or set "
            "env.encoding, as in env.encoding=utf-16 or cp1252."
        ) from None
    except (OSError, EOFError, zlib.error, csv.Error, pl.exceptions.PolarsError) as error:
        raise UserError(f"Cannot read {path}: {str(error).splitlines()[0]}") from None


def symbol_in_name(path: Path) -> str:
    """The name up to any interval or date, so that one instrument's files join up."""
    stem = re.sub(r"(?i)(\.(csv|tsv|txt|gz|parquet))+$", "", path.name)
    return re.sub(r"(?i)(?<=.)[-_ ](1-?m|m1|(19|20)\d\d(\d{4})?(?!\d)).*", "", stem)


def _unpacked_bytes(path: Path) -> int:
    """A gzip file's last four bytes state its size. Reading checks that again."""
    size = path.stat().st_size
    if path.suffix.lower() != ".gz" or size < 4:
        return size
    with path.open("rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
        file.seek(-4, io.SEEK_END)
        stated = int.from_bytes(file.read(), "little")
    return stated if is_gzip and size < stated < 1100 * size else size  # a cut file states nonsense


def _open_text(path: Path, encoding: str) -> TextIO:
    try:
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        return opener(path, "rt", encoding=encoding)
    except LookupError:
        raise UserError(f"env.encoding={encoding} is no encoding. Try utf-16 or cp1252.") from None


def _text_parts(
    path: Path, file: TextIO, settings: FileSettings
) -> Iterator[tuple[pl.DataFrame, Layout]]:
    head = list(islice(iter(lambda: file.readline(LONGEST_LINE), ""), HEAD_LINES))
    layout = find_layout(path, head, settings)
    # A header of our own fixes the number of columns, whatever the first row of a part holds.
    header = layout.separator.join(map(str, range(max(layout.places.values()) + 1))) + "\n"
    text, row, characters = "".join(head[layout.skipped :]), layout.skipped + 1, 0
    while text := text + file.read(PART_CHARACTERS) + file.readline(LONGEST_LINE):
        check_size(path, characters := characters + len(text), MOST_BYTES, "bytes")
        table = pl.read_csv(
            (header + text).encode(),
            separator=layout.separator,
            infer_schema=False,
            truncate_ragged_lines=True,
        )
        roles = {
            role: pl.col(str(place)).str.strip_chars() for role, place in layout.places.items()
        }
        yield table.select(**roles).with_row_index("row", row), layout
        text, row = "", row + len(table)


def _parquet_parts(path: Path, settings: FileSettings) -> Iterator[tuple[pl.DataFrame, Layout]]:
    table = pl.scan_parquet(path, glob=False)
    rows, names = table.select(pl.len()).collect().item(), table.collect_schema().names()
    check_size(path, rows, MOST_ROWS, "rows")
    layout = Layout(match_columns(path, names, settings), names)
    roles = table.select(**{role: pl.nth(place) for role, place in layout.places.items()})
    for start in range(0, rows, PART_ROWS):
        yield roles.slice(start, PART_ROWS).collect().with_row_index("row", start + 1), layout
