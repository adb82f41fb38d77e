"""The liquid time-constant recurrence and its hand-derived gradient, compiled for the CPU.

`networks/ltc.py` states the equations. Only real synapses are visited, and each operation serves a
block of `LANES` sequences at once. A name with `d_` is a gradient.

A step's trace is one array[rows, LANES] of all that it computed, which the backward pass reads.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from rl_runner.backends.kernels.jit import compiled, helper, routine
from rl_runner.backends.kernels.simd import (
    LANES,
    add,
    load,
    new_lanes,
    quick_sigmoid,
    spread,
    store,
)

EPSILON = 1e-8

WEIGHT, MIDPOINT, SLOPE, REVERSAL = range(4)  # These are the columns of a synapse table.
CAPACITANCE, LEAK, REST = range(3)  # These are the columns of the neuron table.


class Synapses(NamedTuple):
    table: Array  # [S, 4]
    source: Array  # [S]
    target: Array  # [S]


class Trace(NamedTuple):
    """These are views of a step's trace. Every array's last axis is the lanes."""

    x: Array  # [D]
    dt: Array  # [1] is the length of one unfold.
    sensed: Array  # [S] is how far each sensory synapse is open.
    voltage: Array  # [(unfolds + 1) * U] is each neuron's before each unfold, and after the last.
    opening: Array  # [unfolds * S] is how far each recurrent synapse is open.
    inverse: Array  # [unfolds * U] is one over each neuron's denominator.


def trace_rows(features: int, senses: int, units: int, synapses: int, unfolds: int) -> int:
    return features + 1 + senses + units + unfolds * (2 * units + synapses)


@compiled
def split(
    rows: Array, features: int, senses: int, units: int, synapses: int, unfolds: int
) -> Trace:
    sensed = features + 1
    voltage = sensed + senses
    opening = voltage + (unfolds + 1) * units
    inverse = opening + unfolds * synapses
    return Trace(
        rows, rows[features:], rows[sensed:], rows[voltage:], rows[opening:], rows[inverse:]
    )


@helper
def conduct(synapses: Synapses, signal: Array, opening: Array, totals: Array) -> None:
    """Add each synapse's current and conductance to its target's two rows of `totals`."""
    table, source, target = synapses
    for s in range(len(table)):
        distance = load(signal, source[s]) - table[s, MIDPOINT]
        store(opening, s, quick_sigmoid(table[s, SLOPE] * distance))
    for s in range(len(table)):
        passed = table[s, WEIGHT] * load(opening, s)
        add(totals, 2 * target[s], table[s, REVERSAL] * passed)
        add(totals, 2 * target[s] + 1, passed)


@helper
def pass_back(synapses: Synapses, opening: Array, d_totals: Array, d_signal: Array) -> None:
    """Carry the gradient of `conduct`'s totals back to its signal."""
    table, source, target = synapses
    for s in range(len(table)):
        d_current, opened = load(d_totals, 2 * target[s]), load(opening, s)
        d_passed = d_current * table[s, REVERSAL] + load(d_totals, 2 * target[s] + 1)
        steepness = (opened - opened * opened) * (table[s, WEIGHT] * table[s, SLOPE])
        add(d_signal, source[s], d_passed * steepness)


@helper
def add_table_grads(
    synapses: Synapses,
    calls: int,
    units: int,
    signal: Array,
    opening: Array,
    d_totals: Array,
    d_table: Array,
) -> None:
    """Sum over several calls of `conduct` at once, so that each sum is stored only once."""
    table, source, target = synapses
    for s in range(len(table)):
        d_weight = d_driven = d_argument = d_scaled = spread(0.0)
        for call in range(calls):
            opened, row = load(opening, call * len(table) + s), 2 * (call * units + target[s])
            driven = opened * load(d_totals, row)
            weighted = driven * table[s, REVERSAL] + opened * load(d_totals, row + 1)
            argument = weighted - weighted * opened
            d_weight, d_driven = d_weight + weighted, d_driven + driven
            d_argument += argument
            d_scaled += argument * load(signal, call * units + source[s])
        add(d_table, 4 * s + WEIGHT, d_weight)
        add(d_table, 4 * s + MIDPOINT, d_argument * -(table[s, WEIGHT] * table[s, SLOPE]))
        add(d_table, 4 * s + SLOPE, (d_scaled - d_argument * table[s, MIDPOINT]) * table[s, WEIGHT])
        add(d_table, 4 * s + REVERSAL, d_driven * table[s, WEIGHT])


