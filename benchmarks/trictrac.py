"""Trictrac: the engine's speed, the default run, other learners, and self-play.

Arguments pick among the parts: engine, default, look_ahead, others, self_play.
"""

import sys
import time

import torch

from benchmarks.runs import SEEDS, Finished, print_table, score, side_by_side, train, verdict
from rl_runner.envs.trictrac.config import TrictracConfig

GAMES, LOOK_AHEAD_GAMES = 1000, 400
DEFAULT = "algo=sac_discrete env=trictrac"
OTHERS = (f"{DEFAULT} network=mlp", "algo=ppo env=trictrac")
SELF_PLAY = f"{DEFAULT} env.opponent=self steps=1.6e6"
SELF_PLAY_SECONDS = 1200
HEADER = ["Run", "Whole command", "Peak memory", "Against `random`", "Against `heuristic`"]


def engine() -> None:
    """Time the agent's decisions in the batched task, with their observations and masks."""
    torch.set_num_threads(1)
    env = TrictracConfig(opponent="random").build(1024, training=True)
    observation, random = env.reset(0), env.baselines()["random"]
    env.step(random(observation))  # The first step may compile.
    began = time.perf_counter()
    for _ in range(1000):
        observation = env.step(random(observation)).observation
    speed = 1000 * env.num_envs / (time.perf_counter() - began)
    print(f"{speed:,.0f} of the agent's decisions a second, and as many of its opponent's.")
    print(f"Target of 200,000 for both sides together: {verdict(2 * speed >= 200_000)}.\n")


def against(run: Finished, opponent: object, games: int = GAMES) -> str:
    result = score(run, games, f"env.opponent={opponent} baselines=false")
    error = 100 * result["win_rate_stderr"]
    return f"{result['win_rate']:.1%} ± {error:.1f} ({result['hole_difference']:+.1f})"


def row(name: str, run: Finished) -> list[str]:
    cost = f"{run.seconds:.0f} s", f"{run.peak_megabytes:.0f} MB"
    return [f"`{name}`", *cost, against(run, "random"), against(run, "heuristic")]


def default() -> None:
    print_table(HEADER, [row(f"seed={s}", train(f"{DEFAULT} seed={s}")) for s in SEEDS])


def look_ahead() -> None:
    """`env.opponent=self` is the same network, without the look-ahead."""
    run = train(f"{DEFAULT} seed=0 threads=1")
    print_table(["Against itself"], [[against(run, "self look_ahead=true", LOOK_AHEAD_GAMES)]])


def others() -> None:
    print_table(HEADER, side_by_side(lambda line: row(line, train(f"{line} threads=1")), OTHERS))


def self_play() -> None:
    run = train(SELF_PLAY, SELF_PLAY_SECONDS)
    cells = [*row(SELF_PLAY, run), against(run, train(f"{DEFAULT} seed=0").folder)]
    print_table([*HEADER, "Against the default run"], [cells])


if __name__ == "__main__":
    for part in (engine, default, look_ahead, others, self_play):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
