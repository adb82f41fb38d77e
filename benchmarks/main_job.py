"""The default run on ten seeds: its time, memory and success."""

from benchmarks.runs import print_table, score, train, verdict

SEEDS, EPISODES = range(30, 40), 200  # The preset was tuned on lower seeds.
MOST_SECONDS, MOST_MEGABYTES, LEAST_SUCCESS = 25, 1500, 0.95


def main() -> None:
    train("steps=1")  # This fills the kernels' cache.
    rows = []
    for seed in SEEDS:
        run = train(f"seed={seed}")
        result = score(run, EPISODES)
        lean = run.seconds <= MOST_SECONDS and run.peak_megabytes < MOST_MEGABYTES
        rows.append(
            [
                seed,
                f"{run.seconds:.0f} s",
                f"{run.peak_megabytes:.0f} MB",
                f"{result['success_rate']:.3f}",
                f"{result['final_distance']:.3f} m",
                f"{result['return_mean']:.0f} ± {result['return_std']:.0f}",
                verdict(result["success_rate"] >= LEAST_SUCCESS and lean),
            ]
        )
    header = [
        "Seed",
        "Whole command",
        "Peak memory",
        "Success",
        "Final distance",
        "Return",
        "Targets",
    ]
    print_table(header, rows)


if __name__ == "__main__":
    main()
