"""Replacing a file so that a reader, or a crash, sees all of the old one or all of the new."""

import os
from pathlib import Path

from rl_runner.errors import RunError, UserError


def write_atomically(path: Path, content: bytes) -> None:
    temporary = path.with_name(f".{path.name}.partial")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def check_output(key: str, path: Path, *suffixes: str) -> None:
    """Refuse, before any work, a file that the user named and that could not be written."""
    if path.suffix.lower() not in suffixes:
        raise UserError(f"{key} must name a {' or '.join(suffixes)} file, not {path}.")
    folder = next(parent for parent in path.expanduser().absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UserError(f"Cannot write {path}. Name a file in a folder that you can write to.")


def write_output(path: Path, content: bytes) -> None:
    try:
        path.expanduser().parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path.expanduser(), content)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}.") from None
