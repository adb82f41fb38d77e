"""The hovering task, compiled over a batch of drones: starts, steps, observations and rewards."""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from rl_runner.backends.kernels.jit import compiled, helper
from rl_runner.backends.kernels.random import angle, below, normal, uniform
from rl_runner.envs.drone.airframes import Airframe
from rl_runner.envs.drone.physics import (
    GRAVITY,
    PerRotor,
    command_motors,
    command_rates,
    fly,
    speed_for,
)
from rl_runner.envs.drone.state import Drone
from rl_runner.envs.drone.vectors import (
    dot,
    norm,
    read,
    read_quaternion,
    subtract,
    to_body,
    turn,
    write,
)
from rl_runner.envs.drone.wind import draw_wind, update_wind

CONTROL_INTERVAL = 0.02  # s
SUBSTEPS = 4
EPISODE_STEPS = 500
FINAL_STEPS = 100  # An episode's final distance is the mean over this many last steps.
CRASH_DISTANCE = 10.0  # m
SUCCESS_DISTANCE = 0.25  # m
TARGET_RADIUS = 2.0  # A moving target follows a circle of this radius, in m.

OBSERVATION_SIZE = 12
PRIVILEGED_SIZE = 15
METRICS = ("success_rate", "crash_rate", "final_distance")


class Task(NamedTuple):
    """`DroneSettings` in the form that compiled code takes."""

    frame: Airframe
    direct_motors: bool
    wind_scale: float
    wind_speed: float
    interval_jitter: float
    hide_velocity: bool
    sensor_noise: float
    mass_spread: float
    thrust_spread: float
    target_speed: float


@helper
def begin_episode(drone: Drone, task: Task, stagger: bool) -> None:
    for axis in range(3):
        drone.position[axis] = uniform(drone, -3.0, 3.0)
        drone.velocity[axis] = uniform(drone, -1.0, 1.0)
        drone.rates[axis] = drone.target[axis] = 0.0
    heading = angle(drone)
    level = (math.cos(heading / 2), 0.0, 0.0, math.sin(heading / 2))
    write(drone.attitude, turn(level, (uniform(drone, -0.2, 0.2), uniform(drone, -0.2, 0.2), 0.0)))
    for rotor in range(4):
        drone.rotor_speeds[rotor] = speed_for(task.frame, task.frame.mass * GRAVITY / 4)
    drone.mass_factor = 1 + uniform(drone, -task.mass_spread, task.mass_spread)
    drone.thrust_factor = 1 + uniform(drone, -task.thrust_spread, task.thrust_spread)
    drone.target_heading = angle(drone)
    drone.time, drone.interval, drone.final_distance_sum = 0.0, CONTROL_INTERVAL, 0.0
    draw_wind(drone, task.wind_scale, task.wind_speed)
    update_wind(drone)
    drone.clock = drone.head_start = below(drone, EPISODE_STEPS) if stagger else 0


@helper
def move_target(drone: Drone, speed: float) -> None:
    """Move the target along a level circle through the origin."""
    start = drone.target_heading
    heading = start + speed * drone.time / TARGET_RADIUS
    drone.target[0] = TARGET_RADIUS * (math.sin(heading) - math.sin(start))
    drone.target[1] = TARGET_RADIUS * (math.cos(start) - math.cos(heading))


@helper
def control_step(drone: Drone, task: Task, action: PerRotor) -> None:
    jitter = uniform(drone, -task.interval_jitter, task.interval_jitter)
    drone.interval = CONTROL_INTERVAL * (1 + jitter)
    for _ in range(SUBSTEPS):
        if task.direct_motors:
            commands = command_motors(task.frame, action)
        else:
            commands = command_rates(task.frame, action, read(drone.rates))
        fly(drone, task.frame, commands, drone.interval / SUBSTEPS)
    drone.time += drone.interval
    drone.clock += 1
    update_wind(drone)
    if task.target_speed:
        move_target(drone, task.target_speed)


@helper
def observe(drone: Drone, task: Task, observation: Array, privileged: Array) -> None:
    attitude = read_quaternion(drone.attitude)
    write(privileged, to_body(attitude, subtract(read(drone.target), read(drone.position))), 0)
    write(privileged, to_body(attitude, read(drone.velocity)), 3)
    write(privileged, to_body(attitude, (0.0, 0.0, 1.0)), 6)
    write(privileged, read(drone.rates), 9)
    write(privileged, to_body(attitude, read(drone.wind)), 12)
    for i in range(OBSERVATION_SIZE):
        noise = normal(drone, task.sensor_noise) if task.sensor_noise else 0.0
        observation[i] = 0.0 if task.hide_velocity and 3 <= i < 6 else privileged[i] + noise


@helper
def clip(value: float) -> float:
    return min(max(np.float64(value), -1.0), 1.0)


@compiled
def restart(
    drones: Array, task: Task, chosen: Array, stagger: bool, observation: Array, privileged: Array
) -> None:
    """Begin a new episode in each chosen drone, and write its rows of the two views."""
    for i in range(len(drones)):
        if chosen[i]:
            begin_episode(drones[i], task, stagger)
            observe(drones[i], task, observation[i], privileged[i])


@compiled
def step(drones: Array, task: Task, actions: Array) -> tuple[Array, ...]:
    """Apply actions[N, 4], and reset nothing.

    Returns the observation[N, 12], the privileged view[N, 15], reward[N], crashed[N], timed_out[N]
    and metrics[3, N], in the order of METRICS, which mean something only where an episode ended.
    """
    count = len(drones)
    observation = np.empty((count, OBSERVATION_SIZE), np.float32)
    privileged = np.empty((count, PRIVILEGED_SIZE), np.float32)
    reward = np.empty(count, np.float32)
    crashed, timed_out = np.empty(count, np.bool_), np.empty(count, np.bool_)
    metrics = np.empty((len(METRICS), count), np.float32)
    for i in range(count):
        drone, a = drones[i], actions[i]
        control_step(drone, task, (clip(a[0]), clip(a[1]), clip(a[2]), clip(a[3])))
        observe(drone, task, observation[i], privileged[i])

        distance = norm(subtract(read(drone.target), read(drone.position)))
        spin = dot(read(drone.rates), read(drone.rates))
        reward[i] = 0.5 * (1 - distance / 10) + 0.5 * math.exp(-2 * distance) - 0.002 * spin
        crashed[i] = distance > CRASH_DISTANCE
        timed_out[i] = drone.clock >= EPISODE_STEPS and not crashed[i]

        if drone.clock > EPISODE_STEPS - FINAL_STEPS:
            drone.final_distance_sum += distance
        final_distance = drone.final_distance_sum / FINAL_STEPS if timed_out[i] else math.nan
        metrics[0, i] = final_distance < SUCCESS_DISTANCE
        metrics[1, i] = crashed[i]
        metrics[2, i] = final_distance
    return observation, privileged, reward, crashed, timed_out, metrics
