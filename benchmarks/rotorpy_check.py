"""The exported C flies the figure-eight in RotorPy, beside RotorPy's own controller.

It uses nothing of our simulator. The observation and the action follow docs/drone.md, as firmware
would. The parts are `track` and `any_airframe`. Each trains its policies, unless runs follow it.
"""

import math
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from rotorpy.controllers.quadrotor_control import SE3Control
from rotorpy.vehicles.crazyflie_params import quad_params as crazyflie
from rotorpy.vehicles.hummingbird_params import quad_params
from rotorpy.vehicles.multirotor import Multirotor
from scipy.spatial.transform import Rotation

from benchmarks.runs import command, new_folder, print_table, side_by_side, train
from rl_runner.export.c.compiled import CompiledPolicy

PHYSICS_RATE, SECONDS, SETTLING_SECONDS = 200, 8, 2
CRASH_DISTANCE = 2  # m
WEIGHT = quad_params["mass"] * 9.81
RATE_GAINS = np.array([20.0, 20.0, 5.0])  # These are the gains that the policy trained with.
FLIGHTS = {  # Each has its period and its steady wind.
    "5.5 s, calm": (5.5, (0, 0, 0)),
    "5.5 s, 4 m/s along x": (5.5, (4, 0, 0)),
    "5.5 s, 4 m/s along y": (5.5, (0, 4, 0)),
    "3.5 s, calm": (3.5, (0, 0, 0)),
}

Control = Callable[[float, dict[str, Any]], dict[str, Any]]


def figure_eight(time: float, period: float, derivative: int = 0) -> np.ndarray:
    rate, shift = 2 * np.pi / period, derivative * np.pi / 2
    x = rate**derivative * np.cos(rate * time + shift)
    y = (2 * rate) ** derivative * np.sin(2 * rate * time + shift) / 2
    return np.array([x, y, 0.0])


def exported(
    policy: CompiledPolicy, period: float, preview: int, commands: Callable[[np.ndarray], Any]
) -> Control:
    policy.reset()
    action = np.zeros(4)

    def control(time: float, state: dict[str, Any]) -> dict[str, Any]:
        nonlocal action
        ahead = [figure_eight(time + 0.1 * k, period) - state["x"] for k in range(1 + preview)]
        to_body = Rotation.from_quat(state["q"]).inv().apply
        sensed = to_body([ahead[0], state["v"], (0, 0, 1)]).ravel()
        action = policy.step([*sensed, *state["w"], *to_body(ahead[1:]).ravel(), *action])
        return commands(action)

    return control


def as_rates(action: np.ndarray) -> dict[str, Any]:
    return {"cmd_thrust": WEIGHT * (1 + action[0]), "cmd_w": action[1:] * (4, 4, 2)}


def as_speeds(top_speed: float, action: np.ndarray) -> dict[str, Any]:
    return {"cmd_motor_speeds": top_speed * (1 + action) / 2}


def hover_speed(vehicle: dict[str, Any]) -> float:
    return float(np.sqrt(vehicle["mass"] * 9.81 / 4 / vehicle["k_eta"]))


def rotorpys_own(period: float) -> Control:
    controller = SE3Control(quad_params)

    def control(time: float, state: dict[str, Any]) -> dict[str, Any]:
        names = ("x", "x_dot", "x_ddot", "x_dddot", "x_ddddot")
        wanted = {name: figure_eight(time, period, order) for order, name in enumerate(names)}
        return controller.update(time, state, wanted | {"yaw": 0.0, "yaw_dot": 0.0})

    return control


def fly(
    control: Control,
    rate: int,
    inputs: str,
    period: float,
    wind: tuple[int, ...],
    frame: dict[str, Any] = quad_params,
) -> float:
    """Start at rest on the path, and return the mean error after the drone has settled."""
    state = {
        "x": figure_eight(0, period),
        "v": np.zeros(3),
        "q": np.array([0.0, 0.0, 0.0, 1.0]),
        "w": np.zeros(3),
        "wind": np.array(wind, float),
        "rotor_speeds": np.full(4, hover_speed(frame)),
    }
    vehicle = Multirotor(frame | {"k_w": RATE_GAINS}, state, control_abstraction=inputs)
    errors = []
    for step in range(SECONDS * PHYSICS_RATE):
        if step % (PHYSICS_RATE // rate) == 0:
            commands = control(step / PHYSICS_RATE, state)
        state = vehicle.step(state, commands, 1 / PHYSICS_RATE)
        errors.append(np.linalg.norm(state["x"] - figure_eight((step + 1) / PHYSICS_RATE, period)))
        if errors[-1] > CRASH_DISTANCE:
            return math.inf
    return float(np.mean(errors[SETTLING_SECONDS * PHYSICS_RATE :]))


def compiled(run: object) -> CompiledPolicy:
    path = new_folder() / "policy.c"
    subprocess.run(command("export", f"checkpoint={run} out={path}"), check=True, stdout=sys.stderr)
    return CompiledPolicy(path)


def policies_of(runs: list[str], overrides: str) -> list[CompiledPolicy]:
    jobs = [f"{overrides} threads=1 seed={seed}" for seed in (1, 2, 3)]
    folders = runs or [run.folder for run in side_by_side(partial(train, most_seconds=1800), jobs)]
    return list(map(compiled, folders))


def track(runs: list[str]) -> None:
    policies, rows = policies_of(runs, "env=drone_track"), []
    for name, (period, wind) in FLIGHTS.items():
        controls = [exported(each, period, 5, as_rates) for each in policies]
        ours = [fly(control, 50, "cmd_ctbr", period, wind) for control in controls]
        theirs = fly(rotorpys_own(period), 100, "cmd_motor_speeds", period, wind)
        rows.append([name, ", ".join(f"{error:.3f}" for error in ours), f"{theirs:.3f}"])
    print_table(["Figure-eight", "Exported C (m)", "RotorPy's controller (m)"], rows)


def any_airframe(runs: list[str]) -> None:
    policies, rows = policies_of(runs, "algo=opd env=drone_any"), []
    for name, frame in {"Crazyflie": crazyflie, "Hummingbird": quad_params}.items():
        commands = partial(as_speeds, frame["rotor_speed_max"])
        controls = [exported(each, 5.5, 4, commands) for each in policies]
        errors = [fly(each, 100, "cmd_motor_speeds", 5.5, (0, 0, 0), frame) for each in controls]
        rows.append([name, ", ".join(f"{error:.3f}" for error in errors)])
    print_table(["Airframe", "Exported C (m)"], rows)


if __name__ == "__main__":
    for part in (track, any_airframe):
        if sys.argv[1:2] in ([], [part.__name__]):
            part(sys.argv[2:])
