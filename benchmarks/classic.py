"""Each `classic` preset, on one seed. The tuned presets' scores come from the other benchmarks."""

from benchmarks.runs import print_table, score, side_by_side, train

# Each command has the episodes that score it, and the metric to show.
RUNS = {
    "algo=ppo_ltc env=drone3d steps=1e5": (200, "success_rate"),
    "algo=iddpg env=spectrum": (4000, "system_qoe"),
    "algo=sac_discrete env=trictrac steps=1e4": (1000, "win_rate"),
}


def row(overrides: str) -> list[str]:
    run, (episodes, metric) = train(f"{overrides} preset=classic threads=1"), RUNS[overrides]
    opponent = "env.opponent=random" if "trictrac" in overrides else ""
    result = score(run, episodes, f"baselines=false {opponent}")
    return [
        f"`{overrides}`",
        f"{run.summary['steps']:,} steps, {run.seconds:.0f} s",
        f"`{metric}` {result[metric]:.3f}",
        f"{result['return_mean']:.1f} ± {result['return_std']:.1f}",
    ]


if __name__ == "__main__":
    print_table(["Run", "Budget", "Score", "Return"], side_by_side(row, RUNS))