@routine
def step(
    neurons: Array,
    sensory: Synapses,
    recurrent: Synapses,
    unfolds: int,
    trace: Trace,
    scratch: Array,
) -> None:
    """Fill in the trace from its x, dt and first voltages."""
    units, dt = len(neurons), load(trace.dt, 0)
    fed, totals = scratch, scratch[2 * units :]
    for unit in range(units):
        store(fed, 2 * unit, spread(neurons[unit, LEAK] * neurons[unit, REST]))
        store(fed, 2 * unit + 1, spread(neurons[unit, LEAK] + EPSILON))
    conduct(sensory, trace.x, trace.sensed, fed)
    for row in range(2 * units):
        store(totals, row, load(fed, row))
    for unfold in range(unfolds):
        before = trace.voltage[unfold * units :]
        conduct(recurrent, before, trace.opening[unfold * len(recurrent.table) :], totals)
        for unit in range(units):
            capacitance = neurons[unit, CAPACITANCE]
            inverse = 1.0 / (capacitance + dt * load(totals, 2 * unit + 1))
            charge = capacitance * load(before, unit) + dt * load(totals, 2 * unit)
            store(trace.inverse, unfold * units + unit, inverse)
            store(before, units + unit, charge * inverse)
            store(totals, 2 * unit, load(fed, 2 * unit))
            store(totals, 2 * unit + 1, load(fed, 2 * unit + 1))


class Gradients(NamedTuple):
    """These are the running gradients of one block, by lane. Tables are flattened row by row."""

    x: Array  # [D]
    voltage: Array  # [U]
    fed: Array  # [2 * U]
    totals: Array  # [unfolds * 2 * U]
    neurons: Array
    sensory: Array
    recurrent: Array


@routine
def step_backward(
    neurons: Array, sensory: Synapses, recurrent: Synapses, unfolds: int, trace: Trace, d: Gradients
) -> None:
    """Carry d.voltage back through one step and on to d.x, adding to the tables' gradients."""
    units, dt = len(neurons), load(trace.dt, 0)
    for unfold in range(unfolds - 1, -1, -1):
        before, d_totals = trace.voltage[unfold * units :], d.totals[2 * unfold * units :]
        for unit in range(units):
            after = load(before, units + unit)
            d_charge = load(d.voltage, unit) * load(trace.inverse, unfold * units + unit)
            store(d_totals, 2 * unit, d_charge * dt)
            store(d_totals, 2 * unit + 1, 0.0 - d_charge * dt * after)
            store(d.voltage, unit, d_charge * neurons[unit, CAPACITANCE])
            add(d.neurons, 3 * unit + CAPACITANCE, d_charge * (load(before, unit) - after))
        pass_back(recurrent, trace.opening[unfold * len(recurrent.table) :], d_totals, d.voltage)
    add_table_grads(recurrent, unfolds, units, trace.voltage, trace.opening, d.totals, d.recurrent)

    for unit in range(units):
        d_current = d_conductance = spread(0.0)
        for unfold in range(unfolds):
            d_current += load(d.totals, 2 * (unfold * units + unit))
            d_conductance += load(d.totals, 2 * (unfold * units + unit) + 1)
        store(d.fed, 2 * unit, d_current)
        store(d.fed, 2 * unit + 1, d_conductance)
        add(d.neurons, 3 * unit + LEAK, d_current * neurons[unit, REST] + d_conductance)
        add(d.neurons, 3 * unit + REST, d_current * neurons[unit, LEAK])
    clear(d.x)
    pass_back(sensory, trace.sensed, d.fed, d.x)
    add_table_grads(sensory, 1, units, trace.x, trace.sensed, d.fed, d.sensory)


@helper
def clear(lanes: Array) -> None:
    for row in range(len(lanes)):
        store(lanes, row, spread(0.0))


@routine
def to_lanes(rows: Array, lanes: Array) -> None:
    """Transpose rows[width, D] into lanes[D, LANES]. Lanes past the end of the batch get 0."""
    for column in range(rows.shape[1]):
        store(lanes, column, spread(0.0))
        for lane in range(len(rows)):
            lanes[column, lane] = rows[lane, column]


@routine
def from_lanes(lanes: Array, rows: Array) -> None:
    for lane in range(len(rows)):
        for column in range(rows.shape[1]):
            rows[lane, column] = lanes[column, lane]


