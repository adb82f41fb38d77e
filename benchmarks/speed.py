"""Speed beside SB3, sb3-contrib, rsl_rl and ncps. The arguments are races, and perhaps `cuda`."""

import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch
from ncps.torch import LTC
from ncps.wirings import AutoNCP
from stable_baselines3.common.env_util import make_vec_env

from benchmarks import peers
from benchmarks.peers import FreeEnv, Iterate
from benchmarks.runs import print_table
from rl_runner.backends.machine import hardware, usable_cores, using_threads
from rl_runner.backends.threads import lent_to_kernels
from rl_runner.cli.arguments import plan_training
from rl_runner.networks.ltc import Ltc
from rl_runner.run.learner import Learner

DRONES = {
    "cpu": "env.num_envs=512 algo.n_steps=32 algo.batch_size=2048 algo.n_epochs=3",
    "cuda": "env.num_envs=8192 algo.n_steps=32 algo.batch_size=32768 algo.n_epochs=3",
}
# These are the sizes that are usual for robots, with fewer envs on a CPU.
ROBOT = "network.hidden_sizes=[512,256,128] algo.n_steps=24 algo.n_minibatches=4 algo.n_epochs=5"
ROBOT_ENVS = {"cpu": 512, "cuda": 4096}
PENDULUM = (
    "algo=ppo env=gym env.id=Pendulum-v1 preset=none env.vectorize=sync env.num_envs=16 "
    "algo.n_steps=128 algo.sequence_length=128 algo.batch_size=512 algo.n_epochs=8"
)
WARM_UPS, ROUNDS = 3, 3  # A CUDA graph is captured in the third iteration.
SMALL_HEADS = {"net_arch": {"pi": [], "vf": [64]}}

Rows = Iterator[list[object]]


class Speed(NamedTuple):
    steps_per_second: float
    warm_up: float | None = None  # These are the seconds that the first iterations took beyond it.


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


def ltc_seconds(device: str) -> tuple[float, float]:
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


def ours(overrides: str, device: str, cleanup: ExitStack) -> tuple[Iterate, Any]:
    """Build the agent as a run does, always on the real task."""
    config = plan_training([*overrides.split(), f"device={device}"], None).config
    learner = Learner(config, cleanup, None)
    return lambda: learner.iterate(0), config


def race(config: Any, learners: list[Iterate], threads: Sequence[int] = ()) -> list[Speed]:
    """The learners take turns, so that a noisy spell cannot favour one.

    On a CPU each has the better of one thread and all, by default.
    """
    counts = threads or sorted({1, usable_cores()} if config.device == "cpu" else {1})
    seconds = np.empty((WARM_UPS + ROUNDS, len(counts), len(learners)))
    for turn, choice, learner in np.ndindex(seconds.shape):
        with using_threads(counts[choice]):
            seconds[turn, choice, learner] = seconds_of(learners[learner])
    steady = np.median(seconds[WARM_UPS:], axis=0)
    warm_ups = (seconds[:WARM_UPS] - steady).sum((0, 1)).clip(0)
    rollout = config.algo.n_steps * config.env.num_envs
    return list(map(Speed, rollout / steady.min(axis=0), warm_ups))


def row(work: str, own: Speed, theirs: Speed) -> list[object]:
    rates = own.steps_per_second, theirs.steps_per_second
    warm_up = "" if own.warm_up is None else f"{own.warm_up:.1f} s, {theirs.warm_up:.1f} s"
    return [work, *(f"{rate:,.0f}" for rate in rates), f"{rates[0] / rates[1]:.1f}", warm_up]


