"""Order execution: what a teacher adds on endless days and on few, and how fast bars load."""

import subprocess
import sys
from itertools import product

import numpy as np
import polars as pl

from benchmarks.runs import (
    FIVE_SEEDS,
    in_workers,
    interval,
    new_folder,
    print_table,
    run_parts,
    score_here,
    side_by_side,
    train,
    train_here,
)

TRAINING_DAYS, WEIGHTS, TUNING_SEED = (30, 300, 3000), (0.01, 0.1, 1.0), 10
# Both students have the same steps, and the teacher has half as many more.
TAUGHT, ALONE = "algo=opd steps=1.2e5 algo.teacher_share=0.333", "algo=ppo steps=8e4"
DATES, SESSION = 250, 390
LOAD = """
import resource, sys, time
from rl_runner.envs.execution.config import ExecutionConfig
began = time.monotonic()
ExecutionConfig(data=sys.argv[1]).prepare()
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(f"{time.monotonic() - began:.1f} s|{peak:.0f} MB", end="")
"""


def teachers() -> None:
    """A run's own summary holds 2,000 days that played no part in choosing its checkpoint."""
    jobs = [f"algo={algo} seed={seed}" for algo, seed in product(("opd", "ppo"), FIVE_SEEDS)]
    jobs.append("algo=opd env.predictability=0")
    *runs, null = side_by_side(lambda job: train(f"env=execution {job}"), jobs)
    taught, alone = runs[:5], runs[5:]

    rows = []
    for name, group, field in (
        ("Teacher", taught, "teacher"),
        ("Student", taught, "eval"),
        ("Student with no teacher", alone, "eval"),
    ):
        results = [run.summary[field] for run in group]
        advantages = [result["metrics"]["pa_bps"] for result in results]
        rewards = [result["return_mean"] for result in results]
        by_seed = ", ".join(f"{advantage:.1f}" for advantage in advantages)
        cost = (
            f"{max(r.seconds for r in group):.0f} s, {max(r.peak_megabytes for r in group):.0f} MB"
        )
        rows.append([name, interval(advantages, 1), by_seed, interval(rewards, 3), cost])
    for name, baseline in runs[0].summary["eval"]["baselines"].items():
        rows.append(
            [f"`{name}`", f"{baseline['pa_bps']:.1f}", "", f"{baseline['return_mean']:.3f}", ""]
        )
    print_table(["Policy", "PA in bps", "By seed", "Reward", "Costliest run"], rows)

    metrics = {field: null.summary[field]["metrics"] for field in ("teacher", "eval")}
    print_table(
        ["With no predictability", "PA in bps ± its standard error"],
        [[name, f"{m['pa_bps']:.1f} ± {m['pa_bps_stderr']:.1f}"] for name, m in metrics.items()],
    )


def few_days_advantage(job: tuple[int, int, str]) -> float:
    """Each seed has its own training days. Tuning is scored on other days than those reported."""
    days, seed, learner = job
    market = f"env=execution env.training_days={days} env.market_seed={seed}"
    run = train_here(f"{market} {learner} seed={seed} eval.episodes=500 eval.every=2e4")
    return score_here(run, 2000, "seed=2" if seed == TUNING_SEED else "")["pa_bps"]


def few_days() -> None:
    rows = []
    for days in TRAINING_DAYS:
        students = [f"{TAUGHT} algo.distillation_weight={weight}" for weight in WEIGHTS]
        tried = in_workers(few_days_advantage, [(days, TUNING_SEED, each) for each in students])
        best = tried.index(max(tried))
        jobs = [(days, seed, learner) for learner in (students[best], ALONE) for seed in FIVE_SEEDS]
        found = in_workers(few_days_advantage, jobs)
        taught, alone = found[:5], found[5:]
        gains = [a - b for a, b in zip(taught, alone, strict=True)]
        cells = [interval(values, 1) for values in (taught, alone, gains)]
        rows.append([days, ", ".join(f"{value:.1f}" for value in tried), WEIGHTS[best], *cells])
    header = ["Days", f"Validation at {WEIGHTS}", "Weight", "Student", "No teacher", "Gain"]
    print_table(header, rows)


def made_up_bars(symbols: int) -> pl.DataFrame:
    random, count = np.random.default_rng(0), symbols * DATES * SESSION
    minutes = (1440 * np.arange(DATES)[:, None] + 570 + np.arange(SESSION)).ravel()
    stamps = np.tile(np.datetime64("2024-01-01", "ms") + 60_000 * minutes, symbols)
    price = (100 + random.normal(0, 0.1, count)).round(2)
    return pl.select(
        symbol=pl.format("S{}", pl.int_range(count) // (DATES * SESSION)),
        timestamp=pl.Series(stamps).dt.to_string("%F %T-04:00"),
        open=price,
        high=(price + 0.05).round(2),
        low=(price - 0.05).round(2),
        close=price,
        volume=random.integers(1, 10**5, count),
    )


def loading() -> None:
    rows, path = [], new_folder() / "bars.csv"
    for symbols in (26, 52, 103):
        made_up_bars(symbols).write_csv(path)
        cost = subprocess.check_output([sys.executable, "-c", LOAD, path], text=True).split("|")
        rows.append(
            [f"{symbols * DATES * SESSION:,}", f"{path.stat().st_size / 1e6:.0f} MB", *cost]
        )
    print_table(["Bars", "CSV file", "Time to load", "Peak memory"], rows)


if __name__ == "__main__":
    run_parts({"teachers": teachers, "few_days": few_days, "loading": loading})
