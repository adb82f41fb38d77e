"""When does a liquid network help? Five networks on the drone, plain and in three harder forms."""

import sys
from functools import cache
from typing import Any

from benchmarks.runs import SEEDS, Finished, print_table, score, side_by_side, spread, train

EPISODES = 200
TUNING_EPISODES = "seed=2"  # Learning rates are chosen on other episodes than those reported.
# This is the drone's preset for every network but the LTC, whose own run is shorter.
SAME_BUDGET = (
    "steps=2.5e6 env.num_envs=512 algo.n_minibatches=8 algo.n_epochs=3 algo.sequence_length=32 "
    "algo.gamma=0.98 algo.gae_lambda=0.97 algo.ent_coef=0.003"
)
LEARNING_RATES = {
    "mlp": (1e-3, 3e-3, 1e-2),
    "ltc": (1e-2, 2e-2, 4e-2),
    "cfc": (1e-3, 3e-3, 1e-2),
    "lstm": (1e-3, 3e-3, 1e-2),
    "gru": (1e-3, 3e-3, 1e-2),
}
# Each is the change to the task in training, then a further one in evaluation.
CONDITIONS = {
    "Plain": ("", ""),
    "Irregular intervals": ("env.interval_jitter=0.8", ""),
    "Hidden velocity": ("env.hide_velocity=true", ""),
    "Stronger wind": ("", "env.wind_scale=20"),
}


@cache
def trained(network: str, rate: float, seed: int, task: str) -> Finished:
    settings = f"network={network} algo.learning_rate={rate} seed={seed} {task}"
    return train(f"algo=ppo threads=1 {SAME_BUDGET} {settings}")


def tuning_return(job: tuple[str, float]) -> float:
    return score(trained(*job, SEEDS[0], ""), EPISODES, TUNING_EPISODES)["return_mean"]


def play_conditions(job: tuple[str, float, int]) -> list[dict[str, Any]]:
    results = [score(trained(*job, task), EPISODES, change) for task, change in CONDITIONS.values()]
    print(*job, [(r["return_mean"], r["success_rate"]) for r in results], file=sys.stderr)
    return results


def cell(results: tuple[dict[str, Any], ...]) -> str:
    success = sum(result["success_rate"] for result in results) / len(results)
    return f"{spread([result['return_mean'] for result in results])} ({success:.0%})"


def main() -> None:
    trials = [(network, rate) for network, rates in LEARNING_RATES.items() for rate in rates]
    returns = dict(zip(trials, side_by_side(tuning_return, trials), strict=True))
    print_table(
        ["Network", "Return at each learning rate"],
        [
            [f"`{network}`", ", ".join(f"{returns[network, r]:.0f} at {r:g}" for r in rates)]
            for network, rates in LEARNING_RATES.items()
        ],
    )

    best = [
        max(((n, r) for r in rates), key=returns.__getitem__) for n, rates in LEARNING_RATES.items()
    ]
    jobs = [(network, rate, seed) for network, rate in best for seed in SEEDS]
    results = dict(zip(jobs, side_by_side(play_conditions, jobs), strict=True))
    rows = []
    for network, rate in best:
        by_condition = zip(*(results[network, rate, seed] for seed in SEEDS), strict=True)
        rows.append([f"`{network}`", f"{rate:g}", *map(cell, by_condition)])
    print_table(["Network", "Learning rate", *CONDITIONS], rows)


if __name__ == "__main__":
    main()
