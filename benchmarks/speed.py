"""Speed against peers: PPO against SB3's, and the LTC against ncps. Arguments pick races."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from ncps.torch import LTC
from ncps.wirings import AutoNCP
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv

import rl_runner
from benchmarks.release import HEADER
from benchmarks.runs import command, print_table, train, verdict
from rl_runner.backends.machine import hardware, usable_cores, using_threads
from rl_runner.backends.threads import lent_to_kernels
from rl_runner.cli.arguments import plan_training
from rl_runner.networks.ltc import Ltc
from rl_runner.run.build import build_learner
from rl_runner.run.config import RunConfig

NUM_ENVS, STEPS, BATCH, EPOCHS = 512, 32, 2048, 3
SIZES = (
    f"env.num_envs={NUM_ENVS} algo.n_steps={STEPS} algo.batch_size={BATCH} algo.n_epochs={EPOCHS}"
)
PENDULUM = (
    "algo=ppo env=gym env.id=Pendulum-v1 preset=none env.vectorize=sync env.num_envs=16 "
    "algo.n_steps=128 algo.sequence_length=128 algo.batch_size=512 algo.n_epochs=8"
)
WARM_UPS, ROUNDS = 2, 5  # The learners take turns, so that a noisy spell cannot favour one.
SMALL_HEADS = {"net_arch": {"pi": [], "vf": [64]}}

Iterate = Callable[[], object]
Rows = Iterator[list[object]]


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - began


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    work()  # The first call may compile.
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
        with lent_to_kernels(keep_for_torch=False):  # A run does this too.
            ours(x, state, first, elapsed)[0].sum().backward()

    def run_theirs() -> None:
        theirs(x, state)[0].sum().backward()

    return (
        1 / best_over_threads(lambda: 1 / median_seconds(run_ours, 30)),
        1 / best_over_threads(lambda: 1 / median_seconds(run_theirs, 5)),
    )


class FreeEnv(VecEnv):
    """The drone's shapes at no cost. Envs end in turn, each after `episode_steps`, or never."""

    def __init__(self, episode_steps: int | None) -> None:
        super().__init__(NUM_ENVS, Box(-np.inf, np.inf, (12,)), Box(-1, 1, (4,)))
        self.observation = np.random.default_rng(0).normal(size=(NUM_ENVS, 12)).astype(np.float32)
        self.infos: list[dict[str, Any]] = [{} for _ in range(NUM_ENVS)]
        self.clocks, self.episode_steps = np.arange(NUM_ENVS), episode_steps

    def reset(self) -> np.ndarray:
        return self.observation

    def step_wait(self) -> Any:
        self.clocks += 1
        ended = self.clocks % self.episode_steps == 0 if self.episode_steps else self.clocks < 0
        return self.observation, self.observation[:, 0].copy(), ended, self.infos

    def get_attr(self, *_arguments: Any) -> list[Any]:
        return [None] * NUM_ENVS

    step_async = close = set_attr = env_method = env_is_wrapped = get_attr


def ours(overrides: str, cleanup: ExitStack) -> tuple[Iterate, RunConfig]:
    """Build the agent as a run does, always on the real task."""
    config = plan_training(overrides.split(), None).config
    _, agent, _ = build_learner(config, torch.device("cpu"), cleanup, None, lambda env: None)
    return lambda: agent.iterate(progress=0), config


def peer(algorithm: type, policy: str, env: VecEnv, config: Any, **network: Any) -> Iterate:
    """The peer takes our sizes."""
    sizes = {name: getattr(config.algo, name) for name in ("n_steps", "batch_size", "n_epochs")}
    model = algorithm(policy, env, policy_kwargs=network, device="cpu", **sizes)
    return lambda: model.learn(config.algo.n_steps * env.num_envs, reset_num_timesteps=False)


def race(config: Any, learners: list[Iterate], threads: Sequence[int] = ()) -> list[float]:
    """Return steps a second. Each learner has the better of one thread and all, by default."""
    thread_counts = threads or sorted({1, usable_cores()})
    seconds = np.empty((WARM_UPS + ROUNDS, len(thread_counts), len(learners)))
    for turn, choice, learner in np.ndindex(seconds.shape):
        with using_threads(thread_counts[choice]):
            seconds[turn, choice, learner] = seconds_of(learners[learner])
    rollout = config.algo.n_steps * config.env.num_envs
    return (rollout / np.median(seconds[WARM_UPS:], axis=0).min(axis=0)).tolist()


