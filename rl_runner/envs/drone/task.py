"""The task's resets, steps, observations and rewards. The CPU and the GPU both run this code."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import starmap

import numpy as np
from numpy import ndarray as Array

from rl_runner.backends.kernels.jit import inline, kernel
from rl_runner.backends.kernels.random import angle, below, normal, uniform
from rl_runner.envs.drone.airframes import Airframe, unpack_airframe
from rl_runner.envs.drone.any_airframe import describe_airframe, draw_airframe, drawn_airframe
from rl_runner.envs.drone.parameters import (
    DESCRIPTION_SIZE,
    FINAL_SECONDS,
    METRICS,
    MOST_DROPPED,
    PHYSICS_RATE,
    PREVIEW_INTERVAL,
    PRIVILEGED_SIZE,
    SENSED_SIZE,
    SETTLING_SECONDS,
    Task,
)
from rl_runner.envs.drone.paths import begin_path, reference
from rl_runner.envs.drone.physics import (
    GRAVITY,
    PerRotor,
    command_motors,
    command_rates,
    command_throttle,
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

# What `advance` does. STEP also resets each drone whose episode ended, and STEP_ONLY does not.
# RESET_STAGGERED starts each episode's clock at a random step.
RESET, RESET_STAGGERED, STEP, STEP_ONLY = range(4)

Arrays = tuple[Array, ...]


@inline
def airframe_of(drone: Drone, task: Task) -> Airframe:
    return drawn_airframe(drone) if task.any_airframe else unpack_airframe(task.frame)


@inline
def begin_episode(drone: Drone, task: Task, table: Array, stagger: bool) -> None:
    for axis in range(3):
        drone.position[axis] = uniform(drone, -task.start_distance, task.start_distance)
        drone.velocity[axis] = uniform(drone, -1.0, 1.0)
        drone.rates[axis] = drone.target[axis] = 0.0
    heading = angle(drone)
    level = (math.cos(heading / 2), 0.0, 0.0, math.sin(heading / 2))
    write(drone.attitude, turn(level, (uniform(drone, -0.2, 0.2), uniform(drone, -0.2, 0.2), 0.0)))
    if task.any_airframe:
        draw_airframe(drone, task.most_thrust)
    frame = airframe_of(drone, task)
    for rotor in range(4):
        drone.rotor_speeds[rotor] = speed_for(frame, frame.mass * GRAVITY / 4)
    drone.mass_factor = 1 + uniform(drone, -task.mass_spread, task.mass_spread)
    drone.thrust_factor = 1 + uniform(drone, -task.thrust_spread, task.thrust_spread)
    drone.target_heading = angle(drone)
    drone.time, drone.interval = 0.0, task.interval
    draw_wind(drone, task.wind_scale, task.wind_speed)
    drone.clock = drone.head_start = below(drone, task.episode_steps) if stagger else 0

    # What follows draws only if it is asked for, which leaves the plain task's episodes alone.
    begin_path(drone, task, frame)
    drone.inertia_error = drone.lag_error = delay_error = 0.0
    if task.inertia_spread or task.lag_spread or task.delay_spread:
        drone.inertia_error = uniform(drone, -task.inertia_spread, task.inertia_spread)
        drone.lag_error = uniform(drone, -task.lag_spread, task.lag_spread)
        delay_error = uniform(drone, -task.delay_spread, task.delay_spread)
    drone.delay = int(max(task.delay + delay_error, 0.0) * PHYSICS_RATE + 0.5)

    write(drone.target, reference(drone, task, table, 0.0))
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
def begin_step(drone: Drone, task: Task, action: Array) -> None:
    """Store the clipped action, and draw the length of this control step."""
    drone.steps += 1
    for i in range(4):
        drone.actions[drone.steps % KEPT_ACTIONS, i] = min(max(np.float64(action[i]), -1.0), 1.0)
    jitter = uniform(drone, -task.interval_jitter, task.interval_jitter)
    drone.interval = task.interval * (1 + jitter)
    for _ in range(MOST_DROPPED if task.drop_rate else 0):
        if uniform(drone, 0.0, 1.0) >= task.drop_rate:
            break
        drone.interval += task.interval  # The observation is lost, so the action is held.
    drone.time += drone.interval
    drone.clock += 1


@inline
def physics_step(drone: Drone, task: Task, substep: int) -> None:
    frame, substeps = airframe_of(drone, task), task.substeps
    age = (drone.delay - substep + substeps - 1) // substeps if drone.delay else 0
    action = past_action(drone, age)
    if task.throttle:
        commands = command_throttle(frame, action)
    elif task.direct_motors:
        commands = command_motors(frame, action)
    else:
        commands = command_rates(frame, action, read(drone.rates))
    fly(drone, frame, commands, drone.interval / substeps, frame.motor_lag * (1 + drone.lag_error))


@inline
def observe(drone: Drone, task: Task, table: Array, views: Arrays, row: int) -> None:
    """Write one row of the features, the privileged view and the elapsed time."""
    observation, privileged, elapsed = views[0][row], views[1][row], views[2]
    elapsed[row] = drone.interval / task.interval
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
        ahead = reference(drone, task, table, drone.time + (k + 1) * PREVIEW_INTERVAL)
        onwards = to_body(attitude, subtract(ahead, target))
        write(observation, add(read(observation), onwards), SENSED_SIZE + 3 * k)
    for age in range(task.action_history):
        write(observation, past_action(drone, age), SENSED_SIZE + 3 * task.preview + 4 * age)
    if task.throttle:  # A teacher reads nothing else, so it is also shown the path ahead.
        describe_airframe(drone, airframe_of(drone, task), privileged, PRIVILEGED_SIZE)
        for i in range(SENSED_SIZE, len(observation)):
            privileged[i - SENSED_SIZE + PRIVILEGED_SIZE + DESCRIPTION_SIZE] = observation[i]


@inline
def score(drone: Drone, task: Task, outcome: Arrays, row: int) -> bool:
    """Write one row of the reward, the flags and the metrics. Return whether the episode ended."""
    rewards, terminated, truncated, partial = outcome[:4]
    success_rate, crash_rate, final_distance, tracking_error, action_change = outcome[4:]
    action, before, change, squared_change = past_action(drone, 0), past_action(drone, 1), 0.0, 0.0
    for i in range(4):
        change += abs(action[i] - before[i]) / 4
        squared_change += (action[i] - before[i]) ** 2 / 4
    drone.action_change_sum += change
    distance, weights = norm(subtract(read(drone.target), read(drone.position))), task.reward
    rewards[row] = (
        weights.distance * (1 - distance / task.crash_distance)
        + weights.closeness * math.exp(-weights.sharpness * distance)
        - weights.spin * dot(read(drone.rates), read(drone.rates))
        - weights.action_change * squared_change
    )
    crashed = distance > task.crash_distance
    timed_out = drone.clock >= task.episode_steps and not crashed
    terminated[row], truncated[row], partial[row] = crashed, timed_out, drone.head_start > 0

    final_steps = FINAL_SECONDS * task.control_rate
    settled_steps = drone.steps - SETTLING_SECONDS * task.control_rate
    if settled_steps > 0:
        drone.error_sum += distance
    if drone.clock > task.episode_steps - final_steps:
        drone.final_distance_sum += distance
    mean_distance = drone.final_distance_sum / final_steps if timed_out else math.nan
    success_rate[row] = mean_distance < task.success_distance
    crash_rate[row] = crashed
    final_distance[row] = mean_distance
    tracking_error[row] = drone.error_sum / settled_steps if settled_steps > 0 else math.nan
    action_change[row] = drone.action_change_sum / drone.steps
    return crashed or timed_out


@kernel
def advance(
    first: int,
    last: int,
    mode: int,
    drones: Array,
    tasks: Array,
    table: Array,
    actions: Array,
    outputs: Arrays,
) -> None:
    """Step or reset drones[first:last], and write their rows of the arrays of `output_layout`.

    On a GPU, each thread runs this for one drone. A reset writes only the next observation.
    """
    task, following, final = tasks[0], outputs[:3], outputs[3:6]
    if mode >= STEP:
        for i in range(first, last):
            begin_step(drones[i], task, actions[i])
        # A substep waits for the one before it. With drones innermost, a CPU overlaps their work.
        for substep in range(task.substeps):
            for i in range(first, last):
                physics_step(drones[i], task, substep)
    for i in range(first, last):
        drone, resets = drones[i], True
        if mode >= STEP:
            update_wind(drone)
            write(drone.target, reference(drone, task, table, drone.time))
            observe(drone, task, table, final, i)
            resets = score(drone, task, outputs[6:], i) and mode == STEP
        if resets:
            begin_episode(drone, task, table, mode == RESET_STAGGERED)
            observe(drone, task, table, following, i)
        else:
            copy_row(final, following, i)


@inline
def copy_row(source: Arrays, target: Arrays, row: int) -> None:
    for column in range(source[0].shape[1]):
        target[0][row, column] = source[0][row, column]
    for column in range(source[1].shape[1]):
        target[1][row, column] = source[1][row, column]
    target[2][row] = source[2][row]


@cache
def output_layout(
    count: int, size: int, privileged_size: int
) -> list[tuple[tuple[int, ...], np.dtype]]:
    """Return the shape and dtype of each output of `advance`, for `size` features.

    0 to 2 are the next observation's features, privileged view and elapsed time, and 3 to 5 are
    the final observation's. 6 to 9 are the reward and the flags terminated, truncated and partial.
    The rest are the METRICS, which mean something only where an episode ended.
    """
    real = np.dtype(np.float32)
    number, flag = ((count,), real), ((count,), np.dtype(bool))
    views = [((count, size), real), ((count, privileged_size), real), number]
    return [*views, *views, number, flag, flag, flag, *[number] * len(METRICS)]


def run(mode: int, drones: Array, task: Task, actions: Array | None = None) -> Arrays:
    """Call `advance` on all the drones, on the CPU, and return its outputs."""
    return run_packed(mode, drones, task.record, task.table, task.sizes, actions)


def run_packed(
    mode: int,
    drones: Array,
    record: Array,
    table: Array,
    sizes: Sequence[int],
    actions: Array | None,
) -> Arrays:
    outputs = tuple(starmap(np.empty, output_layout(len(drones), *sizes)))
    actions = np.empty((0, 4)) if actions is None else actions
    actions = np.ascontiguousarray(actions, np.float32)
    advance(0, len(drones), mode, drones, record, table, actions, outputs)
    return outputs
