"""Teams on spectrum sharing and on particle tasks. Arguments pick among the parts."""

from itertools import product

import torch

from benchmarks.runs import (
    FIVE_SEEDS,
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
from rl_runner.envs.spectrum.baselines import optimum
from rl_runner.envs.spectrum.config import SpectrumConfig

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


def system_qoe(overrides: str) -> float:
    return score_here(train_here(f"env=spectrum {overrides}"), EPISODES)["system_qoe"]


def cost_of_hidden_fading(episodes: int = 200, guesses: int = 8) -> float:
    """Return what the optimum loses if, like the agents, it knows only each group's mean fading.

    It then plays what is best over several guesses of how the users divide that fading.
    """
    torch.manual_seed(0)
    task, scores = SpectrumConfig(), []
    for knows_all in (True, False):
        env = task.build(episodes, training=False)
        for _ in range(task.episode_steps):
            channel = env.channel
            if not knows_all:
                draws = torch.empty(guesses, *channel.gain.shape).exponential_()
                gains = channel.gain.mean(2, keepdim=True) * draws / draws.mean(3, keepdim=True)
                channel = channel._replace(gain=torch.cat(list(gains), dim=2))
            step = env.step(optimum(task, channel))
        scores.append(float(step.metrics["system_qoe"].mean()))
    return scores[0] - scores[1]


def cooperation() -> None:
    """Find what holds the learners under the optimum on spectrum."""
    rows = []
    for setting in ("algo=maddpg env.fixed_lambda=1", "algo=mappo", "algo=ippo"):
        scores = in_workers(system_qoe, [f"{setting} seed={1 + seed}" for seed in FIVE_SEEDS])
        rows.append([f"`{setting}`", interval(scores, 3), ", ".join(f"{s:.3f}" for s in scores)])
    print_table(["Policy", "system_qoe", "By seed"], rows)
    print(f"Not knowing each user's fading costs the optimum {cost_of_hidden_fading():.3f}.")


def particle_return(overrides: str) -> float:
    return score_here(train_here(f"{overrides} steps=6e4 eval.every=3e4"), 300)["return_mean"]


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
    """This is the form of simple_spread with discrete actions."""

    def work(overrides: str) -> tuple:
        run = train(f"env=pettingzoo env.id=mpe2.simple_spread_v4 {overrides}")
        return run, score(run, 1000)["score"]

    rows = []
    for algo in ("mappo", "ippo"):
        jobs = [f"algo={algo} seed={seed}" for seed in PPO_SEEDS]
        runs, scores = zip(*side_by_side(work, jobs), strict=True)
        by_seed = ", ".join(f"{value:.1f}" for value in scores)
        cost = f"{max(r.seconds for r in runs):.0f} s, {max(r.peak_megabytes for r in runs):.0f} MB"
        rows.append([f"`algo={algo}`", f"{runs[0].summary['steps']:,}", by_seed, cost])
    print_table(["Command", "Steps", "Return by seed", "Costliest run"], rows)


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (ablation, cooperation, particles, ppo)})
