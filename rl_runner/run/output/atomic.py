"""Replacing, extending and deleting files that other programs may have open.

Windows refuses all three while a spreadsheet, a virus scanner or `rl-eval` holds the file. The new
contents of `NAME.EXT` then wait in `NAME.pending-N.EXT`, and take its place once it is free. The
pending file with the highest N is always the newest, so readers call `latest`.
"""

import logging
import os
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")

PENDING = re.compile(r"(.+)\.pending-(\d+)(\.\w+|)")
# These waits are in seconds. Elsewhere a refusal means missing rights, so waiting is no use.
LONG_WAIT, SHORT_WAIT = (600.0, 2.0) if os.name == "nt" else (0.0, 0.0)


def write_atomically(path: Path, *parts: bytes | memoryview) -> None:
    """Replace a file so that a reader, or a crash, sees all of the old one or all of the new."""
    temporary = path.with_name(f".{path.name}.partial")
    try:
        with temporary.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        pending = _pending(path)
        if pending or not _succeeds(lambda: temporary.replace(path)):
            newest = path.with_stem(f"{path.stem}.pending-{max(pending, default=0) + 1}")
            _retrying(lambda: temporary.replace(newest), LONG_WAIT)  # A scanner may hold it too.
            _succeeds(lambda: _move_into_place(path))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        remove(temporary)


def append(path: Path, content: bytes) -> None:
    _succeeds(lambda: _move_into_place(path))
    try:
        with latest(path).open("ab") as file:
            file.write(content)
    except PermissionError:
        write_atomically(path, read_latest(path), content)


def remove(path: Path) -> None:
    """Delete a file and its pending contents, but leave whatever is held."""
    for own in (path, *_pending(path).values()):
        _succeeds(partial(own.unlink, missing_ok=True))


def latest(path: Path) -> Path:
    """Return the file that has the newest contents of `path`."""
    pending = _pending(path)
    return pending[max(pending)] if pending else path


def read_latest(path: Path) -> bytes:
    """Return the newest contents of `path`, which are empty if there is no such file."""
    with suppress(FileNotFoundError):
        return _retrying(latest(path).read_bytes, LONG_WAIT)
    return b""


def held_files(folder: Path) -> set[Path]:
    """Return the files of a folder that have pending contents."""
    return {folder / (match[1] + match[3]) for match in _matches(folder)}


def settle(paths: Iterable[Path]) -> None:
    """Move pending contents into place, and name the files that are still held."""
    for path in paths:
        try:
            _retrying(partial(_move_into_place, path), SHORT_WAIT)
        except PermissionError:
            name = latest(path).name
            log.warning("Another program has %s open, so its new contents are in %s.", path, name)


def _move_into_place(path: Path) -> None:
    """Raise PermissionError if a file is held. Older contents go first, to keep `latest` right."""
    if pending := _pending(path):
        newest = pending.pop(max(pending))
        for older in [older for older in pending.values() if not _succeeds(older.unlink)]:
            older.unlink()
        newest.replace(path)


def _pending(path: Path) -> dict[int, Path]:
    own = [match for match in _matches(path.parent) if match[1] + match[3] == path.name]
    return {int(match[2]): path.with_name(match[0]) for match in own}


def _matches(folder: Path) -> list[re.Match[str]]:
    with suppress(OSError):
        return list(filter(None, map(PENDING.fullmatch, os.listdir(folder))))  # noqa: PTH208 (faster)
    return []


def _succeeds(action: Callable[[], object]) -> bool:
    with suppress(PermissionError):
        action()
        return True
    return False


def _retrying(action: Callable[[], T], seconds: float) -> T:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            return action()
        time.sleep(0.05)
    return action()
