"""What the commands cost in time and memory. The parts are listed at the end."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence

import numpy as np
import polars as pl
import psutil
import yaml

from benchmarks.runs import command, new_folder, print_table, run_parts, score, train

FRESH_SEEDS, EPISODES = range(40, 50), 200  # The main job's preset was tuned on lower seeds.
DATES, SESSION = 250, 390
LOAD_BARS = """
import resource, sys, time
from rl_runner.envs.execution.config import ExecutionConfig
began = time.monotonic()
ExecutionConfig(data=sys.argv[1]).prepare()
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(f"{time.monotonic() - began:.1f} s|{peak:.0f} MB", end="")
"""
LARGE_BUFFER = (
    "algo=flash_sac env=gym env.id=benchmarks.tasks:Noise env.num_envs=16 eval.episodes=0 "
    "+env.kwargs.max_episode_steps=200 algo.gradient_steps=1 algo.normalize_observation=false "
    "algo.buffer_size=51200 steps=51200"
)


def timed(name: str, arguments: str) -> float:
    began = time.monotonic()
    subprocess.check_call(command(name, arguments), stdout=subprocess.DEVNULL)
    return time.monotonic() - began


def summed_up(name: str, values: Sequence[float], digits: int) -> list[str]:
    median, low, high = (f"{pick(values):.{digits}f}" for pick in (statistics.median, min, max))
    return [name, median, f"{low} to {high}"]


def main_job() -> None:
    variables = os.environ | {"NUMBA_CACHE_DIR": str(new_folder())}
    cold = train("", variables=variables)
    runs = [train(f"seed={seed}", variables=variables) for seed in FRESH_SEEDS]
    results = [score(run, EPISODES) for run in runs]
    rows = [
        summed_up("Whole command, in seconds", [run.seconds for run in runs], 1),
        summed_up("Training, in seconds", [run.summary["training_seconds"] for run in runs], 1),
        summed_up("Peak memory, in MB", [run.peak_megabytes for run in runs], 0),
        summed_up("Success rate", [result["success_rate"] for result in results], 3),
        summed_up("Final distance, in m", [result["final_distance"] for result in results], 3),
        summed_up("Return", [result["return_mean"] for result in results], 0),
    ]
    print_table(["Figure", "Median", "Range"], rows)
    print(f"The first run, which compiles the kernels, takes {cold.seconds:.1f} s.\n")


def large_buffer() -> None:
    def row(keys: str) -> list[str]:
        before = psutil.Process().io_counters().write_chars  # Finished children count too.
        run = train(f"{LARGE_BUFFER} {keys}")
        written = f"{(psutil.Process().io_counters().write_chars - before) / 1e9:.2f} GB"
        return [f"`{keys}`", f"{run.peak_megabytes:.0f} MB", written, f"{run.seconds:.0f} s"]

    rows = map(row, ("checkpoint.replay=false", "checkpoint.replay=true"))
    print_table(["Ten saves of 2 GB", "Peak memory", "Written", "Whole command"], rows)


def report() -> None:
    """The 200 runs are copies of one, as 4 tasks of 10 settings of 5 seeds."""
    run, copies = train(""), new_folder()
    config = yaml.safe_load((run.folder / "config.yaml").read_text())
    for number in range(200):
        copy = copies / str(number)
        shutil.copytree(run.folder, copy, ignore=shutil.ignore_patterns("*.safetensors"))
        config["seed"], config["algo"]["n_epochs"] = number % 5, 1 + number // 5 % 10
        config["env"]["wind_scale"] = number // 50
        (copy / "config.yaml").write_text(yaml.safe_dump(config))
    seconds = timed("report", f"{copies} --out {copies}/report.html")
    print(f"A report on 200 runs takes {seconds:.1f} s.\n")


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


def bars() -> None:
    path, table = new_folder() / "bars.csv", made_up_bars(symbols=103)
    table.write_csv(path)
    cost = subprocess.check_output([sys.executable, "-c", LOAD_BARS, path], text=True).split("|")
    row = [f"{len(table):,}", f"{path.stat().st_size / 1e6:.0f} MB", *cost]
    print_table(["Minute bars", "CSV file", "Time to load", "Peak memory"], [row])


if __name__ == "__main__":
    run_parts(main_job, large_buffer, report, bars)
