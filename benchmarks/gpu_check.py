"""The CUDA tests, and then the main job and the other learners on the GPU."""

import csv
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from benchmarks.runs import Finished, curve, print_table, score, train
from benchmarks.speed import ltc_seconds
from rl_runner.backends.machine import hardware, versions

DRONE_RUNS = (
    "eval.every=2e6",
    "algo=ppo",
    "steps=3e6 algo.fused=false",
    "steps=2e5 env.num_envs=256 env.vectorize=subproc",
    "algo=reppo steps=2e5",
)
OTHER_RUNS = (
    "algo=co_maddpg env=spectrum steps=2e4",
    "algo=flash_sac preset=paper steps=1e6 algo.buffer_size=1e6",
    "algo=opd env=execution steps=4e4",
    "algo=sac_discrete env=trictrac steps=1e4",
)
HOVERING = 390  # From this return on, the success rate is about 0.95.
WARM_UP_ITERATIONS = 2  # The first is recorded, and the second begins with the capture.
MOST_SECONDS = 90
TARGETS = "The targets on an H100 are 5,000,000 steps/s, hovering in 10 s, and 50 times ncps."

failures: list[str] = []


def steady_rate(run: Finished) -> float:
    """Return the steps a second of training, without warm-up, capture or evaluation."""
    with (run.folder / "metrics.csv").open() as file:
        first, *_, last = list(csv.DictReader(file))[WARM_UP_ITERATIONS - 1 :]
    steps, seconds = (float(last[k]) - float(first[k]) for k in ("step", "time/training_seconds"))
    return steps / seconds


def layer() -> list[object]:
    ours, theirs = ltc_seconds("cuda")
    return [f"{1e3 * ours:.2f} ms", f"{1e3 * theirs:.0f} ms", f"{theirs / ours:.0f}"]


def training(overrides: str) -> list[object]:
    run = train(f"device=cuda {overrides}", most_seconds=MOST_SECONDS)
    rate, hovering, success = steady_rate(run), "", ""
    if overrides in DRONE_RUNS:
        times = (f"{step / rate:.1f} s" for step, _, value in curve(run) if value >= HOVERING)
        hovering, success = next(times, "never"), f"{score(run, 200)['success_rate']:.3f}"
    plain = ", ".join(run.summary["backend"]["plain"])
    return [f"{run.seconds:.0f} s", f"{rate:,.0f}", hovering, success, plain]


def row(name: str, measure: Callable[[], list[object]]) -> list[object]:
    """A failure is shown in its row, so that one fault does not cost the other figures."""
    try:
        return [name, *measure()]
    except (Exception, SystemExit) as error:
        failures.append(name)
        return [name, f"FAILED: {error}"]


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no GPU here, so nothing was checked.")
    print(hardware(torch.device("cuda")), versions(), sep="\n", flush=True)
    # Only these files, so that what the other tests import need not be installed.
    files = [path for path in Path("tests").rglob("test_*.py") if "mark.cuda" in path.read_text()]
    pytest = [sys.executable, "-m", "pytest", "-m", "cuda", "--continue-on-collection-errors"]
    if subprocess.run([*pytest, *files], check=False).returncode:
        failures.append("the tests")

    header = ["Whole command", "Steps/s", "Training until it hovers", "Success", "Not captured"]
    rows = (row(f"`{keys}`", partial(training, keys)) for keys in DRONE_RUNS + OTHER_RUNS)
    print_table(["`rl-train device=cuda`", *header], rows)
    print_table(["Layer", "Forward and backward", "`ncps`", "Ratio"], [row("LTC", layer)])
    print(TARGETS)
    sys.exit(f"These failed: {'; '.join(failures)}." if failures else 0)


if __name__ == "__main__":
    main()
