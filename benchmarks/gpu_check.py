"""The CUDA tests, then the main job on the GPU, with its simulator native and in workers."""

import subprocess
import sys
from pathlib import Path

import torch

from benchmarks.runs import print_table, score, train
from benchmarks.speed import ltc_seconds
from rl_runner.run.machine import hardware, versions

RUNS = (
    "device=cpu steps=3e5",
    "device=cuda steps=3e5 env.vectorize=subproc",
    "device=cuda steps=3e5 algo=ppo",
    "device=cuda",
)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no GPU here, so nothing was checked.")
    print(hardware(torch.device("cuda")), versions(), sep="\n", flush=True)
    # Only these files, so that what the other tests import need not be installed.
    files = [path for path in Path("tests").rglob("test_*.py") if "mark.cuda" in path.read_text()]
    tests = subprocess.run([sys.executable, "-m", "pytest", "-m", "cuda", *files], check=False)

    ours, theirs = ltc_seconds("cuda")
    print(f"LTC forward and backward: {1e3 * ours:.1f} ms, and {1e3 * theirs:.1f} ms in ncps.\n")
    rows = []
    for overrides in RUNS:
        run = train(overrides)
        speed, success = run.summary["steps_per_second"], score(run, 200)["success_rate"]
        rows.append([f"`{overrides}`", f"{run.seconds:.0f} s", f"{speed:,.0f}", f"{success:.3f}"])
    print_table(["Run", "Whole command", "Steps/s", "Success"], rows)
    sys.exit(tests.returncode)


if __name__ == "__main__":
    main()
