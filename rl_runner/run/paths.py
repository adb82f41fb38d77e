"""A relative path means what it did when the command began, even if a task has changed folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

_STARTING_FOLDER: ContextVar[Path] = ContextVar("starting_folder")


def absolute(path: str | Path) -> Path:
    return (_STARTING_FOLDER.get(Path()) / Path(path).expanduser()).absolute()


@contextmanager
def anchored_paths() -> Iterator[None]:
    """Tie `absolute` to the working folder for a while, and then return to that folder."""
    folder = absolute(".")
    token = _STARTING_FOLDER.set(folder)
    try:
        yield
    finally:
        _STARTING_FOLDER.reset(token)
        with suppress(FileNotFoundError):
            os.chdir(folder)
