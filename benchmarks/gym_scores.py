"""The ready Gymnasium tasks with their presets. Arguments pick the commands that contain them."""

import statistics
import sys
from typing import Any

from benchmarks.runs import SEEDS, print_table, score, side_by_side, train, verdict

EPISODES = 100
TARGETS = {
    "algo=ppo env=cartpole steps=1e5": 490,
    "algo=ppo env=pendulum steps=1e5": -200,
    "algo=ppo env=acrobot steps=1e6": -90,
    "algo=ppo env=lunarlander steps=1e6": 220,
    "algo=sac env=pendulum steps=2e4": -180,
    "algo=td3 env=pendulum steps=2e4": -180,
    "algo=sac_discrete env=cartpole steps=1e5": 475,
    "algo=ppo_ltc env=cartpole_novel steps=5e5": 450,
    "algo=ppo_cfc env=cartpole_novel steps=5e5": 450,
    "algo=ppo_lstm env=cartpole_novel steps=5e5": 450,
    "algo=ppo network=gru env=cartpole_novel steps=5e5": 450,
}
# These run once each, and stand beside the scores in RL Baselines3 Zoo's benchmark.md.
PUBLISHED = {
    "algo=ppo env=halfcheetah steps=1e6": "5819 ± 664",
    "algo=ppo env=hopper steps=1e6": "2410 ± 10",
    "algo=ppo network=gru env=pendulum_novel steps=3e5": "-218 ± 140",
    "algo=ppo_ltc env=pendulum_novel steps=3e5": "-218 ± 140",
}


def run(job: tuple[str, int]) -> dict[str, Any]:
    overrides, seed = job
    result = score(train(f"{overrides} seed={seed} threads=1"), EPISODES)
    print(f"{overrides} seed={seed}: {describe(result)}", file=sys.stderr, flush=True)
    return result


def describe(result: dict[str, Any]) -> str:
    return f"{result['return_mean']:.0f} ± {result['return_std']:.0f}"


def chosen(commands: dict[str, Any]) -> list[str]:
    return [line for line in commands if any(word in line for word in sys.argv[1:] or [""])]


def main() -> None:
    jobs = [(overrides, SEEDS[0]) for overrides in chosen(PUBLISHED)]
    jobs += [(overrides, seed) for overrides in chosen(TARGETS) for seed in SEEDS]
    results = dict(zip(jobs, side_by_side(run, jobs), strict=True))

    rows = []
    for overrides in chosen(TARGETS):
        by_seed, target = [results[overrides, seed] for seed in SEEDS], TARGETS[overrides]
        returns = [result["return_mean"] for result in by_seed]
        ending = f"{statistics.mean(returns):.0f}", f"{target}, {verdict(min(returns) >= target)}"
        rows.append([f"`{overrides}`", *map(describe, by_seed), *ending])
    print_table(["Command", *(f"Seed {s}" for s in SEEDS), "Mean", "Target, each seed"], rows)
    print_table(
        ["Command", f"Seed {SEEDS[0]}", "Published"],
        [[f"`{o}`", describe(results[o, SEEDS[0]]), PUBLISHED[o]] for o in chosen(PUBLISHED)],
    )


if __name__ == "__main__":
    main()
