"""What the benchmarks share: running rl-train as a user would, and printing tables."""

import csv
import itertools
import json
import multiprocessing
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

FIVE_SEEDS = (0, 1, 2, 3, 4)


class Finished(NamedTuple):
    folder: Path
    summary: dict[str, Any]
    seconds: float  # This is the time of the whole command.
    peak_megabytes: float


def command(name: str, overrides: str) -> list[str]:
    """Return a command such as rl-train for the active Python. It needs no installation."""
    program = f"from rl_runner.cli.{name} import main; main()"
    return [sys.executable, "-c", program, *shlex.split(overrides)]


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="rl_runner-bench-")


def new_folder() -> Path:
    """Make an empty folder that lasts until the benchmark ends."""
    return Path(tempfile.mkdtemp(dir=_scratch().name))


def train(
    overrides: str, most_seconds: int = 600, variables: dict[str, str] | None = None
) -> Finished:
    """`variables` replaces the command's environment variables."""
    folder, began = new_folder(), time.monotonic()
    limit = ["timeout", str(most_seconds)]
    arguments = command("train", f"device=cpu {overrides} out={folder}")
    with subprocess.Popen(
        [*limit, *arguments], stdout=subprocess.DEVNULL, env=variables
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - began
    if status:
        sys.exit(f"rl-train {overrides} failed, or ran past {most_seconds} s.")
    print(f"rl-train {overrides}: {seconds:.0f} s", file=sys.stderr, flush=True)
    summary = json.loads((folder / "summary.json").read_text())
    return Finished(folder, summary, seconds, usage.ru_maxrss / 1024)


def score(run: Finished, episodes: int, overrides: str = "") -> dict[str, Any]:
    """Return rl-eval's metrics in one dict, on episodes that did not choose the checkpoint."""
    keys = f"checkpoint={run.folder} episodes={episodes} format=json threads=1 {overrides}"
    result = json.loads(subprocess.check_output(command("evaluate", keys)))
    return result | result["metrics"]


def side_by_side(work: Callable[[Any], T], jobs: Iterable[Any]) -> list[T]:
    """Run one job on each core. This suits scores, but timings need the machine alone."""
    _scratch()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(work, jobs))


def in_workers(work: Callable[[Any], T], jobs: Iterable[Any]) -> Iterator[T]:
    """Like `side_by_side`, for many short jobs: each core starts Python only once."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), context) as pool:
        yield from pool.map(work, jobs)


def train_here(overrides: str) -> dict[str, Any]:
    """Train in this process on one thread. Return the summary, with the folder as "out"."""
    from rl_runner import train  # The timed commands should not share memory with PyTorch.

    began = time.monotonic()
    summary = train(f"device=cpu threads=1 {overrides} out={new_folder()}")
    seconds = time.monotonic() - began
    print(f"rl-train {overrides}: {seconds:.0f} s", file=sys.stderr, flush=True)
    return summary | {"seconds": seconds}


def spread(values: Sequence[float], digits: int = 0) -> str:
    return f"{statistics.mean(values):.{digits}f} ± {statistics.stdev(values):.{digits}f}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print each row as it comes, as Markdown that is ready for the manual."""
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print(flush=True)


def interval(values: Sequence[float], digits: int) -> str:
    """Write the mean of five seeds, and half the width of its 95% interval by Student's t."""
    assert len(values) == len(FIVE_SEEDS)
    half_width = 2.776 * statistics.stdev(values) / len(values) ** 0.5
    return f"{statistics.mean(values):.{digits}f} ± {half_width:.{digits}f}"


def run_parts(*parts: Callable[[], None]) -> None:
    """Run the parts that the command line names, or else all of them."""
    by_name = {part.__name__: part for part in parts}
    if set(sys.argv[1:]) - set(by_name):
        sys.exit(f"The parts are {', '.join(by_name)}.")
    for name in sys.argv[1:] or by_name:
        by_name[name]()


def curve(folder: Path) -> list[tuple[int, float, float]]:
    """List the step, seconds and score of each evaluation during training."""
    with (folder / "metrics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row.get("eval/score")]
    return [(int(r["step"]), float(r["time/seconds"]), float(r["eval/score"])) for r in rows]
