"""The default run on three seeds, and once in worker processes: its time, memory and success."""

from benchmarks.runs import SEEDS, print_table, score, train, verdict

EPISODES = 200
MOST_SECONDS, MOST_MEGABYTES, LEAST_SUCCESS = 90, 1500, 0.95


def main() -> None:
    train("steps=1")  # fills the kernels' cache
    rows = []
    for overrides in (*(f"seed={seed}" for seed in SEEDS), "seed=0 env.vectorize=subproc"):
        run = train(overrides)
        result = score(run, EPISODES)
        lean = run.seconds <= MOST_SECONDS and run.peak_megabytes < MOST_MEGABYTES
        rows.append(
            [
                f"`{overrides}`",
                f"{run.seconds:.0f} s",
                f"{run.peak_megabytes:.0f} MB",
                f"{result['success_rate']:.3f}",
                f"{result['final_distance']:.3f} m",
                f"{result['return_mean']:.0f} ± {result['return_std']:.0f}",
                verdict(
                    result["success_rate"] >= LEAST_SUCCESS and (lean or "subproc" in overrides)
                ),
            ]
        )
    header = [
        "Run",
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
