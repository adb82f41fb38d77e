"""The CUDA tests, then the main job on the GPU, in several forms."""

import subprocess
import sys
from pathlib import Path

import torch

from benchmarks.runs import curve, print_table, score, train
from benchmarks.speed import ltc_seconds
from rl_runner.backends.machine import hardware, versions

RUNS = (
    "preset=gpu eval.every=2e6",
    "preset=gpu algo=ppo",
    "preset=gpu steps=3e6 algo.fused=false",
    "",
    "steps=1e5 env.vectorize=subproc",
)
HOVERING = 390  # the return from which the success rate is about 0.95
TARGETS = "The targets on an H100 are 5,000,000 steps/s, hovering in 10 s, and 50 times ncps."


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no GPU here, so nothing was checked.")
    print(hardware(torch.device("cuda")), versions(), sep="\n", flush=True)
    # Only these files, so that what the other tests import need not be installed.
    files = [path for path in Path("tests").rglob("test_*.py") if "mark.cuda" in path.read_text()]
    tests = subprocess.run([sys.executable, "-m", "pytest", "-m", "cuda", *files], check=False)

    ours, theirs = ltc_seconds("cuda")
    times = [f"{1e3 * ours:.2f} ms", f"{1e3 * theirs:.0f} ms", f"{theirs / ours:.0f}"]
    print_table(["LTC forward and backward", "`ncps`", "Ratio"], [times])
    rows = []
    for overrides in RUNS:
        run = train(f"device=cuda {overrides}", most_seconds=90)
        speed, log = run.summary["steps_per_second"], (run.folder / "train.log").read_text()
        hovers = [f"{step / speed:.1f} s" for step, _, value in curve(run) if value >= HOVERING]
        figures = f"{speed:,.0f}", [*hovers, "never"][0], f"{score(run, 200)['success_rate']:.3f}"
        rows.append([f"`{overrides}`", f"{run.seconds:.0f} s", *figures, log.count(" WARNING ")])
    header = ["Whole command", "Steps/s", "Training until it hovers", "Success", "Warnings"]
    print_table(["`rl-train device=cuda`", *header], rows)
    print(TARGETS)
    sys.exit(tests.returncode)


if __name__ == "__main__":
    main()
