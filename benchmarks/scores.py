"""Trains and scores the runs in scores.yaml, one on each core, and prints a table for each entry.

An argument names a table. With TABLE:TEXT, only the runs whose keys contain the text are made.
"""

import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial, reduce
from itertools import islice
from operator import getitem
from pathlib import Path
from typing import Any

import torch
import yaml

import rl_runner
from benchmarks import tasks
from benchmarks.runs import curve, in_workers, interval, print_table, train_here
from rl_runner.backends.machine import hardware


@dataclass
class Table:
    """scores.yaml describes these fields."""

    runs: list[str]
    seeds: list[int]
    episodes: int
    keys: str = ""
    columns: dict[str, str] = field(default_factory=lambda: {"Return": "return_mean"})
    digits: int = 0
    baselines: bool = False
    learnt: float | None = None


def measure(table: Table, job: tuple[str, int]) -> dict[str, Any]:
    """Train one seed. Return its summary, and a number for each column and each player."""
    run, seed = job
    summary = train_here(f"{table.keys} {run} seed={seed}".replace("SEED", str(seed)))

    @cache
    def result(keys: str) -> dict[str, Any]:
        baselines = table.baselines and job == (table.runs[0], table.seeds[0])
        settings = {"episodes": table.episodes, "threads": 1, "trust": True, "baselines": baselines}
        found = rl_runner.evaluate(summary["out"], keys, **settings)
        return found | found["metrics"] | {"summary": summary}

    numbers: dict[str, list[float]] = {"policy": []}
    for column in table.columns.values():
        metric, _, keys = column.partition(" ")
        if hasattr(tasks, metric):
            numbers["policy"].append(getattr(tasks, metric)(summary["out"], table.episodes))
            continue
        numbers["policy"].append(reduce(getitem, metric.split("."), result(keys)))
        for name, metrics in result(keys).get("baselines", {}).items():
            numbers.setdefault(name, []).append(metrics.get(metric))
    return summary | {"numbers": numbers}


def cell(values: list[float | None], digits: int) -> str:
    if None in values:
        return ""
    by_seed = ", ".join(f"{value:.{digits}f}" for value in values)
    return f"{interval(values, digits)} ({by_seed})" if len(values) == 5 else by_seed


def learnt_at(summary: dict[str, Any], goal: float) -> str:
    points = curve(Path(summary["out"]))
    return next((f"{s:,} ({took:.0f} s)" for s, took, score in points if score >= goal), "never")


def rows(table: Table) -> Iterator[list[str]]:
    jobs = [(run, seed) for run in table.runs for seed in table.seeds]
    finished, baselines = in_workers(partial(measure, table), jobs), {}
    for run in table.runs:
        seeds = list(islice(finished, len(table.seeds)))
        columns = zip(*(each["numbers"].pop("policy") for each in seeds), strict=True)
        baselines |= seeds[0]["numbers"]
        cost = f"{seeds[0]['steps']:,}", f"{statistics.median(s['seconds'] for s in seeds):.0f} s"
        row = [f"`{run}`", *cost, *(cell(list(values), table.digits) for values in columns)]
        if table.learnt is not None:
            row.append(", ".join(learnt_at(each, table.learnt) for each in seeds))
        # A run that learns should have no diagnosis and no spikes, so this checks the presets too.
        causes = {cause for each in seeds for cause in each["diagnosis"]}
        spikes = sum(each["spikes"] for each in seeds)
        yield [*row, ", ".join([*causes, *[f"{spikes} spikes"] * bool(spikes)])]
    for name, numbers in baselines.items():
        yield [f"`{name}`", "", "", *(cell([number], table.digits) for number in numbers)]


def main() -> None:
    tables = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())
    chosen = [argument.partition(":") for argument in sys.argv[1:]]
    if not chosen or any(name not in tables for name, _, _ in chosen):
        sys.exit(f"Name one or more of these tables: {', '.join(tables)}.")
    print(hardware(torch.device("cpu")), end="\n\n")
    for name, _, text in chosen:
        table = Table(**tables[name])
        table.runs = [run for run in table.runs if text in run]
        print(f"{name}: seeds {table.seeds}, {table.episodes} episodes each\n")
        learnt = [] if table.learnt is None else [f"Steps to {table.learnt:g}"]
        title = f"`rl-train {table.keys}`"
        print_table([title, "Steps", "Time", *table.columns, *learnt, "Warnings"], rows(table))


if __name__ == "__main__":
    main()
