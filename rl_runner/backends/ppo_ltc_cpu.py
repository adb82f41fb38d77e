"""PPO's actor with a liquid core, compiled for the CPU from its inputs to its loss and back.

A block of `LANES` sequences stays in lanes throughout. Rows are as in `ppo_cpu.py`.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from rl_runner.backends import ltc_cpu
from rl_runner.backends.jit import compiled, helper, routine
from rl_runner.backends.ltc_cpu import Circuit, Trace, new_lanes
from rl_runner.backends.ppo_cpu import Objective, actor_loss
from rl_runner.backends.simd import LANES, add, load, spread, store

KEPT_TRACES = 8  # as many as the CPU's second cache holds; earlier steps are computed again


class Actor(NamedTuple):
    circuit: Circuit
    unfolds: int
    sensing: Array  # [2, D] the inputs' scale and shift
    moving: Array  # [2, M] the motor neurons'
    weight: Array  # [A, M] of the head
    bias: Array  # [A]


class Sequences(NamedTuple):
    x: Array  # [rows, D]
    state: Array  # [rows, U] before each step
    first: Array
    elapsed: Array


@helper
def take_step(actor: Actor, seen: Sequences, rows: Array, given: Array) -> None:
    """Put in given[D + 2] the inputs, the length of an unfold, and 0 where the state restarts."""
    features = seen.x.shape[1]
    for lane, row in enumerate(rows):
        for column in range(features):
            given[column, lane] = seen.x[row, column]
        given[features, lane] = seen.elapsed[row] / actor.unfolds
        given[features + 1, lane] = not seen.first[row]


@helper
def take_state(seen: Sequences, rows: Array, voltage: Array) -> None:
    for lane, row in enumerate(rows):
        for unit in range(len(voltage)):
            voltage[unit, lane] = seen.state[row, unit]


@routine
def advance(actor: Actor, trace: Trace, given: Array, voltage: Array) -> None:
    features = len(trace.x)
    for column in range(features):
        scale, shift = actor.sensing[0, column], actor.sensing[1, column]
        store(trace.x, column, load(given, column) * scale + shift)
    store(trace.dt, 0, load(given, features))
    for unit in range(len(voltage)):
        store(trace.voltage[0], unit, load(voltage, unit) * load(given, features + 1))
    ltc_cpu.step(actor.circuit, trace)


@helper
def read_out(actor: Actor, voltage: Array, outputs: Array) -> None:
    for output in range(len(actor.bias)):
        sums = spread(actor.bias[output])
        for unit in range(actor.weight.shape[1]):
            motor = load(voltage, unit) * actor.moving[0, unit] + actor.moving[1, unit]
            sums += motor * actor.weight[output, unit]
        store(outputs, output, sums)


@compiled
def act(actor: Actor, seen: Sequences) -> tuple[Array, Array]:
    """One step of every row. Returns the head's outputs[N, A] and the next state."""
    (count, features), units = seen.x.shape, seen.state.shape[1]
    trace, rows = ltc_cpu.new_trace(actor.circuit, features, actor.unfolds), np.arange(count)
    given, before, lanes = new_lanes(features + 2), new_lanes(units), new_lanes(len(actor.bias))
    outputs, state = np.empty((count, len(lanes)), np.float32), np.empty((count, units), np.float32)
    for start in range(0, count, LANES):
        block = slice(start, start + LANES)
        take_step(actor, seen, rows[block], given)
        take_state(seen, rows[block], before)
        advance(actor, trace, given, before)
        read_out(actor, trace.voltage[-1], lanes)
        ltc_cpu.from_lanes(lanes, outputs[block])
        ltc_cpu.from_lanes(trace.voltage[-1], state[block])
    return outputs, state


