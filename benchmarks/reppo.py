"""REPPO: whether it learns at any scale of reward, beside the others, and without its parts."""

from benchmarks.runs import (
    FIVE_SEEDS,
    curve,
    in_workers,
    interval,
    print_table,
    run_parts,
    score,
    score_here,
    side_by_side,
    train,
    train_here,
)

SCALED = "env.wrappers=[{{_target_:benchmarks.wrappers.ScaledReward,factor:{}}}]"
CHECKS = (
    *(f"env=pendulum seed={seed}" for seed in FIVE_SEEDS),
    *(f"env=pendulum {SCALED.format(factor)}" for factor in (100, 0.01)),
    "preset=none env=gym env.id=InvertedPendulum-v5 steps=3e4 threads=1 eval.episodes=5",
    "env=hopper",
)
# Each task has the return that counts as learnt, and the episodes that give its final score.
TASKS = {"halfcheetah": (2000, 20), "drone3d": (380, 200), "pendulum": (-250, 100)}
ABLATIONS = ("", "algo.critic=scalar", "algo.aux_coef=0", "network.norm=none")
ALGOS = ("reppo", "ppo", "sac", "flash_sac")
# These have no preset, so they have their own defaults, and a budget that fits in ten minutes.
BUDGETS = {
    ("halfcheetah", "sac"): "steps=2e4 env.num_envs=4 algo.learning_starts=2000 eval.episodes=5",
    ("drone3d", "sac"): (
        "steps=1.5e5 env.num_envs=16 algo.gradient_steps=2 algo.gamma=0.98 eval.episodes=100"
    ),
    ("halfcheetah", "flash_sac"): "steps=1e5 eval.episodes=5",
    ("drone3d", "flash_sac"): "steps=1.5e5 eval.episodes=100",
    ("pendulum", "flash_sac"): "steps=2e4",
}


def checks() -> None:
    def work(overrides: str) -> list[object]:
        run = train(f"algo=reppo {overrides}")
        result = score(run, 100, "trust=true")
        figure = f"{result['return_mean']:.4g} ± {result['return_std']:.3g}"
        return [f"`{overrides}`", run.summary["steps"], f"{run.seconds:.0f} s", figure]

    print_table(
        ["rl-train algo=reppo", "Steps", "Whole command", "Return"], side_by_side(work, CHECKS)
    )


def comparison() -> None:
    def work(job: tuple[str, str]) -> list[object]:
        task, algo = job
        goal, episodes = TASKS[task]
        run = train(f"algo={algo} env={task} threads=1 {BUDGETS.get(job, '')}")
        result = score(run, episodes)
        figure = f"{result['return_mean']:.0f} ± {result['return_std']:.0f}"
        if "success_rate" in result:
            figure += f" ({result['success_rate']:.0%})"
        passed = [
            f"{step:,} steps, {took:.0f} s" for step, took, value in curve(run) if value >= goal
        ]
        cost = f"{run.summary['steps']:,} steps, {run.seconds:.0f} s, {run.peak_megabytes:.0f} MB"
        return [f"`{task}`", f"`{algo}`", f"{goal}: {[*passed, 'never'][0]}", cost, figure]

    jobs = [(task, algo) for task in TASKS for algo in ALGOS]
    print_table(
        ["Task", "Algorithm", "First passes", "Whole run", "Return"], side_by_side(work, jobs)
    )


def ablated_return(overrides: str) -> float:
    run = train_here(f"algo=reppo env=halfcheetah steps=6e4 eval.episodes=0 {overrides}")
    return score_here(run, 10)["return_mean"]


def ablations() -> None:
    rows = []
    for change in ABLATIONS:
        returns = in_workers(ablated_return, [f"{change} seed={1 + seed}" for seed in FIVE_SEEDS])
        by_seed = ", ".join(f"{value:.0f}" for value in returns)
        rows.append([f"`{change}`" if change else "None", interval(returns, 0), by_seed])
    print_table(["Change", "Return", "By seed"], rows)


if __name__ == "__main__":
    run_parts({"checks": checks, "comparison": comparison, "ablations": ablations})
