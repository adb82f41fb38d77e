"""Tracking scores beside the geometric baseline. The parts are default, robust, others and tune."""

import sys
from collections.abc import Sequence

import numpy as np

import rl_runner
from benchmarks.runs import Finished, print_table, run_parts, side_by_side, spread, train
from rl_runner.envs.drone.config import DroneConfig, TrackingConfig
from rl_runner.envs.drone.geometric import GeometricController, Tuning
from rl_runner.interfaces import BatchedEnv

SEEDS = (1, 2, 3)  # The preset was tuned on seed 0.
EPISODES = 500
FAULTS = {"delay": 0.04} | {f"{name}_spread": 0.2 for name in ("mass", "thrust", "inertia", "lag")}
ROBUST = " ".join(f"env.{key}={value}" for key, value in FAULTS.items())
NOMINAL = " ".join(f"env.{key}=0" for key in FAULTS)
ROBUST_TRAINING = "env.action_history=4 env.reward.action_change=0.1 algo.gamma=0.98 steps=1e7"
FLOOR = 0.02  # m. Tuning for errors far below this would leave no margin of stability.
EIGHT = "env.trajectory=figure8"


def trained(overrides: str, seeds: Sequence[int] = SEEDS) -> list[Finished]:
    jobs = [f"env=drone_track {overrides} seed={seed} threads=1" for seed in seeds]
    return side_by_side(train, jobs)


def compare(runs: list[Finished], flights: dict[str, str]) -> None:
    """Each cell of the policy's lists its seeds."""
    rows = []
    for name, keys in flights.items():
        results = [
            rl_runner.evaluate(run.folder, keys, episodes=EPISODES, threads=1, baselines=i == 0)
            for i, run in enumerate(runs)
        ]
        row = [name]
        for player in ([r["metrics"] for r in results], [results[0]["baselines"]["geometric"]]):
            row += [
                ", ".join(f"{m['tracking_error']:.3f}" for m in player),
                ", ".join(f"{round(EPISODES * m['crash_rate'])}" for m in player),
                f"{np.mean([m['action_change'] for m in player]):.3f}",
            ]
        rows.append(row)
        errors = [r["metrics"]["tracking_error_stderr"] for r in results]
        print(f"{name}: standard errors up to {max(errors):.4f} m", file=sys.stderr)
    figures = ["error (m)", "crashes", "action change"]
    print_table(
        ["Flight", *(f"{who} {f}" for who in ("Policy", "Baseline") for f in figures)], rows
    )


def default() -> None:
    runs = trained("")
    print(f"A run takes {spread([run.seconds for run in runs])} s on one thread.")
    flights = {
        "5.5 s figure-eight, calm": f"{EIGHT} env.wind_scale=0",
        "5.5 s figure-eight, wind": EIGHT,
        "3.5 s figure-eight, calm": f"{EIGHT} env.wind_scale=0 env.period=3.5",
        "Random paths, wind": "",
        "Random paths, wind, delay and spreads": ROBUST,
    }
    compare(runs, flights)


def robust() -> None:
    flights = {
        "Random paths, wind, delay and spreads": "",
        "5.5 s figure-eight, wind, delay and spreads": EIGHT,
        "Random paths, wind": NOMINAL,
        "5.5 s figure-eight, wind": f"{EIGHT} {NOMINAL}",
    }
    compare(trained(f"{ROBUST} {ROBUST_TRAINING}"), flights)


def others() -> None:
    for overrides in ("algo=ppo", "algo=ppo env.control_rate=100 algo.gamma=0.985"):
        flights = {
            f"`{overrides}`, calm": f"{EIGHT} env.wind_scale=0",
            f"`{overrides}`, wind": EIGHT,
        }
        compare(trained(overrides, SEEDS[:1]), flights)


def tune() -> None:
    """Scale each of the baseline's gains in turn while that helps, over nine kinds of flight."""
    changes = [{}, FAULTS, {"airframe": "crazyflie"}, {"control": "motors"}, {"sensor_noise": 0.02}]
    changes += [{"trajectory": "figure8", "wind_scale": 0}, {"hide_velocity": True}]
    configs = [TrackingConfig(**keys) for keys in changes] + [DroneConfig(), DroneConfig(**FAULTS)]
    envs = [config.build(64, training=False) for config in configs]

    def cost(tuning: Tuning) -> float:
        return float(np.mean([np.log(FLOOR + _error(env, tuning)) for env in envs]))

    best, least = Tuning(), cost(Tuning())
    for factor in (1.25, 0.8, 1.1, 0.9):
        for name in Tuning._fields:
            while (
                found := cost(new := best._replace(**{name: factor * getattr(best, name)}))
            ) < least:
                best, least = new, found
    print(best, [round(_error(env, best), 3) for env in envs])


def _error(env: BatchedEnv, tuning: Tuning) -> float:
    """Return the mean tracking error, with a metre added for each crash."""
    controller = GeometricController(env.drones, env.task, tuning)
    observation, crashes = env.reset(0), 0
    for _ in range(env.spec.time_limit):
        step = env.step(controller(observation))
        observation, crashes = step.observation, crashes + step.terminated
    return float((step.metrics["tracking_error"].nan_to_num() + crashes).mean())


if __name__ == "__main__":
    run_parts({"default": default, "robust": robust, "others": others, "tune": tune})
