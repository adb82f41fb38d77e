"""When does a liquid network help? Five networks on the drone, also in conditions they never met.

The parts are plain and blind. Each finds its own learning rates, on a seed of their own.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from safetensors.numpy import load_file

import rl_runner
from benchmarks.runs import FIVE_SEEDS, in_workers, interval, print_table, run_parts, train_here
from rl_runner.envs.drone.config import DroneConfig

EPISODES, USUAL_STEPS, TUNING_SEED, FIRST_RATE = 200, 500, 10, 1e-2
# The settings of drone_blind's preset suit the LTC and the GRU alike.
SHARED = "algo=ppo env=drone_blind eval.episodes=0"
BARE = "env.hide_velocity=false network.after=[] network.previous_action=false"
LTC = "network=ltc network.units={0} network.motor_units={0}"
EQUAL_WEIGHTS = {
    "mlp": "network=mlp network.hidden_sizes=[30,30]",
    "ltc": LTC.format(12),
    "cfc": "network=cfc network.units=12 network.backbone_units=18",
    "lstm": "network=lstm network.units=12",
    "gru": "network=gru network.units=15",
}
# The layer after a core reads its output, so a wide output costs more weights here.
EQUAL_WEIGHTS_BLIND = EQUAL_WEIGHTS | {
    "mlp": "network=mlp network.hidden_sizes=[22,22]",
    "gru": "network=gru network.units=14",
}


class Condition(NamedTuple):
    keys: dict[str, float]
    every: int = 1  # The policy is called at every so many steps, and its action is held.
    dropped: float = 0  # This share of observations never arrives, so the action is held.


CONDITIONS = {
    "As trained": Condition({}),
    "Twice the wind": Condition({"wind_scale": 20}),
    "Irregular intervals": Condition({"interval_jitter": 0.8}),
    "Half the control rate": Condition({}, every=2),
    "Twice the control rate": Condition({"control_rate": 100}),
    "Half the observations dropped": Condition({}, dropped=0.5),
    "Sensor noise of 0.1": Condition({"sensor_noise": 0.1}),
}


def fly(checkpoint: str, blind: bool, condition: Condition, seed: int) -> float:
    """Return the mean return, scaled to the usual rate. The policy is told the true intervals."""
    task = DroneConfig(hide_velocity=blind, **condition.keys)
    env, policy = task.build(EPISODES, training=False), rl_runner.load_policy(checkpoint)
    random, step_length = np.random.default_rng(seed), USUAL_STEPS / env.spec.time_limit
    seen = env.reset(seed)
    action, state = policy.predict(seen.features.numpy())
    flying, waited, total = np.ones(EPISODES, bool), np.zeros(EPISODES), 0.0
    for count in range(1, env.spec.time_limit + 1):
        step = env.step(torch.from_numpy(action))
        total += step_length * step.reward.numpy()[flying].sum()
        flying &= ~step.terminated.numpy()
        seen = step.observation
        waited += step_length * seen.elapsed.numpy()
        arrives = (random.random(EPISODES) >= condition.dropped) & (count % condition.every == 0)
        new_action, new_state = policy.predict(seen.features.numpy(), state, elapsed=waited)
        action = np.where(arrives[:, None], new_action, action)
        state = None if state is None else np.where(arrives[:, None], new_state, state)
        waited[arrives] = 0
    return total / EPISODES


def trial(overrides: str, blind: bool, rate: float, seed: int) -> dict[str, float]:
    """Return the actor's number of weights, and the return in each condition."""
    folder = train_here(f"{SHARED} {overrides} algo.learning_rate={rate} seed={seed}")["out"]
    checkpoint = f"{folder}/checkpoints/last.safetensors"
    if seed == TUNING_SEED:
        return {"As trained": fly(checkpoint, blind, Condition({}), seed=2)}
    weights = sum(
        tensor.size
        for name, tensor in load_file(checkpoint).items()
        if name.startswith("policy/actor.core") and tensor.dtype == np.float32
    )
    return {"weights": weights} | {
        name: fly(checkpoint, blind, condition, seed=1) for name, condition in CONDITIONS.items()
    }


def rate_grid(overrides: str, blind: bool) -> dict[float, float]:
    """Halve or double the rate until the best one has a worse one on each side."""
    returns: dict[float, float] = {}
    best = FIRST_RATE
    while untried := [rate for rate in (best / 2, best, best * 2) if rate not in returns]:
        for rate in untried:
            returns[rate] = trial(overrides, blind, rate, TUNING_SEED)["As trained"]
        best = max(returns, key=returns.__getitem__)
    return dict(sorted(returns.items()))


def compare(networks: dict[str, str], keys: str, blind: bool = False) -> None:
    commands = [f"{network} {keys}" for network in networks.values()]
    grids, columns = list(in_workers(partial(rate_grid, blind=blind), commands)), []
    for overrides, grid in zip(commands, grids, strict=True):
        rate = max(grid, key=grid.__getitem__)
        results = list(in_workers(partial(trial, overrides, blind, rate), FIVE_SEEDS))
        tried = ", ".join(f"{value:.0f} at {each:g}" for each, value in grid.items())
        cells = [interval([result[name] for result in results], 0) for name in CONDITIONS]
        columns.append([results[0]["weights"], tried, rate, *cells])
    names = ["Weights", "Rates tried", "Learning rate", *CONDITIONS]
    print_table(["", *(f"`{name}`" for name in networks)], zip(names, *columns, strict=True))


def plain() -> None:
    compare(EQUAL_WEIGHTS, f"{BARE} steps=1.5e6")


def blind() -> None:
    compare(EQUAL_WEIGHTS_BLIND, "steps=2.5e6", blind=True)


if __name__ == "__main__":
    run_parts(plain, blind)
