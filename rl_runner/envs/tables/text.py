"""From a text file to cells: its packing, its encoding, its separator and its columns' names."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

import polars as pl

from rl_runner.errors import UserError

SEPARATORS = "\t;,|"
UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", *UNPACKERS)
HEAD_LINES, LONGEST_LINE = 100, 100_000
SPARE_CELLS = 2  # This many cells past the last column are searched for a number.
# A zip file raises RuntimeError if it needs a password, or a method that Python lacks.
READING_ERRORS = (OSError, EOFError, RuntimeError, BadZipFile, lzma.LZMAError, zlib.error)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report a file that is damaged, or is not what its name says, as the user's mistake."""
    try:
        yield
    except (*READING_ERRORS, csv.Error, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"Cannot read {path}: {cause}") from None


@contextmanager
def open_text(path: Path, stream: IO[bytes], encoding: str) -> Iterator[IO[str]]:
    suffix = path.suffix.lower()
    try:
        text = io.TextIOWrapper(
            UNPACKERS[suffix](stream) if suffix in UNPACKERS else stream, encoding
        )
    except LookupError:
        raise UserError(f"env.encoding: {encoding!r} is no encoding. Try utf-16.") from None
    try:
        with text:
            yield text
    except UnicodeError:
        advice = (
            ", or add env.encoding=utf-16 for a spreadsheet's Unicode text, env.encoding=cp1252 "
            "for Western Windows text, or env.encoding=gbk for Chinese"
        )
        raise UserError(
            f"{path} is not {encoding} text. Save it as CSV in UTF-8"
            f"{advice if suffix in TEXT_SUFFIXES else ''}."
        ) from None


def read_head(file: IO[str]) -> list[str]:
    """Return the first lines, among which the header must be."""
    return list(islice(iter(lambda: file.readline(LONGEST_LINE), ""), HEAD_LINES))


def find_separator(line: str, columns: int) -> str:
    """Return the first separator that gives so many columns, or else the one that gives most."""
    return max(SEPARATORS, key=lambda sign: min(len(split_cells(line, sign)), columns))


def split_cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.rstrip("\n")], delimiter=separator), [])


def plain_name(name: str) -> str:
    """Return the name in lower case, without spaces, signs, or a unit in brackets."""
    return re.sub(r"\(.*\)|[\W_]", "", name.lower())


def read_columns(
    path: Path, text: str, separator: str, places: Mapping[str, int], width: int, row: int
) -> pl.DataFrame:
    """Return the text in each named place, and a column `row` that counts up from `row`.

    A row with more than the header's `width` cells is refused, since its columns may have shifted.
    """
    # A header of our own fixes the number of columns, whatever the first row holds.
    header = separator.join(map(str, range(width + SPARE_CELLS))) + "\n"
    table = pl.read_csv(
        (header + text).encode(),
        separator=separator,
        infer_schema=False,
        truncate_ragged_lines=True,
    ).with_row_index("row", row)
    spare = pl.col(*map(str, range(width, width + SPARE_CELLS))).str.contains(r"^\W*\d[\d.,]*\s*$")
    if len(long := table.filter(pl.any_horizontal(spare))):
        raise UserError(
            f"Row {long['row'][0]} of {path} has more cells than the {width} that its header "
            "names, so it is unclear which is which. Name every column, including any of row "
            f"numbers, and put quotes around a number that holds a {separator!r}."
        )
    named = {name: pl.col(str(place)).str.strip_chars() for name, place in places.items()}
    return table.select("row", **named)
