"""SIGKILL one run 50 times, half of them during a save. It must end as an unbroken one."""

import csv
import random
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file

from benchmarks.runs import command, new_folder, train
from rl_runner.run.checkpoints.format import Checkpoint

KILLS = 50
ROLLOUT = 256 * 32
ITERATIONS = 300  # The run must outlast the kills, and a few iterations pass between two.
RUN = f"steps={ITERATIONS * ROLLOUT} checkpoint.every=1 eval.every={2 * ROLLOUT} eval.episodes=8"


def wait_for(condition: Callable[[], bool], process: subprocess.Popen[bytes]) -> None:
    while not condition():
        if process.poll() is not None:
            sys.exit(f"The run ended by itself, with code {process.returncode}.")
        time.sleep(0.001)


def kill_once(overrides: str, folder: Path, delay: float, during_save: bool) -> bool:
    """Returns whether the kill left a checkpoint half-written."""
    started = time.time_ns()

    def is_new(pattern: str) -> bool:
        try:
            return any(path.stat().st_mtime_ns > started for path in folder.glob(pattern))
        except FileNotFoundError:  # The run has renamed it meanwhile.
            return False

    with subprocess.Popen(command("train", overrides), stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: is_new("checkpoints/last.safetensors"), process)
            time.sleep(delay)
            if during_save:
                wait_for(lambda: is_new("checkpoints/**/.*.partial"), process)
        finally:
            process.kill()
    return is_new("checkpoints/.*.partial")


def outcome(folder: Path) -> tuple[dict[str, torch.Tensor], list[dict[str, str]]]:
    tensors = {
        f"{which}/{name}": values
        for which in ("last", "best")
        for name, values in load_file(folder / f"checkpoints/{which}.safetensors").items()
    }
    with (folder / "metrics.csv").open() as file:
        rows = [{k: v for k, v in row.items() if "time/" not in k} for row in csv.DictReader(file)]
    return tensors, rows


def main() -> None:
    whole = train(RUN)
    iteration_seconds = whole.summary["seconds"] / ITERATIONS
    folder, chance, half_written = new_folder(), random.Random(0), 0
    for kill in range(KILLS):
        overrides = f"resume={folder}" if kill else f"device=cpu {RUN} out={folder}"
        delay = chance.uniform(0, 2 * iteration_seconds)
        half_written += kill_once(overrides, folder, delay, during_save=kill % 2 == 1)
        steps = [Checkpoint.read(path).steps for path in folder.glob("checkpoints/*.safetensors")]
        print(f"kill {kill + 1}: all {len(steps)} checkpoints load, up to step {max(steps):,}")
    subprocess.run(command("train", f"resume={folder}"), stdout=subprocess.DEVNULL, check=True)

    (tensors, rows), (unbroken, unbroken_rows) = outcome(folder), outcome(whole.folder)
    torch.testing.assert_close(tensors, unbroken, rtol=0, atol=0)
    if rows != unbroken_rows:
        sys.exit("metrics.csv differs from the unbroken run's.")
    if litter := list(folder.rglob("*.partial")):
        sys.exit(f"Half-written files are left: {litter}")
    print(
        f"After {KILLS} kills, {half_written} of them in the middle of writing a checkpoint, all "
        f"{len(tensors)} tensors and {len(rows)} rows equal the unbroken run's."
    )


if __name__ == "__main__":
    main()
