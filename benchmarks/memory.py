"""Tasks that need memory, with their presets. The parts are drone, pendulum and popgym."""

from collections.abc import Sequence

from benchmarks.runs import in_workers, print_table, run_parts, score_here, train_here

SEEDS = (1, 2, 3, 4, 5)  # The presets were tuned on seed 0.
PENDULUM_SEEDS = (6, 7, 8, 9, 10)  # Its preset was tuned on seeds 0 to 5.
EPISODES = 200
POPGYM_TASKS = ("PositionOnlyCartPoleEasy", "RepeatPreviousEasy", "RepeatFirstEasy")


def trained(overrides: str) -> dict[str, float]:
    run = train_here(f"algo=ppo {overrides}")
    return score_here(run, EPISODES) | {name: run[name] for name in ("steps", "seconds")}


def compare(commands: Sequence[str], metric: str, digits: int, seeds: Sequence[int]) -> None:
    def row(overrides: str) -> list[str]:
        results = in_workers(trained, [f"{overrides} seed={seed}" for seed in seeds])
        by_seed = ", ".join(f"{result[metric]:.{digits}f}" for result in results)
        cost = f"{results[0]['steps']:,} steps, {max(r['seconds'] for r in results):.0f} s"
        return [f"`{overrides}`", by_seed, cost]

    print_table(["rl-train algo=ppo", f"`{metric}` by seed", "Longest run"], map(row, commands))


def drone() -> None:
    compare([f"env=drone_blind network={n}" for n in ("ltc", "gru")], "success_rate", 3, SEEDS)


def pendulum() -> None:
    commands = [f"env=pendulum_novel network={n}" for n in ("ltc", "gru")]
    compare(commands, "return_mean", 0, PENDULUM_SEEDS)


def popgym() -> None:
    commands = [
        f"env=popgym env.id=popgym-{task}-v0 network={network}"
        for task in POPGYM_TASKS
        for network in ("gru", "mlp")
    ]
    compare(commands, "return_mean", 2, SEEDS[:3])


if __name__ == "__main__":
    run_parts({"drone": drone, "pendulum": pendulum, "popgym": popgym})
