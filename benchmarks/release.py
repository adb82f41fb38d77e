"""Measuring this code in turns with the release, which comes from the history in git."""

import io
import os
import statistics
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.runs import new_folder, verdict

RELEASE = "0d5c04d"
REPOSITORY = Path(__file__).resolve().parents[1]
TURNS = 3

# One process serves all the turns of a version, so that its imports are paid for once.
TRAINER = """
import sys, rl_runner
for line in sys.stdin:
    print(rl_runner.train(line.split())["steps_per_second"], flush=True)
"""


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


@contextmanager
def trainer(code: Path) -> Iterator[Callable[[str], float]]:
    """Yield a function that trains with the code in that folder, and returns its steps a second."""

    def steps_per_second(overrides: str) -> float:
        keys = f"device=cpu eval.episodes=0 {overrides} out={new_folder()}"
        print(keys, file=process.stdin, flush=True)
        # MuJoCo prints its warnings among the answers.
        return float(next(line for line in process.stdout if line[0].isdigit()))

    process: Any
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", TRAINER], env=environment(code), **pipes
    ) as process:
        yield steps_per_second


def in_turns(
    work: str,
    target: float,
    ours: Callable[[], float],
    theirs: Callable[[], float],
    unit: str = "steps/s",
    turns: int = TURNS,
) -> list[object]:
    """Return a row under `HEADER`. A ratio above 1 means that ours is faster, whatever the unit."""
    pairs = [(ours(), theirs()) for _ in range(turns)]
    ratios = [b / a if unit == "s" else a / b for a, b in pairs]
    digits = 1 if unit == "s" else 0
    means = [f"{statistics.mean(own):,.{digits}f} {unit}" for own in zip(*pairs, strict=True)]
    ratio = statistics.mean(ratios)
    shown = f"{ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    return [work, *means, shown, f"{target:g}, {verdict(ratio >= target)}"]


HEADER = ["Work", "Ours", "Theirs", "Ratio", "Target"]
