"""Robot simulators against rsl_rl. The parts are mjlab, locomotion and iteration.

A curve has the returns of the training episodes, whose actions are sampled, on both sides.
"""

import csv
import statistics
import sys
import time
from contextlib import ExitStack, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks import peers
from benchmarks.runs import FIVE_SEEDS, in_workers, interval, print_table, run_parts, train_here
from benchmarks.speed import seconds_of
from benchmarks.tasks import PointMasses
from rl_runner.backends.machine import usable_cores, using_threads
from rl_runner.cli.arguments import plan_training
from rl_runner.run.learner import Learner

CARTPOLE = "env=mjlab env.id=Mjlab-Cartpole-Balance env.kwargs.episode_length_s=5 env.num_envs=64"
POINTS = "env=vector env.id=benchmarks.tasks:PointMasses"
QUARTERS, WINDOW_SHARE = (0.25, 0.5, 0.75, 1.0), 0.1


class Point(NamedTuple):
    steps: int
    seconds: float  # These count only collecting and learning.
    episodes: float
    total_return: float


def config_of(keys: str) -> Any:
    return plan_training(f"algo=ppo device=cpu {keys}".split(), None).config


def their_curve(keys: str) -> list[Point]:
    config = config_of(keys)
    torch.set_num_threads(1)
    with redirect_stdout(sys.stderr):
        env = peers.Tallied(config.env.build(config.env.num_envs, True).users_simulator())
    torch.manual_seed(config.seed)
    iterate, size = peers.rsl_rl(config, env), config.env.num_envs * config.algo.n_steps
    points, seconds = [], 0.0
    for steps in range(size, config.steps + size, size):
        seconds += seconds_of(partial(iterate, init_at_random_ep_len=steps == size))
        points.append(Point(steps, seconds, len(env.returns), sum(env.returns)))
        env.returns.clear()
    return points


def our_curve(keys: str) -> list[Point]:
    with Path(train_here(f"algo=ppo eval.episodes=0 {keys}")["out"], "metrics.csv").open() as file:
        rows = [{k: float(cell or 0) for k, cell in row.items()} for row in csv.DictReader(file)]
    return [
        Point(int(r["step"]), r["time/training_seconds"], n, n * r["rollout/return_mean"])
        for r in rows
        for n in [r["rollout/episodes"]]
    ]


def curve_of(job: tuple[bool, str]) -> list[Point]:
    return (our_curve if job[0] else their_curve)(job[1])


def return_at(points: list[Point], steps: float, window: float) -> float:
    recent = [point for point in points if steps - window < point.steps <= steps]
    episodes = sum(point.episodes for point in recent)
    return sum(point.total_return for point in recent) / episodes if episodes else -np.inf


def race(task: str, their_preset: str, steps: int, digits: int) -> None:
    """Our own settings get half the steps. Time is read off the mean curve of the five seeds."""
    sides = {
        "rsl_rl": (False, f"{their_preset} steps={steps}"),
        "Ours, with its settings": (True, f"{their_preset} steps={steps}"),
        "Ours, `preset=quick`": (True, f"preset=quick steps={steps // 2}"),
    }
    jobs = [(ours, f"{task} {keys} seed={s}") for ours, keys in sides.values() for s in FIVE_SEEDS]
    curves, window, rows = in_workers(curve_of, jobs), WINDOW_SHARE * steps, []
    for name in sides:
        seeds = [next(curves) for _ in FIVE_SEEDS]

        def returns(at: float, seeds: Any = seeds) -> list[float]:
            return [return_at(points, at, window) for points in seeds]

        if name == "rsl_rl":
            goal = statistics.mean(returns(steps))
        places = [share * steps for share in QUARTERS if share * steps <= seeds[0][-1].steps]
        cells = [interval(returns(at), digits) for at in places] + [""] * (4 - len(places))
        seconds = np.mean([[point.seconds for point in points] for points in seeds], axis=0)
        reached = [i for i, at in enumerate(seeds[0]) if np.mean(returns(at.steps)) >= goal]
        took = f"{seconds[reached[0]]:.1f} s" if reached else "never"
        rows.append([name, *cells, f"{seconds[-1]:.1f} s", took])
    marks = [f"At {share * steps:,.0f}" for share in QUARTERS]
    print_table([f"`{task}`", *marks, "Training", "To rsl_rl's final return"], rows)


def mjlab() -> None:
    race(CARTPOLE, "preset=tuned", 131_072, digits=2)


def locomotion() -> None:
    keys = f"{POINTS} env.num_envs=256 network.hidden_sizes=[64,64]"
    race(keys, "preset=locomotion", 614_400, digits=1)


class Timed(PointMasses):
    seconds = 0.0  # This sums the time that every instance has spent in its steps.

    def step(self, actions: torch.Tensor) -> Any:
        began = time.perf_counter()
        result = super().step(actions)
        Timed.seconds += time.perf_counter() - began
        return result


def own_seconds(iterate: peers.Iterate) -> float:
    before = Timed.seconds
    return seconds_of(iterate) - (Timed.seconds - before)


def iteration() -> None:
    """The two take turns, and each has the number of threads that suits it."""
    rows = []
    for sizes, envs in (("[64,64]", 64), ("[64,64]", 1024), ("[512,256,128]", 1024)):
        keys = f"preset=locomotion network.hidden_sizes={sizes} env.num_envs={envs}"
        config, medians = config_of(f"env=vector env.id={__name__}:Timed {keys}"), []
        with ExitStack() as cleanup:
            sides = (
                partial(Learner(config, cleanup, None).iterate, 0),
                peers.rsl_rl(config, Timed(envs)),
            )
            for threads in {1, usable_cores()}:
                with using_threads(threads):
                    turns = [list(map(own_seconds, sides)) for _ in range(9)]
                medians.append(np.median(turns[2:], axis=0))
        ours, theirs = 1000 * np.min(medians, axis=0)
        rows.append([sizes, envs, f"{ours:.0f} ms", f"{theirs:.0f} ms", f"{ours / theirs:.2f}"])
    print_table(["Layers", "Envs", "Ours", "rsl_rl", "Ratio"], rows)


if __name__ == "__main__":
    run_parts(mjlab, locomotion, iteration)
