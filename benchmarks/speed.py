"""Speed against peers, in one run: the fused LTC against ncps, and PPO against SB3's."""

import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from ncps.torch import LTC
from ncps.wirings import AutoNCP
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

import rl_runner
from benchmarks.runs import command, print_table, train, verdict
from rl_runner.agents import Runtime
from rl_runner.backends.machine import hardware, usable_cores, using_threads
from rl_runner.cli.api import plan_training
from rl_runner.networks.ltc import Ltc
from rl_runner.run.config import RunConfig

COPIES, STEPS, BATCH, EPOCHS = 512, 32, 2048, 3
SIZES = f"env.num_envs={COPIES} algo.n_steps={STEPS} algo.batch_size={BATCH} algo.n_epochs={EPOCHS}"
ROUNDS = 7  # the learners take turns, so that a noisy spell cannot favour one
SMALL_HEADS = {"net_arch": {"pi": [], "vf": [64]}}

Iterate = Callable[[], object]


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - began


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    work()  # it may compile
    return statistics.median(seconds_of(work) for _ in range(repeats))


def best_over_threads(measure: Callable[[], float]) -> float:
    """The highest speed of one thread and of all."""
    speeds = []
    for threads in {1, usable_cores()}:
        with using_threads(threads):
            speeds.append(measure())
    return max(speeds)


def ltc_seconds(device: str = "cpu") -> tuple[float, float]:
    """Ours, then ncps's: forward and backward on 256 sequences of 32 steps."""
    theirs = LTC(12, AutoNCP(48, 32), batch_first=False)
    ours = Ltc(theirs.rnn_cell).to(device)
    theirs.to(device)
    with torch.device(device):
        x, state = torch.rand(32, 256, 12, requires_grad=True), torch.zeros(256, 48)
        first, elapsed = torch.zeros(32, 256, dtype=torch.bool), torch.ones(32, 256)

    def run_ours() -> None:
        ours(x, state, first, elapsed)[0].sum().backward()

    def run_theirs() -> None:
        theirs(x, state)[0].sum().backward()

    return (
        1 / best_over_threads(lambda: 1 / median_seconds(run_ours, 30)),
        1 / best_over_threads(lambda: 1 / median_seconds(run_theirs, 5)),
    )


class FreeEnv(VecEnv):
    """The drone's shapes at no cost. Copies end in turn, each after `episode_steps`, or never."""

    def __init__(self, episode_steps: int | None) -> None:
        super().__init__(COPIES, Box(-np.inf, np.inf, (12,)), Box(-1, 1, (4,)))
        self.observation = np.random.default_rng(0).normal(size=(COPIES, 12)).astype(np.float32)
        self.infos: list[dict[str, Any]] = [{} for _ in range(COPIES)]
        self.clocks, self.episode_steps = np.arange(COPIES), episode_steps

    def reset(self) -> np.ndarray:
        return self.observation

    def step_wait(self) -> Any:
        self.clocks += 1
        ended = self.clocks % self.episode_steps == 0 if self.episode_steps else self.clocks < 0
        return self.observation, self.observation[:, 0].copy(), ended, self.infos

    def get_attr(self, *_arguments: Any) -> list[Any]:
        return [None] * COPIES

    step_async = close = set_attr = env_method = env_is_wrapped = get_attr


def ours(overrides: str) -> tuple[Iterate, RunConfig]:
    """Always with the real simulator."""
    config = plan_training(overrides.split(), None).config
    env = config.env.build(config.env.num_envs, training=True)
    policy = config.algo.build_policy(env.spec, config.network)
    agent = config.algo.build_agent(policy, env, Runtime(torch.device("cpu"), seed=0))
    return lambda: agent.iterate(progress=0), config


def peer(algorithm: type, policy: str, env: VecEnv, config: Any, **network: Any) -> Iterate:
    """With our sizes."""
    sizes = {name: getattr(config.algo, name) for name in ("n_steps", "batch_size", "n_epochs")}
    model = algorithm(policy, env, policy_kwargs=network, device="cpu", **sizes)
    return lambda: model.learn(config.algo.n_steps * env.num_envs, reset_num_timesteps=False)