@helper
def read_out_backward(
    actor: Actor, voltage: Array, d_outputs: Array, d_voltage: Array, d_moving: Array, d_head: Array
) -> None:
    count, motors = actor.weight.shape
    for unit in range(motors):
        scale, d_motor = actor.moving[0, unit], spread(0.0)
        motor = load(voltage, unit) * scale + actor.moving[1, unit]
        for output in range(count):
            add(d_head, output * motors + unit, load(d_outputs, output) * motor)
            d_motor += load(d_outputs, output) * actor.weight[output, unit]
        add(d_moving, unit, d_motor * load(voltage, unit))
        add(d_moving, motors + unit, d_motor)
        add(d_voltage, unit, d_motor * scale)
    for output in range(count):
        add(d_head, count * motors + output, load(d_outputs, output))


@helper
def total(lanes: Array, columns: int, d_weights: Array, start: int) -> int:
    """Sum a table's lanes into d_weights, column after column. Returns where the next begins."""
    for row in range(len(lanes)):
        place = start + row % columns * (len(lanes) // columns) + row // columns
        for lane in range(LANES):
            d_weights[place] += lanes[row, lane]
    return start + len(lanes)


@compiled
def gradient(
    actor: Actor,
    seen: Sequences,
    rows: Array,
    goal: Objective,
    d_weights: Array,
    d_log_std: Array,
    figures: Array,
) -> None:
    """For rows[T, B]. d_weights is in PyTorch's order, but by the circuit's positive values."""
    (steps, batch), features, units = rows.shape, seen.x.shape[1], seen.state.shape[1]
    count, forgotten = len(actor.bias), max(steps - KEPT_TRACES, 0)
    traces = [
        ltc_cpu.new_trace(actor.circuit, features, actor.unfolds) for _ in range(forgotten, steps)
    ]
    d = ltc_cpu.new_gradients(actor.circuit, traces[0])
    d_sensing, d_moving = new_lanes(actor.sensing.size), new_lanes(actor.moving.size)
    d_head, own = new_lanes(actor.weight.size + count), np.empty(count, np.float32)
    given = new_lanes(steps * (features + 2)).reshape(steps, features + 2, LANES)
    voltages = new_lanes((steps + 1) * units).reshape(steps + 1, units, LANES)
    d_outputs = new_lanes(steps * count).reshape(steps, count, LANES)
    for start in range(0, batch, LANES):
        block = slice(start, start + LANES)
        take_state(seen, rows[0][block], voltages[0])
        for t in range(steps):
            here, trace = rows[t][block], traces[max(t - forgotten, 0)]
            take_step(actor, seen, here, given[t])
            advance(actor, trace, given[t], voltages[t])
            for unit in range(units):
                store(voltages[t + 1], unit, load(trace.voltage[-1], unit))
            read_out(actor, voltages[t + 1], d_outputs[t])
            for lane in range(LANES):  # those past the end of the batch must add nothing
                for output in range(count):
                    own[output] = d_outputs[t, output, lane] * (lane < len(here))
                if lane < len(here):
                    actor_loss(goal, here[lane], own, d_log_std, figures)
                for output in range(count):
                    d_outputs[t, output, lane] = own[output]

        ltc_cpu.clear(d.voltage[-1])
        for t in range(steps - 1, -1, -1):
            trace = traces[max(t - forgotten, 0)]
            if t < forgotten:
                advance(actor, trace, given[t], voltages[t])
            read_out_backward(actor, voltages[t + 1], d_outputs[t], d.voltage[-1], d_moving, d_head)
            ltc_cpu.step_backward(actor.circuit, trace, d)
            for column in range(features):
                add(d_sensing, column, load(d.x, column) * load(given[t], column))
                add(d_sensing, features + column, load(d.x, column))
            for unit in range(units):
                store(d.voltage[-1], unit, load(d.voltage[0], unit) * load(given[t], features + 1))

    start = 0
    for lanes, columns in (
        (d_sensing, 1),
        (d_moving, 1),
        (d.neurons, 3),
        (d.sensory, 4),
        (d.recurrent, 4),
        (d_head, 1),
    ):
        start = total(lanes, columns, d_weights, start)
