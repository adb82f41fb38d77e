"""The task, compiled over a batch of drones: starts, steps, observations and rewards."""

import math

import numpy as np
from numpy import ndarray as Array

from rl_runner.backends.kernels.jit import compiled, inline
from rl_runner.backends.kernels.random import angle, below, normal, uniform
from rl_runner.envs.drone.parameters import (
    FINAL_SECONDS,
    METRICS,
    PHYSICS_RATE,
    PREVIEW_INTERVAL,
    PRIVILEGED_SIZE,
    SENSED_SIZE,
    SETTLING_SECONDS,
    SUCCESS_DISTANCE,
    Task,
)
from rl_runner.envs.drone.paths import begin_path, reference
from rl_runner.envs.drone.physics import (
    GRAVITY,
    PerRotor,
    command_motors,
    command_rates,
    fly,
    speed_for,
)
from rl_runner.envs.drone.state import KEPT_ACTIONS, Drone
from rl_runner.envs.drone.vectors import (
    add,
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


@inline
def begin_episode(drone: Drone, task: Task, stagger: bool) -> None:
    for axis in range(3):
        drone.position[axis] = uniform(drone, -task.start_distance, task.start_distance)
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
    drone.time, drone.interval = 0.0, task.interval
    draw_wind(drone, task.wind_scale, task.wind_speed)
    drone.clock = drone.head_start = below(drone, task.episode_steps) if stagger else 0

    # What follows draws only if it is asked for, which leaves the plain task's episodes alone.
    begin_path(drone, task)
    drone.inertia_error = drone.lag_error = delay_error = 0.0
    if task.inertia_spread or task.lag_spread or task.delay_spread:
        drone.inertia_error = uniform(drone, -task.inertia_spread, task.inertia_spread)
        drone.lag_error = uniform(drone, -task.lag_spread, task.lag_spread)
        delay_error = uniform(drone, -task.delay_spread, task.delay_spread)
    drone.delay = int(max(task.delay + delay_error, 0.0) * PHYSICS_RATE + 0.5)

    write(drone.target, reference(drone, task, 0.0))
    write(drone.position, add(read(drone.target), read(drone.position)))
    update_wind(drone)
    for slot in range(KEPT_ACTIONS):
        write(drone.actions[slot], (0.0, 0.0, 0.0, 0.0))
    drone.steps = 0
    drone.final_distance_sum = drone.error_sum = drone.action_change_sum = 0.0


@inline
def past_action(drone: Drone, age: int) -> PerRotor:
    """The newest action has the age 0. Those from before the episode are zeros, which hover."""
    a = drone.actions[(drone.steps - age) % KEPT_ACTIONS]
    return np.float64(a[0]), np.float64(a[1]), np.float64(a[2]), np.float64(a[3])


@inline
def take_action(drone: Drone, action: Array) -> tuple[float, float]:
    """Keep the clipped action, and return the mean size and the mean square of its change."""
    before, size, square = past_action(drone, 0), 0.0, 0.0
    drone.steps += 1
    for i in range(4):
        clipped = min(max(np.float64(action[i]), -1.0), 1.0)
        drone.actions[drone.steps % KEPT_ACTIONS, i] = clipped
        size, square = size + abs(clipped - before[i]), square + (clipped - before[i]) ** 2
    return size / 4, square / 4


@inline
def control_step(drone: Drone, task: Task) -> None:
    jitter = uniform(drone, -task.interval_jitter, task.interval_jitter)
    drone.interval = task.interval * (1 + jitter)
    substeps, lag = task.substeps, task.frame.motor_lag * (1 + drone.lag_error)
    dt = drone.interval / substeps
    action = past_action(drone, 0)
    for substep in range(substeps):
        if drone.delay:
            action = past_action(drone, (drone.delay - substep + substeps - 1) // substeps)
        if task.direct_motors:
            commands = command_motors(task.frame, action)
        else:
            commands = command_rates(task.frame, action, read(drone.rates))
        fly(drone, task.frame, commands, dt, lag)
    drone.time += drone.interval
    drone.clock += 1
    update_wind(drone)
    write(drone.target, reference(drone, task, drone.time))


@inline
def observe(drone: Drone, task: Task, observation: Array, privileged: Array) -> None:
    attitude, target = read_quaternion(drone.attitude), read(drone.target)
    write(privileged, to_body(attitude, subtract(target, read(drone.position))), 0)
    write(privileged, to_body(attitude, read(drone.velocity)), 3)
    write(privileged, to_body(attitude, (0.0, 0.0, 1.0)), 6)
    write(privileged, read(drone.rates), 9)
    write(privileged, to_body(attitude, read(drone.wind)), 12)
    for i in range(SENSED_SIZE):
        noise = normal(drone, task.sensor_noise) if task.sensor_noise else 0.0
        observation[i] = 0.0 if task.hide_velocity and 3 <= i < 6 else privileged[i] + noise
    # A real drone has one estimate of its position, so the points ahead share the target's noise.
    for k in range(task.preview):
        ahead = reference(drone, task, drone.time + (k + 1) * PREVIEW_INTERVAL)
        onwards = to_body(attitude, subtract(ahead, target))
        write(observation, add(read(observation), onwards), SENSED_SIZE + 3 * k)
    for age in range(task.action_history):
        write(observation, past_action(drone, age), SENSED_SIZE + 3 * task.preview + 4 * age)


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

    Returns the observation[N, D], the privileged view[N, 15], reward[N], crashed[N], timed_out[N]
    and metrics[5, N], in the order of METRICS, which mean something only where an episode ended.
    """
    count, weights = len(drones), task.reward
    size = SENSED_SIZE + 3 * task.preview + 4 * task.action_history
    observation = np.empty((count, size), np.float32)
    privileged = np.empty((count, PRIVILEGED_SIZE), np.float32)
    reward = np.empty(count, np.float32)
    crashed, timed_out = np.empty(count, np.bool_), np.empty(count, np.bool_)
    metrics = np.empty((len(METRICS), count), np.float32)
    final_steps = FINAL_SECONDS * task.control_rate
    for i in range(count):
        drone = drones[i]
        change, squared_change = take_action(drone, actions[i])
        control_step(drone, task)
        observe(drone, task, observation[i], privileged[i])

        distance = norm(subtract(read(drone.target), read(drone.position)))
        reward[i] = (
            weights.distance * (1 - distance / task.crash_distance)
            + weights.closeness * math.exp(-weights.sharpness * distance)
            - weights.spin * dot(read(drone.rates), read(drone.rates))
            - weights.action_change * squared_change
        )
        crashed[i] = distance > task.crash_distance
        timed_out[i] = drone.clock >= task.episode_steps and not crashed[i]

        settled_steps = drone.steps - SETTLING_SECONDS * task.control_rate
        drone.action_change_sum += change
        if settled_steps > 0:
            drone.error_sum += distance
        if drone.clock > task.episode_steps - final_steps:
            drone.final_distance_sum += distance
        final_distance = drone.final_distance_sum / final_steps if timed_out[i] else math.nan
        metrics[0, i] = final_distance < SUCCESS_DISTANCE
        metrics[1, i] = crashed[i]
        metrics[2, i] = final_distance
        metrics[3, i] = drone.error_sum / settled_steps if settled_steps > 0 else math.nan
        metrics[4, i] = drone.action_change_sum / drone.steps
    return observation, privileged, reward, crashed, timed_out, metrics


def elapsed(drones: Array, task: Task) -> Array:
    """Return the length of each drone's last step, where a usual one is 1."""
    return drones["interval"] / task.interval