def race(config: Any, learners: list[Iterate]) -> list[float]:
    """Steps a second, each on its better thread count."""
    thread_counts = sorted({1, usable_cores()})
    seconds = np.empty((1 + ROUNDS, len(thread_counts), len(learners)))
    for turn, choice, learner in np.ndindex(seconds.shape):
        with using_threads(thread_counts[choice]):
            seconds[turn, choice, learner] = seconds_of(learners[learner])
    rollout = config.algo.n_steps * config.env.num_envs
    return (rollout / np.median(seconds[1:], axis=0).min(axis=0)).tolist()


def races() -> Iterator[tuple[str, float, float, float | None]]:
    """The work, our speed, the peer's, and any target."""
    from sb3_contrib import RecurrentPPO  # here, because the GPU check does without it

    iterate, config = ours(f"algo=ppo_ltc {SIZES}")
    lstm = {"lstm_hidden_size": 48, "enable_critic_lstm": False}
    peers = [
        peer(RecurrentPPO, "MlpLstmPolicy", FreeEnv(episode_steps), config, **lstm, **heads)
        for heads, episode_steps in (({}, 500), (SMALL_HEADS, None))
    ]
    longer, _ = ours(f"algo=ppo_ltc {SIZES} algo.sequence_length={STEPS}")
    speed, with_longer, usual, leanest = race(config, [iterate, longer, *peers])
    yield "`ppo_ltc` on the drone, against RecurrentPPO", speed, usual, 6
    yield f"The same, with our gradients through all {STEPS} steps", with_longer, usual, None
    yield "The same, with the peer's heads cut and its episodes endless", speed, leanest, None

    iterate, config = ours(f"algo=ppo {SIZES}")
    speed, theirs = race(config, [iterate, peer(PPO, "MlpPolicy", FreeEnv(500), config)])
    yield "`ppo` on the drone, against SB3's PPO", speed, theirs, 2.5

    for task in ("cartpole", "halfcheetah"):
        iterate, config = ours(f"algo=ppo env={task}")
        env = DummyVecEnv([config.env.make_one] * config.env.num_envs)  # type: ignore[attr-defined]
        speed, theirs = race(config, [iterate, peer(PPO, "MlpPolicy", env, config)])
        yield f"`ppo` on `{task}`, against SB3's PPO", speed, theirs, 1.5


def main() -> None:
    print(hardware(torch.device("cpu")), end="\n\n")

    def row(work: str, ours: str, peer: str, ratio: float, target: float | None) -> list[str]:
        met = f"{target:g}, {verdict(ratio >= target)}" if target else ""
        return [work, ours, peer, f"{ratio:.1f}", met]

    rows = [
        row(work, f"{speed:,.0f} steps/s", f"{theirs:,.0f} steps/s", speed / theirs, target)
        for work, speed, theirs, target in races()
    ]
    fused, ncps = ltc_seconds()
    times = f"{1e3 * fused:.1f} ms", f"{1e3 * ncps:.0f} ms"
    rows.append(row("The LTC's forward and backward, against `ncps`", *times, ncps / fused, 30))
    print_table(["Work", "rl_runner", "Peer", "Ratio", "Target"], rows)

    policy, observation = rl_runner.load_policy(train("steps=1").folder), np.zeros(12, np.float32)
    state = policy.predict(observation)[1]
    predicting = median_seconds(lambda: policy.predict(observation, state), 2000)
    helping = median_seconds(lambda: subprocess.check_output(command("train", "--help")), 5)
    print_table(
        ["Work", "Time", "Target"],
        [
            ["One `predict`", f"{1e3 * predicting:.2f} ms", f"1 ms, {verdict(predicting < 1e-3)}"],
            ["`rl-train --help`", f"{helping:.2f} s", f"1 s, {verdict(helping < 1)}"],
        ],
    )


if __name__ == "__main__":
    main()