def pendulum(device: str, cleanup: ExitStack) -> Rows:
    """Actor and critic each have a core, and gradients go through all 128 steps, on both sides."""
    networks = ("mlp", "lstm", "gru", "cfc", "ltc")
    learners, (config, *_) = zip(
        *(ours(f"{PENDULUM} network={n}", device, cleanup) for n in networks), strict=True
    )
    envs = [make_vec_env("Pendulum-v1", config.env.num_envs) for _ in range(2)]
    theirs = [
        peers.sb3(envs[0], config),
        peers.sb3(envs[1], config, recurrent=True, lstm_hidden_size=48, net_arch=[]),
    ]
    mlp, *recurrent, ppo, recurrent_ppo = race(config, [*learners, *theirs], threads=[1])
    yield row("`network=mlp` on Pendulum, against SB3's PPO", mlp, ppo)
    for name, speed in zip(networks[1:], recurrent, strict=True):
        yield row(f"`network={name}` on Pendulum, against RecurrentPPO", speed, recurrent_ppo)


def rsl_rl(device: str, cleanup: ExitStack) -> Rows:
    """Both fly the same drones, with a critic of the actor's sizes."""
    for layers, keys in {
        "64 by 64": DRONES[device],
        "512, 256 and 128": f"{ROBOT} env.num_envs={ROBOT_ENVS[device]}",
    }.items():
        iterate, config = ours(f"algo=ppo preset=none {keys}", device, cleanup)
        speeds = race(config, [iterate, peers.rsl_rl(config)])
        yield row(f"`ppo` on the drone with layers of {layers}, against rsl_rl", *speeds)


def drone(device: str, cleanup: ExitStack) -> Rows:
    iterate, config = ours(f"algo=ppo {DRONES[device]}", device, cleanup)
    count = config.env.num_envs
    speeds = race(config, [iterate, peers.sb3(FreeEnv(count, 500), config)])
    yield row("`ppo` on the drone, against SB3's PPO", *speeds)

    keys = f"algo=ppo_ltc {DRONES[device]} algo.sequence_length=32"
    iterate, config = ours(keys, device, cleanup)
    lstm = {"recurrent": True, "lstm_hidden_size": 48, "enable_critic_lstm": False}
    theirs = [
        peers.sb3(FreeEnv(count, episode_steps), config, **lstm, **heads)
        for heads, episode_steps in (({}, 500), (SMALL_HEADS, None))
    ]
    speed, usual, leanest = race(config, [iterate, *theirs])
    yield row("`ppo_ltc` on the drone, against RecurrentPPO", speed, usual)
    yield row("The same, with the peer's heads cut and its episodes endless", speed, leanest)


def gymnasium_tasks(device: str, cleanup: ExitStack) -> Rows:
    for task in ("cartpole", "halfcheetah"):
        iterate, config = ours(f"algo=ppo env={task}", device, cleanup)
        env = make_vec_env(config.env.id, config.env.num_envs)
        speeds = race(config, [iterate, peers.sb3(env, config)])
        yield row(f"`ppo` on `{task}`, against SB3's PPO", *speeds)


def workers(device: str, cleanup: ExitStack) -> Rows:
    (in_workers, config), (in_process, _) = (
        ours(f"algo=ppo env=halfcheetah {keys}", device, cleanup)
        for keys in ("env.vectorize=subproc env.workers=2", "")
    )
    speeds = race(config, [in_workers, in_process], threads=[1])
    yield row("`ppo` on `halfcheetah` in two workers, against `sync`", *speeds)


def ltc_layer(device: str, _: ExitStack) -> Rows:
    speeds = (Speed(256 * 32 / seconds) for seconds in ltc_seconds(device))
    yield row("The LTC's forward and backward, against `ncps`", *speeds)


def races(names: Sequence[str], device: str) -> Rows:
    parts = {f.__name__: f for f in (pendulum, rsl_rl, drone, gymnasium_tasks, workers, ltc_layer)}
    for name in names or parts:
        with ExitStack() as cleanup:
            yield from parts[name](device, cleanup)


def main() -> None:
    device = "cuda" if "cuda" in sys.argv else "cpu"
    names = [name for name in sys.argv[1:] if name != device]
    print(hardware(torch.device(device)), end="\n\n")
    header = ["Work", "Our steps/s", "The peer's", "Ratio", "Warm-up: ours, the peer's"]
    print_table(header, races(names, device))


if __name__ == "__main__":
    main()
