"""How speed and memory change with the number of envs."""

from benchmarks.runs import print_table, train
from benchmarks.speed import SIZES, STEPS

NUM_ENVS = (64, 256, 1024, 4096, 16384)


def main() -> None:
    rows = []
    for count in NUM_ENVS:
        steps = max(4 * STEPS * count, 300_000)
        runs = [
            train(f"algo={algo} {SIZES} env.num_envs={count} steps={steps} eval.episodes=0")
            for algo in ("ppo_ltc", "ppo")
        ]
        cells = [
            f"{r.summary['steps_per_second']:,.0f} steps/s, {r.peak_megabytes:.0f} MB" for r in runs
        ]
        rows.append([f"{count:,}", *cells])
    print_table(["Envs", "`ppo_ltc`", "`ppo`"], rows)


if __name__ == "__main__":
    main()