def row(work: str, speed: float, theirs: float, target: float | None = None) -> list[object]:
    met = f"{target:g}, {verdict(speed / theirs >= target)}" if target else ""
    return [work, f"{speed:,.0f} steps/s", f"{theirs:,.0f} steps/s", f"{speed / theirs:.1f}", met]


def pendulum(cleanup: ExitStack) -> Rows:
    """Actor and critic each have a core, and gradients go through all 128 steps, on both sides."""
    from sb3_contrib import RecurrentPPO  # The GPU check imports this file, and does without it.

    networks = ("mlp", "lstm", "gru", "cfc", "ltc")
    learners, configs = zip(
        *(ours(f"{PENDULUM} network={n}", cleanup) for n in networks), strict=True
    )
    envs = [make_vec_env("Pendulum-v1", configs[0].env.num_envs) for _ in range(2)]
    peers = [
        peer(PPO, "MlpPolicy", envs[0], configs[0]),
        peer(RecurrentPPO, "MlpLstmPolicy", envs[1], configs[0], lstm_hidden_size=48, net_arch=[]),
    ]
    mlp, *recurrent, ppo, recurrent_ppo = race(configs[0], [*learners, *peers], threads=[1])
    yield row("`network=mlp` on Pendulum, against SB3's PPO", mlp, ppo, 3)
    for name, speed in zip(networks[1:], recurrent, strict=True):
        yield row(f"`network={name}` on Pendulum, against RecurrentPPO", speed, recurrent_ppo, 8)


def drone(cleanup: ExitStack) -> Rows:
    from sb3_contrib import RecurrentPPO

    iterate, config = ours(f"algo=ppo_ltc {SIZES} algo.sequence_length={STEPS}", cleanup)
    lstm = {"lstm_hidden_size": 48, "enable_critic_lstm": False}
    peers = [
        peer(RecurrentPPO, "MlpLstmPolicy", FreeEnv(episode_steps), config, **lstm, **heads)
        for heads, episode_steps in (({}, 500), (SMALL_HEADS, None))
    ]
    speed, usual, leanest = race(config, [iterate, *peers])
    yield row("`ppo_ltc` on the drone, against RecurrentPPO", speed, usual, 10)
    yield row("The same, with the peer's heads cut and its episodes endless", speed, leanest)

    iterate, config = ours(f"algo=ppo {SIZES}", cleanup)
    speeds = race(config, [iterate, peer(PPO, "MlpPolicy", FreeEnv(500), config)])
    yield row("`ppo` on the drone, against SB3's PPO", *speeds, 2.5)


def gymnasium_tasks(cleanup: ExitStack) -> Rows:
    for task in ("cartpole", "halfcheetah"):
        iterate, config = ours(f"algo=ppo env={task}", cleanup)
        env = make_vec_env(config.env.id, config.env.num_envs)  # type: ignore[attr-defined]
        speeds = race(config, [iterate, peer(PPO, "MlpPolicy", env, config)])
        yield row(f"`ppo` on `{task}`, against SB3's PPO", *speeds, 1.5)


def workers(cleanup: ExitStack) -> Rows:
    (in_workers, config), (in_process, _) = (
        ours(f"algo=ppo env=halfcheetah {keys}", cleanup)
        for keys in ("env.vectorize=subproc env.workers=2", "")
    )
    speeds = race(config, [in_workers, in_process], threads=[1])
    yield row("`ppo` on `halfcheetah` in two workers, against `sync`", *speeds, 1.4)


def ltc_layer(_: ExitStack) -> Rows:
    fused, ncps = ltc_seconds()
    yield row("The LTC's forward and backward, against `ncps`", 8192 / fused, 8192 / ncps, 30)


def races(names: Sequence[str]) -> Rows:
    parts = {f.__name__: f for f in (pendulum, drone, gymnasium_tasks, workers, ltc_layer)}
    for name in names or parts:
        with ExitStack() as cleanup:
            yield from parts[name](cleanup)


def main() -> None:
    print(hardware(torch.device("cpu")), end="\n\n")
    print_table(HEADER, races(sys.argv[1:]))
    if sys.argv[1:]:
        return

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
