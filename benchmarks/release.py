"""The released code, as something to measure against. It comes from this repository's history."""

import io
import os
import subprocess
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

RELEASE = "0d5c04d"
REPOSITORY = Path(__file__).resolve().parents[1]


@contextmanager
def released_code() -> Iterator[Path]:
    """Unpack the release into a temporary folder, and yield that folder."""
    command = ["git", "-C", str(REPOSITORY), "archive", RELEASE]
    archive = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    with TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
        yield Path(folder)


def environment(code: Path = REPOSITORY) -> dict[str, str]:
    """Return the variables with which a new Python imports rl_runner from the folder `code`."""
    # Without the second variable, a package in the working folder would come first.
    return os.environ | {"PYTHONPATH": str(code), "PYTHONSAFEPATH": "1"}
