"""PPO on MiniGrid and MinAtar with their presets. Arguments pick the commands that contain them."""

import resource
import statistics
import sys

from benchmarks.runs import print_table, score, train, verdict

EPISODES = 100
MOST_CPU_SECONDS = 600
# Each command has its target, and seeds that played no part in tuning its preset.
TARGETS = {"algo=ppo env=minigrid": (0.9, (1, 2, 3)), "algo=ppo env=minatar": (15, (4, 5, 6))}


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(overrides: str, seed: int) -> tuple[float, str]:
    """Return the score, and a cell of the table."""
    before = children_cpu_seconds()
    finished = train(f"{overrides} seed={seed} threads=1", most_seconds=6 * MOST_CPU_SECONDS)
    seconds = children_cpu_seconds() - before
    result = score(finished, EPISODES)
    cell = f"{result['return_mean']:.3g} ± {result['return_std']:.2g} in {seconds:.0f} CPU-s"
    print(f"{overrides} seed={seed}: {cell}", file=sys.stderr, flush=True)
    return result["return_mean"], cell


def main() -> None:
    # Each run inherits this limit, which means the same on a busy machine as on a quiet one.
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_CPU_SECONDS, MOST_CPU_SECONDS))
    rows = []
    for overrides, (target, seeds) in TARGETS.items():
        if any(word in overrides for word in sys.argv[1:] or [""]):
            scores, cells = zip(*(run(overrides, seed) for seed in seeds), strict=True)
            ending = f"{statistics.mean(scores):.3g}", f"{target}, {verdict(min(scores) >= target)}"
            rows.append([f"`{overrides}`", *cells, *ending])
    print_table(["Command", "First seed", "Second", "Third", "Mean", "Target, each seed"], rows)


if __name__ == "__main__":
    main()
