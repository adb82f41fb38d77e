"""Finding the files, and reading each as tables of the columns that we need, a part at a time."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from zipfile import ZipFile

import polars as pl

from rl_runner.envs.execution.files.columns import Layout, find_layout, match_columns
from rl_runner.envs.execution.settings import FileSettings
from rl_runner.envs.tables.text import LONGEST_LINE, open_text, read_columns, read_head, reading
from rl_runner.errors import UserError

SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".parquet", ".bz2", ".xz", ".zip")
LIMITS = {"bytes": 3 * 10**9, "rows": 50_000_000}  # They are for all files together, unpacked.
PART_CHARACTERS, PART_ROWS = 2**25, 2**19


def list_files(settings: FileSettings) -> list[Path]:
    root = Path(str(settings.data)).expanduser().resolve()
    if not root.exists():
        raise UserError(f"There is no file or folder at env.data={settings.data}.")
    paths = [root]
    if root.is_dir():
        found = (path for path in root.rglob("*") if path.is_file())
        paths = sorted(path for path in found if _is_data(path.relative_to(root)))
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
    if path.suffix.lower() == ".parquet":
        yield from _parquet_parts(path, stream, settings)
    else:
        with open_text(path, stream, settings.encoding) as text:
            yield from _text_parts(path, text, settings)


def without_suffixes(name: str) -> str:
    path = Path(name)
    return without_suffixes(path.stem) if path.suffix.lower() in SUFFIXES else name


def _is_data(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not any(name.startswith(".") for name in path.parts)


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


def _text_parts(
    path: Path, file: IO[str], settings: FileSettings
) -> Iterator[tuple[pl.DataFrame, Layout]]:
    head = read_head(file)
    layout = find_layout(path, head, settings)
    text, row, characters = "".join(head[layout.skipped :]), layout.skipped + 1, 0
    while text := text + file.read(PART_CHARACTERS) + file.readline(LONGEST_LINE):
        check_size(path, characters := characters + len(text), "bytes")
        table = read_columns(path, text, layout.separator, layout.places, len(layout.names), row)
        yield table, layout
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