@routine
def forget(voltage: Array, units: int, first: Array) -> None:
    for lane in range(len(first)):
        for unit in range(units if first[lane] else 0):
            voltage[unit, lane] = 0


@routine
def sum_lanes(lanes: Array, sums: Array) -> None:
    for row in range(len(lanes)):
        total = np.float32(0)
        for lane in range(LANES):
            total += lanes[row, lane]
        sums[row] = total


@compiled
def forward(
    shard: int,
    width: int,
    unfolds: int,
    inputs: Array,
    state: Array,
    first: Array,
    elapsed: Array,
    neurons: Array,
    sensory: Array,
    sensory_source: Array,
    sensory_target: Array,
    recurrent: Array,
    source: Array,
    target: Array,
    voltages: Array,
    traces: Array,
) -> None:
    """Fill in the voltages[T, N, U] after each step, for one shard of `width` sequences.

    traces[blocks, T, rows, LANES] keeps each step's trace. Where no gradient is wanted, it is
    [shards, 1, rows, LANES], and each step overwrites the last one's.
    """
    (steps, batch, features), units = inputs.shape, len(neurons)
    senses, synapses = (
        Synapses(sensory, sensory_source, sensory_target),
        Synapses(recurrent, source, target),
    )
    scratch, kept = (
        new_lanes(4 * units),
        len(traces) * traces.shape[1] >= steps * -(-batch // LANES),
    )
    for start in range(shard * width, min((shard + 1) * width, batch), LANES):
        block = slice(start, start + LANES)
        for t in range(steps):
            rows = traces[start // LANES, t] if kept else traces[shard, 0]
            trace = split(rows, features, len(sensory), units, len(recurrent), unfolds)
            to_lanes(inputs[t][block], trace.x)
            store(trace.dt, 0, spread(0.0))
            for lane in range(len(elapsed[t][block])):
                trace.dt[0, lane] = elapsed[t, start + lane] / unfolds
            if t:
                last = traces[start // LANES, t - 1] if kept else rows
                for unit in range(units):
                    row = features + 1 + len(sensory) + unfolds * units + unit
                    store(trace.voltage, unit, load(last, row))
            else:
                to_lanes(state[block], trace.voltage)
            forget(trace.voltage, units, first[t][block])
            step(neurons, senses, synapses, unfolds, trace, scratch)
            from_lanes(trace.voltage[unfolds * units :], voltages[t][block])


@compiled
def backward(
    shard: int,
    width: int,
    unfolds: int,
    d_voltages: Array,
    first: Array,
    neurons: Array,
    sensory: Array,
    sensory_source: Array,
    sensory_target: Array,
    recurrent: Array,
    source: Array,
    target: Array,
    traces: Array,
    d_inputs: Array,
    d_state: Array,
    d_neurons: Array,
    d_sensory: Array,
    d_recurrent: Array,
) -> None:
    """Fill in one shard's gradients. Those of the three tables have a flat row for each shard."""
    (steps, batch, features), units = d_inputs.shape, len(neurons)
    senses, synapses = (
        Synapses(sensory, sensory_source, sensory_target),
        Synapses(recurrent, source, target),
    )
    d = Gradients(
        x=new_lanes(features),
        voltage=new_lanes(units),
        fed=new_lanes(2 * units),
        totals=new_lanes(2 * unfolds * units),
        neurons=new_lanes(neurons.size),
        sensory=new_lanes(sensory.size),
        recurrent=new_lanes(recurrent.size),
    )
    for start in range(shard * width, min((shard + 1) * width, batch), LANES):
        block = slice(start, start + LANES)
        clear(d.voltage)
        for t in range(steps - 1, -1, -1):
            trace = split(
                traces[start // LANES, t], features, len(sensory), units, len(recurrent), unfolds
            )
            to_lanes(d_voltages[t][block], d.fed)
            for unit in range(units):
                add(d.voltage, unit, load(d.fed, unit))
            step_backward(neurons, senses, synapses, unfolds, trace, d)
            from_lanes(d.x, d_inputs[t][block])
            forget(d.voltage, units, first[t][block])
        from_lanes(d.voltage, d_state[block])
    sum_lanes(d.neurons, d_neurons[shard])
    sum_lanes(d.sensory, d_sensory[shard])
    sum_lanes(d.recurrent, d_recurrent[shard])
