"""Finding the files, and reading each as tables of the columns that we need, a part at a time."""

import bz2
import csv
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import polars as pl

from rl_runner.envs.execution.files.columns import Layout, find_layout, match_columns
from rl_runner.envs.execution.settings import FileSettings
from rl_runner.errors import UserError

LEGACY_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".parquet")
SUFFIXES = (*LEGACY_SUFFIXES, ".bz2", ".xz", ".zip")
UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
LIMITS = {"bytes": 3 * 10**9, "rows": 50_000_000}  # They are for all files together, unpacked.
PART_CHARACTERS, PART_ROWS = 2**25, 2**19
HEAD_LINES, LONGEST_LINE = 100, 100_000
# A zip file raises RuntimeError if it needs a password, or a method that Python lacks.
READING_ERRORS = (OSError, EOFError, RuntimeError, BadZipFile, lzma.LZMAError, zlib.error)


def list_files(settings: FileSettings) -> list[Path]:
    root = Path(str(settings.data)).expanduser().resolve()
    if not root.exists():
        raise UserError(f"There is no file or folder at env.data={settings.data}.")
    paths = [root]
    if root.is_dir():
        found = (path for path in root.rglob("*") if path.is_file())
        paths = sorted(path for path in found if _is_data(path.relative_to(root), settings.legacy))
    if not paths:
        raise UserError(f"The folder env.data={settings.data} holds no {', '.join(SUFFIXES)} file.")
    check_size(root, sum(map(_unpacked_bytes, paths)), "bytes")
    return paths


def check_size(path: Path, size: int, unit: str) -> None:
    if size > LIMITS[unit]:
        raise UserError(
            f"{path} is past the limit of {LIMITS[unit]:,} {unit}. Give env.data fewer bars."
        )


def open_files(paths: list[Path]) -> Iterator[tuple[Path, IO[bytes]]]:
    """Open each file in turn. A zip file is like a folder, and gives each of its members."""
    for path in paths:
        with reading(path), path.open("rb") as stream:
            if path.suffix.lower() != ".zip":
                yield path, stream
                continue
            with ZipFile(stream) as archive:
                for name in sorted(archive.namelist()):
                    if _is_data(Path(name)):
                        with archive.open(name) as member:
                            yield path / name.lstrip("/"), member


def read_parts(
    path: Path, stream: IO[bytes], settings: FileSettings
) -> Iterator[tuple[pl.DataFrame, Layout]]:
    """Each part has a column for each role found, and `row`: the place in the file, from 1."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            yield from _parquet_parts(path, stream, settings)
        else:
            unpacked = UNPACKERS[suffix](stream) if suffix in UNPACKERS else stream
            with _as_text(unpacked, settings.encoding) as text:
                yield from _text_parts(path, text, settings)
    except UnicodeError:
        advice = (
            ", or add env.encoding=utf-16 for a spreadsheet's Unicode text, env.encoding=cp1252 "
            "for Western Windows text, or env.encoding=gbk for Chinese"
        )
        raise UserError(
            f"{path} is not {settings.encoding} text. Save it as CSV in UTF-8"
            f"{advice if suffix in (*LEGACY_SUFFIXES, *UNPACKERS) else ''}."
        ) from None


def without_suffixes(name: str) -> str:
    path = Path(name)
    return without_suffixes(path.stem) if path.suffix.lower() in SUFFIXES else name


def _is_data(path: Path, legacy: bool = False) -> bool:
    names, suffixes = ((path.name,), LEGACY_SUFFIXES) if legacy else (path.parts, SUFFIXES)
    return path.suffix.lower() in suffixes and not any(name.startswith(".") for name in names)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report a file that is damaged, or is not what its name says, as the user's mistake."""
    try:
        yield
    except (*READING_ERRORS, csv.Error, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"Cannot read {path}: {cause}") from None


def _unpacked_bytes(path: Path) -> int:
    """Return the unpacked size that a zip or gzip file states, or else the file's own size."""
    size, suffix = path.stat().st_size, path.suffix.lower()
    with reading(path), path.open("rb") as file:
        if suffix == ".zip":
            return sum(member.file_size for member in ZipFile(file).infolist())
        if suffix != ".gz" or size < 4 or file.read(2) != b"\x1f\x8b":
            return size
        file.seek(-4, io.SEEK_END)
        stated = int.from_bytes(file.read(), "little")
    return stated if size < stated < 1100 * size else size  # A file that was cut states nonsense.


def _as_text(stream: IO[bytes], encoding: str) -> IO[str]:
    try:
        return io.TextIOWrapper(stream, encoding)
    except LookupError:
        raise UserError(f"env.encoding: {encoding!r} is no encoding. Try utf-16.") from None


def _text_parts(
    path: Path, file: IO[str], settings: FileSettings
) -> Iterator[tuple[pl.DataFrame, Layout]]:
    head = list(islice(iter(lambda: file.readline(LONGEST_LINE), ""), HEAD_LINES))
    layout = find_layout(path, head, settings)
    # A header of our own fixes the number of columns, whatever the first row of a part holds.
    header = layout.separator.join(map(str, range(max(layout.places.values()) + 1))) + "\n"
    text, row, characters = "".join(head[layout.skipped :]), layout.skipped + 1, 0
    while text := text + file.read(PART_CHARACTERS) + file.readline(LONGEST_LINE):
        check_size(path, characters := characters + len(text), "bytes")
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


def _parquet_parts(
    path: Path, stream: IO[bytes], settings: FileSettings
) -> Iterator[tuple[pl.DataFrame, Layout]]:
    table = pl.scan_parquet(path if path.exists() else stream.read(), glob=False)
    rows, names = table.select(pl.len()).collect().item(), table.collect_schema().names()
    check_size(path, rows, "rows")
    layout = match_columns(path, names, settings)
    roles = table.select(**{role: pl.nth(place) for role, place in layout.places.items()})
    for start in range(0, rows, PART_ROWS):
        yield roles.slice(start, PART_ROWS).collect().with_row_index("row", start + 1), layout
