"""FlashSAC with its defaults, beside SB3's SAC, and with goals, demonstrations and a memory.

The parts are halfcheetah, hopper, walker2d, horizon, race, maze and memory.
"""

import csv
import os
from functools import partial

from benchmarks.runs import (
    Finished,
    curve,
    new_folder,
    print_table,
    run_parts,
    score,
    side_by_side,
    train,
)

SEEDS = (1, 2, 3)  # The defaults were tuned on seeds from 100 up.
MOST_SECONDS = 1800
HEADER = ["rl-train algo=flash_sac", "Score by seed", "Longest run", "Most memory"]
MAZE = "env=point_maze eval.every=5000 eval.episodes=20"
RACE = "env=pendulum threads=1 steps=2e4 stop.score=-200 eval.every=500 eval.episodes=20"


def seeded(overrides: str) -> list[Finished]:
    def work(seed: int) -> Finished:
        return train(f"algo=flash_sac {overrides} seed={seed}", MOST_SECONDS)

    return side_by_side(work, SEEDS)


def row(overrides: str, runs: list[Finished], scores: list[str]) -> list[str]:
    seconds, megabytes = max(run.seconds for run in runs), max(run.peak_megabytes for run in runs)
    return [f"`{overrides}`", ", ".join(scores), f"{seconds:.0f} s", f"{megabytes:.0f} MB"]


def returns(overrides: str, episodes: int) -> None:
    runs = seeded(overrides)
    results = [score(run, episodes, "env.num_envs=10") for run in runs]
    scores = [f"{result['return_mean']:.0f} ± {result['return_std']:.0f}" for result in results]
    print_table(HEADER, [row(overrides, runs, scores)])
    for run in runs:
        print(", ".join(f"{v:.0f} at {step:,} steps, {took:.0f} s" for step, took, v in curve(run)))


def race() -> None:
    """Each learner has its own preset, and the machine to itself."""
    rows = []
    for seed in SEEDS:
        for algo in ("flash_sac", "sac"):
            run = train(f"algo={algo} {RACE} seed={seed}")
            took = run.summary["training_seconds"], run.summary["seconds"], run.seconds
            fresh = f"{score(run, 200, 'env.num_envs=20')['return_mean']:.0f}"
            steps = f"{run.summary['steps']:,}" if run.summary["stopped_by"] else "never"
            rows.append([seed, f"`{algo}`", steps, *(f"{each:.1f} s" for each in took), fresh])
    times = ["Training", "With evaluations", "Whole command"]
    print_table(["Seed", "algo", "Steps to -200", *times, "On fresh episodes"], rows)


def steps_to_succeed(run: Finished) -> str:
    with (run.folder / "metrics.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if float(row["eval/success"] or 0) >= 0.9]
    return f"{int(rows[0]['step']) // 1000}k" if rows else "never"


def maze() -> None:
    """The demonstrations are twenty episodes of the first run with hindsight."""
    os.environ["MINARI_DATASETS_PATH"] = str(new_folder())

    def measured(keys: str) -> list[str]:
        runs = seeded(f"{MAZE} {keys}")
        if not keys:
            score(runs[0], 20, "seed=7 record=maze-v0")
        scores = [f"{score(run, 100, 'env.num_envs=10')['success']:.2f}" for run in runs]
        return [*row(keys, runs, scores), ", ".join(map(steps_to_succeed, runs))]

    changes = ("", "algo.hindsight=false", "algo.hindsight=false algo.demonstrations=maze-v0")
    print_table([*HEADER, "First evaluation at 0.9"], map(measured, changes))


if __name__ == "__main__":
    run_parts(
        {
            "halfcheetah": partial(returns, "env=halfcheetah steps=1e5", 20),
            "hopper": partial(returns, "env=hopper steps=3e5", 20),
            "walker2d": partial(returns, "env=walker2d steps=3e5", 20),
            "horizon": partial(returns, "env=walker2d steps=3e5 algo.gamma=0.995", 20),
            "race": race,
            "maze": maze,
            "memory": partial(returns, "env=pendulum_novel network=gru steps=6e4", 200),
        }
    )
