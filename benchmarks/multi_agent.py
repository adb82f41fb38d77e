"""Teams on spectrum sharing and on particle tasks. Arguments pick among the parts."""

from itertools import product

from benchmarks.runs import (
    FIVE_SEEDS,
    in_workers,
    interval,
    print_table,
    run_parts,
    score,
    score_here,
    side_by_side,
    spread,
    train,
    train_here,
)

EPISODES = 4000
PPO_SEEDS = (1, 2, 3)  # Its presets were tuned on seed 0.
METRICS = ("system_qoe", "semantic_qoe", "bit_qoe", "fairness")
SETTINGS = (
    "algo=maddpg",
    "algo=iddpg",
    "algo=maddpg env.lambda_rule=dynamic",
    "algo=maddpg algo.update_order=leader_follower",
    "algo=co_maddpg",
)


def ablation() -> None:
    def work(job: tuple[str, int]) -> tuple:
        run = train(f"env=spectrum {job[0]} seed={job[1]}")
        return run, score(run, EPISODES, "baselines=false")

    jobs = list(product(SETTINGS, FIVE_SEEDS))
    done = dict(zip(jobs, side_by_side(work, jobs), strict=True))
    rows = []
    for setting in SETTINGS:
        runs, results = zip(*(done[setting, seed] for seed in FIVE_SEEDS), strict=True)
        cells = [interval([result[name] for result in results], 3) for name in METRICS]
        worst = min(result["system_qoe"] for result in results)
        cost = f"{max(r.seconds for r in runs):.0f} s, {max(r.peak_megabytes for r in runs):.0f} MB"
        rows.append([f"`{setting}`", *cells, f"{worst:.3f}", cost])
    for name, metrics in score(runs[0], EPISODES)["baselines"].items():
        rows.append([f"`{name}`", *(f"{metrics[metric]:.3f}" for metric in METRICS), "", ""])
    print_table(["Policy", *METRICS, "Worst seed", "Costliest run"], rows)


def particle_return(overrides: str) -> float:
    return score_here(train_here(f"{overrides} steps=1e5 eval.every=5e4"), 300)["return_mean"]


def particles() -> None:
    """Compare joint critics with local ones, where one agent's reward depends on the others."""
    rows = []
    for task in ("mpe_speaker_listener", "mpe_spread"):
        row = [f"`{task}`"]
        for algo in ("maddpg", "iddpg"):
            jobs = [f"algo={algo} env={task} seed={1 + seed}" for seed in FIVE_SEEDS]
            returns = in_workers(particle_return, jobs)
            row += [interval(returns, 1), ", ".join(f"{value:.1f}" for value in returns)]
        rows.append(row)
    print_table(["Task", "`maddpg`", "By seed", "`iddpg`", "By seed"], rows)


def ppo() -> None:
    def work(job: tuple[str, str, int]) -> tuple:
        run = train("{} algo={} seed={}".format(*job))
        return run, score(run, EPISODES if "spectrum" in job[0] else 1000, "baselines=false")

    tasks, algos = (
        ("env=spectrum", "env=pettingzoo env.id=mpe2.simple_spread_v4"),
        ("mappo", "ippo"),
    )
    jobs = list(product(tasks, algos, PPO_SEEDS))
    done = dict(zip(jobs, side_by_side(work, jobs), strict=True))
    rows = []
    for task, algo in product(tasks, algos):
        runs, results = zip(*(done[task, algo, seed] for seed in PPO_SEEDS), strict=True)
        scores, digits = [result["score"] for result in results], 3 if "spectrum" in task else 1
        by_seed = ", ".join(f"{value:.{digits}f}" for value in scores)
        cost = f"{max(r.seconds for r in runs):.0f} s, {max(r.peak_megabytes for r in runs):.0f} MB"
        steps = f"{runs[0].summary['steps']:,}"
        rows.append([f"`algo={algo} {task}`", steps, spread(scores, digits), by_seed, cost])
    print_table(["Command", "Steps", "Score", "By seed", "Costliest run"], rows)


if __name__ == "__main__":
    run_parts({"ablation": ablation, "particles": particles, "ppo": ppo})
