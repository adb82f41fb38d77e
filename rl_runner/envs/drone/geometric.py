"""The classical baseline: a geometric position controller with an integral term.

It acts through the policy's own actions, with the same delay, and reads the policy's own noisy
observation. It also knows the nominal airframe, the nominal delay, its attitude and the whole path.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from rl_runner.backends.kernels.jit import compiled, routine
from rl_runner.envs.drone.airframes import unpack_airframe
from rl_runner.envs.drone.parameters import Task
from rl_runner.envs.drone.paths import reference
from rl_runner.envs.drone.physics import GRAVITY, TOP_RATES, rotor_share, speed_for
from rl_runner.envs.drone.state import Drone
from rl_runner.envs.drone.vectors import (
    Vector,
    add,
    cross,
    divide,
    multiply,
    norm,
    read,
    read_quaternion,
    scale,
    subtract,
    to_body,
    to_world,
    write,
)
from rl_runner.interfaces import Observation

SPAN = 0.1  # The path's derivatives are differences over this many seconds.
INTEGRAL_REACH = 0.3  # m. A larger error counts as this, so a far start does not wind it up.
MOST_INTEGRAL = 8.0  # m/s²


class Tuning(NamedTuple):
    """Gains in units of the inner loop's lag, so that one set suits any airframe and delay."""

    attitude: float = 2.3
    velocity: float = 0.575
    position: float = 0.15
    integral: float = 0.023
    vertical: float = 1.25  # The vertical loop is this many times as fast, since it need not tilt.
    top_speed: float = 1.2  # m/s, at which it closes a large distance


class Gains(NamedTuple):
    rates: Vector
    attitude: float
    velocity: Vector
    position: Vector
    integral: Vector
    top_speed: float


def gains_for(task: Task, tuning: Tuning) -> Gains:
    dead_time = task.delay + task.frame.motor_lag + 0.5 / task.control_rate
    x, y, z = task.frame.rate_gains
    if task.direct_motors:  # The rate loop is then the controller's own, so it is delayed too.
        x, y, z = (min(gain, 0.6 / dead_time) for gain in (x, y, z))
    lag = dead_time + 1 / min(x, y)
    level, vertical = 1 / lag, tuning.vertical / lag

    def by_axis(gain: float, power: int) -> Vector:
        return gain * level**power, gain * level**power, gain * vertical**power

    return Gains(
        rates=(x, y, z),
        attitude=tuning.attitude / (lag + dead_time),
        velocity=by_axis(tuning.velocity, 1),
        position=by_axis(tuning.position, 2),
        integral=by_axis(tuning.integral, 3),
        top_speed=tuning.top_speed,
    )


class GeometricController:
    """A policy for one batch, whose state `drones()` returns. It resets with each episode."""

    def __init__(
        self, drones: Callable[[], Array], task: Task, tuning: Tuning | None = None
    ) -> None:
        self.drones, self.task, self.gains = drones, task, gains_for(task, tuning or Tuning())
        self.integral, self.last_position = np.zeros((2, len(drones()), 3))

    def __call__(self, observation: Observation) -> Tensor:
        sensed = observation.features.numpy(force=True).astype(np.float64)
        task = self.task.record, self.task.table
        actions = _control(
            self.drones(), *task, self.gains, sensed, self.integral, self.last_position
        )
        return torch.from_numpy(actions).to(observation.features.device)


@compiled
def _control(
    drones: Array,
    tasks: Array,
    table: Array,
    gains: Gains,
    sensed: Array,
    integrals: Array,
    last_positions: Array,
) -> Array:
    task, actions = tasks[0], np.empty((len(drones), 4), np.float32)
    frame = unpack_airframe(task.frame)
    drag = 4 * frame.rotor_drag * speed_for(frame, frame.mass * GRAVITY / 4) / frame.mass
    for i in range(len(drones)):
        drone, seen = drones[i], sensed[i]
        attitude, time = read_quaternion(drone.attitude), drone.time
        error = to_world(attitude, read(seen))
        position = subtract(read(drone.target), error)
        if drone.steps == 0:
            write(integrals[i], (0.0, 0.0, 0.0))
            write(last_positions[i], position)
        velocity = to_world(attitude, (seen[3], seen[4], seen[5]))
        if task.hide_velocity:
            velocity = scale(1 / drone.interval, subtract(position, read(last_positions[i])))
        write(last_positions[i], position)

        path_velocity, push = _along_path(drone, task, table, time, drag)
        _, later_push = _along_path(drone, task, table, time + SPAN / 2, drag)
        _, sooner_push = _along_path(drone, task, table, time - SPAN / 2, drag)

        counted = scale(drone.interval * min(1.0, INTEGRAL_REACH / (norm(error) + 1e-9)), error)
        integral = add(read(integrals[i]), multiply(gains.integral, counted))
        integral = scale(min(1.0, MOST_INTEGRAL / (norm(integral) + 1e-9)), integral)
        write(integrals[i], integral)
        closing = multiply(divide(gains.position, gains.velocity), error)
        closing = scale(min(1.0, gains.top_speed / (norm(closing) + 1e-9)), closing)
        feedback = multiply(gains.velocity, subtract(add(path_velocity, closing), velocity))
        x, y, z = add(add(push, integral), feedback)
        # It never asks to fall freely, or to tilt past 45 degrees more than the path does.
        z = min(max(z, 0.3 * GRAVITY), 2 * GRAVITY)
        kept = min(1.0, (z + math.hypot(push[0], push[1])) / (math.hypot(x, y) + 1e-9))
        force = to_body(attitude, (kept * x, kept * y, z))

        # The body turns towards the force, and as fast as the path will be turning that force.
        jerk = to_body(attitude, scale(1 / SPAN, subtract(later_push, sooner_push)))
        turn = add(scale(gains.attitude, force), jerk)
        rates = scale(1 / norm(force), cross((0.0, 0.0, 1.0), turn))
        rates = scale(min(1.0, TOP_RATES[0] / (max(abs(rates[0]), abs(rates[1])) + 1e-9)), rates)
        thrust = force[2] / GRAVITY - 1
        if task.direct_motors:
            gap = subtract(rates, (seen[9], seen[10], seen[11]))
            torque = multiply(frame.inertia, multiply(gains.rates, gap))
            for rotor in range(4):
                share = rotor_share(frame, rotor, 0.0, torque) / (frame.mass * GRAVITY / 4)
                actions[i, rotor] = thrust + share
        else:
            actions[i, 0] = thrust
            write(actions[i], divide(rates, TOP_RATES), 1)
    return actions


@routine
def _along_path(
    drone: Drone, task: Task, table: Array, time: float, drag: float
) -> tuple[Vector, Vector]:
    """Return the path's velocity, and the thrust per kg that flies it in calm air."""
    before, after = (
        reference(drone, task, table, time - SPAN),
        reference(drone, task, table, time + SPAN),
    )
    bend = subtract(add(before, after), scale(2.0, reference(drone, task, table, time)))
    velocity = scale(0.5 / SPAN, subtract(after, before))
    return velocity, add(add(scale(1 / SPAN**2, bend), scale(drag, velocity)), (0.0, 0.0, GRAVITY))
