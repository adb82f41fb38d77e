"""Vector simulators against SB3 with RL Zoo's settings. Name `cartpole` or `pong` for one race."""

import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import rl_runner
from benchmarks.runs import new_folder, print_table, run_parts

SEEDS = range(1, 6)  # The preset was tuned on others.
SOLVED, EVALUATE_EVERY, EPISODES, MOST_STEPS = 475, 2048, 20, 100_000
PONG_ROLLOUT, PONG_ROLLOUTS, PONG_TURNS = 1024, 4, 2


def our_cartpole(seed: int) -> tuple[int, float]:
    """Return the steps and the seconds of training until an evaluation first reaches 475."""
    keys = f"algo=ppo env=cartpole_native device=cpu seed={seed} stop.score={SOLVED}"
    summary = rl_runner.train(
        f"{keys} eval.every={EVALUATE_EVERY} eval.episodes={EPISODES} out={new_folder()}"
    )
    return summary["steps"], summary["training_seconds"]


def sb3_cartpole(seed: int) -> tuple[int, float]:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)  # This is its faster setting, and ours.
    steps, seconds = 0, 0.0
    model = PPO(
        "MlpPolicy",
        make_vec_env("CartPole-v1", 8, seed),
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        learning_rate=lambda _: 1e-3 * (1 - steps / MOST_STEPS),
        clip_range=lambda _: 0.2 * (1 - steps / MOST_STEPS),
        seed=seed,
        device="cpu",
    )
    scoring = make_vec_env("CartPole-v1", EPISODES, seed + 1000)
    while steps < MOST_STEPS and evaluate_policy(model, scoring, EPISODES)[0] < SOLVED:
        began = time.perf_counter()
        model.learn(EVALUATE_EVERY, reset_num_timesteps=False)
        steps, seconds = model.num_timesteps, seconds + time.perf_counter() - began
    return steps, seconds


def cartpole() -> None:
    for contender in (our_cartpole, sb3_cartpole):
        contender(0)  # A first run also loads code.
    results = [(our_cartpole(seed), sb3_cartpole(seed)) for seed in SEEDS]
    rows = [
        [seed, *(f"{steps:,} steps, {seconds:.2f} s" for steps, seconds in pair)]
        for seed, pair in zip(SEEDS, results, strict=True)
    ]
    ours, theirs = (statistics.mean(s for _, s in side) for side in zip(*results, strict=True))
    rows.append(["Mean", f"{ours:.2f} s", f"{theirs:.2f} s"])
    print_table(["Seed", "Ours", "SB3"], rows)
    print(f"We take {ours / theirs:.2f} of SB3's time.\n")


def our_pong() -> float:
    keys = f"algo=ppo env=atari env.id=Pong steps={(1 + PONG_ROLLOUTS) * PONG_ROLLOUT} device=cpu"
    return rl_runner.train(f"{keys} eval.episodes=0 out={new_folder()}")["steps_per_second"]


def sb3_pong(in_workers: bool) -> float:
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

    kind = SubprocVecEnv if in_workers else DummyVecEnv
    games = make_atari_env("ale_py:PongNoFrameskip-v4", 8, seed=0, vec_env_cls=kind)
    sizes = {"n_steps": 128, "batch_size": 256, "n_epochs": 4}
    rates = {"learning_rate": 2.5e-4, "clip_range": 0.1, "ent_coef": 0.01}
    model = PPO("CnnPolicy", VecFrameStack(games, 4), device="cpu", **sizes, **rates)
    model.learn(PONG_ROLLOUT)  # Our own rate leaves out the first rollout too.
    began = time.perf_counter()
    model.learn(PONG_ROLLOUTS * PONG_ROLLOUT, reset_num_timesteps=False)
    seconds = time.perf_counter() - began
    games.close()
    return PONG_ROLLOUTS * PONG_ROLLOUT / seconds


def with_memory(function: Callable[..., float], *arguments: Any) -> tuple[float, float]:
    """Return the result and this process's peak megabytes, which leave out any workers."""
    return function(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def in_new_process(*call: Any) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(with_memory, *call).result()


def pong() -> None:
    contenders = {"Ours": (our_pong,), "SB3": (sb3_pong, False), "SB3 in workers": (sb3_pong, True)}
    turns = [[in_new_process(*call) for call in contenders.values()] for _ in range(PONG_TURNS)]
    sides = list(zip(*turns, strict=True))
    rates = [statistics.mean(rate for rate, _ in side) for side in sides]
    peaks = [max(peak for _, peak in side) for side in sides]
    rows = zip(contenders, map(round, rates), (f"{peak:.0f} MB" for peak in peaks), strict=True)
    print_table(["Pong", "Steps a second", "Peak memory"], rows)
    ratio = rates[0] / max(rates[1:])
    print(f"We are {ratio:.2f} times as fast.\n")


if __name__ == "__main__":
    run_parts(cartpole, pong)
