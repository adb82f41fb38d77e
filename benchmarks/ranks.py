"""Two ranks against one process on HalfCheetah, and an estimate for more ranks."""

import json
import math
import os
import shlex
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch

from benchmarks.runs import new_folder, print_table, train
from rl_runner.backends import ranks
from rl_runner.cli.train import main as rl_train

JOB = "algo=ppo env=halfcheetah threads=1 eval.every=0 eval.episodes=1 device=cpu"
ENVS, N_STEPS, ITERATIONS, TURNS = 16, 128, 30, 5  # A rank has the preset's envs.
# Each has its latency in seconds and its bytes a second. These are assumed, and not measured.
NETWORKS = {"10 Gb Ethernet": (50e-6, 1.25e9), "100 Gb InfiniBand": (5e-6, 12.5e9)}


def sizes(count: int) -> str:
    return f"env.num_envs={count * ENVS} steps={count * ENVS * N_STEPS * ITERATIONS}"


def counted_rank(out: Path) -> None:
    """Train as one rank, and note the bytes and seconds of each gradient's exchange."""
    calls: list[tuple[int, float]] = []
    add_up = ranks.add_up

    def counted(message: torch.Tensor) -> None:
        began = time.perf_counter()
        add_up(message)
        calls.append((message.nbytes, time.perf_counter() - began))

    ranks.add_up = counted
    rl_train()
    if os.environ["RANK"] == "0":
        out.write_text(json.dumps(calls))


def two_ranks() -> tuple[float, list[tuple[int, float]]]:
    """Return the steps a second, and rank 0's exchanges."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    folder, calls = new_folder(), new_folder() / "calls.json"
    torchrun = f"-m torch.distributed.run --master-addr 127.0.0.1 --master-port {port}"
    line = f"{torchrun} --nproc-per-node 2 -m benchmarks.ranks {JOB} {sizes(2)} out={folder}"
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CALLS": str(calls)}
    subprocess.check_output([sys.executable, *shlex.split(line)], env=variables)
    summary = json.loads((folder / "summary.json").read_text())
    return summary["steps_per_second"], json.loads(calls.read_text())


def exchange_seconds(count: int, size: float, latency: float, bandwidth: float) -> float:
    """N ranks add up a small message in log2(N) hops, each with all of its bytes."""
    return math.log2(count) * (latency + size / bandwidth)


def main() -> None:
    alone, together = [], []
    for _ in range(TURNS):
        alone.append(train(f"{JOB} {sizes(1)}").summary["steps_per_second"])
        rate, calls = two_ranks()
        together.append(rate)
    one, two = statistics.median(alone), statistics.median(together)
    ratios = ", ".join(f"{b / a:.2f}" for a, b in zip(alone, together, strict=True))
    print(f"One process: {one:,.0f} steps/s. Two ranks: {two:,.0f}. By turn: {ratios}.")
    work, count = ENVS * N_STEPS / one, len(calls) / ITERATIONS
    size = statistics.mean(size for size, _ in calls)
    # The slower exchanges include a wait for the other rank.
    quick = statistics.quantiles([seconds for _, seconds in calls], n=10)[0]
    print(
        f"An iteration is {1e3 * work:.0f} ms of work, and {count:.0f} exchanges of "
        f"{size / 1e3:.0f} kB. A tenth of those take under {1e6 * quick:.0f} µs.\n"
    )
    networks = {"gloo on this machine's loopback": (quick, float("inf"))} | NETWORKS
    rows = []
    for name, network in networks.items():
        row = [name]
        for many in (8, 64):
            exchanging = count * exchange_seconds(many, size, *network)
            row += [f"{1e3 * exchanging:.0f} ms", f"{many * work / (work + exchanging):.1f}"]
        rows.append(row)
    columns = [f"{n} ranks, {figure}" for n in (8, 64) for figure in ("exchanging", "speed-up")]
    print_table(["Network", *columns], rows)


if __name__ == "__main__":
    if "CALLS" in os.environ:
        counted_rank(Path(os.environ["CALLS"]))
    else:
        main()
