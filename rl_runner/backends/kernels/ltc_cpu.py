"""The liquid time-constant recurrence and its hand-derived gradient, compiled for the CPU.

`networks/ltc.py` states the equations. Only real synapses are visited, and each operation serves a
block of `LANES` sequences at once. A name with `d_` is a gradient.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from rl_runner.backends.kernels.jit import compiled, helper, routine
from rl_runner.backends.kernels.simd import (
    LANES,
    Vector,
    add,
    load,
    new_lanes,
    quick_sigmoid,
    spread,
    store,
)

EPSILON = 1e-8

WEIGHT, MIDPOINT, SLOPE, REVERSAL = range(4)  # columns of a synapse table
CAPACITANCE, LEAK, REST = range(3)  # columns of the neuron table


class Synapses(NamedTuple):
    """Sorted by target: those into neuron u are rows bounds[u] to bounds[u + 1]."""

    table: Array  # [S, 4]
    source: Array  # [S]
    bounds: Array  # [U + 1]


class Circuit(NamedTuple):
    neurons: Array  # [U, 3]
    sensory: Synapses
    recurrent: Synapses


class Trace(NamedTuple):
    """What one step of one block computed. Every array's last axis is the lanes."""

    x: Array  # [D]
    dt: Array  # [1] the length of one unfold
    sensed: Array  # [S] how far each sensory synapse is open
    fed_current: Array  # [U] from the leak and the sensory synapses, the same in every unfold
    fed_conductance: Array  # [U]
    voltage: Array  # [unfolds + 1, U]
    opening: Array  # [unfolds, S]
    inverse: Array  # [unfolds, U] one over each neuron's denominator


class Gradients(NamedTuple):
    """Running gradients of one block, by lane. The tables are flattened row by row."""

    x: Array
    fed_current: Array
    fed_conductance: Array
    voltage: Array  # [unfolds + 1, U]
    neurons: Array
    sensory: Array
    recurrent: Array


@helper
def rows_into(bounds: Array, unit: int) -> range:
    """Unsigned, so that nothing tests for a negative index."""
    return range(np.uint64(bounds[unit]), np.uint64(bounds[unit + 1]))


@helper
def conduct(
    synapses: Synapses,
    unit: int,
    signal: Array,
    opening: Array,
    current: Vector,
    conductance: Vector,
) -> tuple[Vector, Vector]:
    """Add what the synapses into `unit` pass to its totals, and note how far each is open."""
    table, source, bounds = synapses
    for s in rows_into(bounds, unit):
        opened = quick_sigmoid(table[s, SLOPE] * (load(signal, source[s]) - table[s, MIDPOINT]))
        store(opening, s, opened)
        current += table[s, WEIGHT] * table[s, REVERSAL] * opened
        conductance += table[s, WEIGHT] * opened
    return current, conductance


@helper
def conduct_backward(
    synapses: Synapses,
    unit: int,
    signal: Array,
    opening: Array,
    d_current: Vector,
    d_conductance: Vector,
    d_signal: Array,
    d_table: Array,
) -> None:
    table, source, bounds = synapses
    for s in rows_into(bounds, unit):
        weight, midpoint = table[s, WEIGHT], table[s, MIDPOINT]
        slope, reversal = table[s, SLOPE], table[s, REVERSAL]
        opened, row = load(opening, s), 4 * s
        d_weight = opened * (d_current * reversal + d_conductance)
        d_argument = d_weight * weight * (1.0 - opened)
        d_source = d_argument * slope
        add(d_signal, source[s], d_source)
        add(d_table, row + WEIGHT, d_weight)
        add(d_table, row + MIDPOINT, d_argument * -slope)
        add(d_table, row + SLOPE, d_argument * (load(signal, source[s]) - midpoint))
        add(d_table, row + REVERSAL, d_current * opened * weight)


@routine
def step(circuit: Circuit, trace: Trace) -> None:
    """Fill in the trace from its x, dt and voltage[0]."""
    neurons, sensory, recurrent = circuit
    dt = load(trace.dt, 0)
    for unit in range(len(neurons)):
        leak = spread(neurons[unit, LEAK])
        current, conductance = conduct(
            sensory, unit, trace.x, trace.sensed, leak * neurons[unit, REST], leak + EPSILON
        )
        store(trace.fed_current, unit, current)
        store(trace.fed_conductance, unit, conductance)

    for unfold in range(len(trace.opening)):
        before, after = trace.voltage[unfold], trace.voltage[unfold + 1]
        opening, inverses = trace.opening[unfold], trace.inverse[unfold]
        for unit in range(len(neurons)):
            current, conductance = load(trace.fed_current, unit), load(trace.fed_conductance, unit)
            current, conductance = conduct(recurrent, unit, before, opening, current, conductance)
            capacitance = neurons[unit, CAPACITANCE]
            inverse = 1.0 / (capacitance + dt * conductance)
            store(inverses, unit, inverse)
            store(after, unit, (capacitance * load(before, unit) + dt * current) * inverse)


@routine
def step_backward(circuit: Circuit, trace: Trace, d: Gradients) -> None:
    """Carry d.voltage[-1] back to d.voltage[0] and d.x, adding to the tables' gradients."""
    neurons, sensory, recurrent = circuit
    dt = load(trace.dt, 0)
    clear(d.x)
    clear(d.fed_current)
    clear(d.fed_conductance)
    for unfold in range(len(trace.opening) - 1, -1, -1):
        before, after = trace.voltage[unfold], trace.voltage[unfold + 1]
        opening, inverses = trace.opening[unfold], trace.inverse[unfold]
        d_before, d_after = d.voltage[unfold], d.voltage[unfold + 1]
        clear(d_before)
        for unit in range(len(neurons)):
            d_charge = load(d_after, unit) * load(inverses, unit)
            d_current = d_charge * dt
            d_conductance = 0.0 - d_current * load(after, unit)
            add(d_before, unit, d_charge * neurons[unit, CAPACITANCE])
            fall = load(before, unit) - load(after, unit)
            add(d.neurons, 3 * unit + CAPACITANCE, d_charge * fall)
            add(d.fed_current, unit, d_current)
            add(d.fed_conductance, unit, d_conductance)
            conduct_backward(
                recurrent, unit, before, opening, d_current, d_conductance, d_before, d.recurrent
            )

    for unit in range(len(neurons)):
        d_current, d_conductance = load(d.fed_current, unit), load(d.fed_conductance, unit)
        add(d.neurons, 3 * unit + LEAK, d_current * neurons[unit, REST] + d_conductance)
        add(d.neurons, 3 * unit + REST, d_current * neurons[unit, LEAK])
        conduct_backward(
            sensory, unit, trace.x, trace.sensed, d_current, d_conductance, d.x, d.sensory
        )


@helper
def clear(lanes: Array) -> None:
    for row in range(len(lanes)):
        store(lanes, row, spread(0.0))


@helper
def to_lanes(rows: Array, lanes: Array) -> None:
    """Transpose rows[width, D] into lanes[D, LANES]."""
    for lane in range(len(rows)):
        for column in range(len(lanes)):
            lanes[column, lane] = rows[lane, column]


@helper
def from_lanes(lanes: Array, rows: Array) -> None:
    for lane in range(len(rows)):
        for column in range(len(lanes)):
            rows[lane, column] = lanes[column, lane]


@helper
def forget(voltage: Array, first: Array) -> None:
    for lane in range(len(first)):
        if first[lane]:
            for unit in range(len(voltage)):
                voltage[unit, lane] = 0


@helper
def begin_step(trace: Trace, inputs: Array, state: Array, first: Array, elapsed: Array) -> None:
    to_lanes(inputs, trace.x)
    to_lanes(state, trace.voltage[0])
    forget(trace.voltage[0], first)
    for lane in range(len(elapsed)):
        trace.dt[0, lane] = elapsed[lane] / len(trace.opening)


@compiled
def new_synapses(table: Array, source: Array, target: Array, units: int) -> Synapses:
    bounds = np.zeros(units + 1, np.int64)
    for unit in target:
        bounds[unit + 1] += 1
    for unit in range(units):
        bounds[unit + 1] += bounds[unit]
    return Synapses(table, source, bounds)


@compiled
def new_trace(circuit: Circuit, features: int, unfolds: int) -> Trace:
    units, synapses = len(circuit.neurons), len(circuit.recurrent.table)
    return Trace(
        x=new_lanes(features),
        dt=new_lanes(1),
        sensed=new_lanes(len(circuit.sensory.table)),
        fed_current=new_lanes(units),
        fed_conductance=new_lanes(units),
        voltage=new_lanes((unfolds + 1) * units).reshape(unfolds + 1, units, LANES),
        opening=new_lanes(unfolds * synapses).reshape(unfolds, synapses, LANES),
        inverse=new_lanes(unfolds * units).reshape(unfolds, units, LANES),
    )


@routine
def sum_lanes(lanes: Array, sums: Array) -> None:
    for row in range(len(lanes)):
        sums[row] = 0
        for lane in range(LANES):
            sums[row] += lanes[row, lane]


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
) -> None:
    """Fill in the voltages[T, N, U] after each step, for one shard of `width` sequences."""
    (steps, batch, features), units = inputs.shape, len(neurons)
    senses = new_synapses(sensory, sensory_source, sensory_target, units)
    circuit = Circuit(neurons, senses, new_synapses(recurrent, source, target, units))
    trace = new_trace(circuit, features, unfolds)
    for start in range(shard * width, min((shard + 1) * width, batch), LANES):
        block = slice(start, start + LANES)
        for t in range(steps):
            before = voltages[t - 1] if t else state
            begin_step(trace, inputs[t][block], before[block], first[t][block], elapsed[t][block])
            step(circuit, trace)
            from_lanes(trace.voltage[unfolds], voltages[t][block])


@compiled
def backward(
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
    d_voltages: Array,
    d_inputs: Array,
    d_state: Array,
    d_neurons: Array,
    d_sensory: Array,
    d_recurrent: Array,
) -> None:
    """Fill in one shard's gradients. Those of the three tables have a flat row for each shard.

    Each step's trace is computed again from its first voltages, which keeps it in the CPU's cache.
    """
    (steps, batch, features), units = inputs.shape, len(neurons)
    senses = new_synapses(sensory, sensory_source, sensory_target, units)
    circuit = Circuit(neurons, senses, new_synapses(recurrent, source, target, units))
    trace = new_trace(circuit, features, unfolds)
    d = Gradients(
        x=new_lanes(features),
        fed_current=new_lanes(units),
        fed_conductance=new_lanes(units),
        voltage=new_lanes((unfolds + 1) * units).reshape(trace.voltage.shape),
        neurons=new_lanes(neurons.size),
        sensory=new_lanes(sensory.size),
        recurrent=new_lanes(recurrent.size),
    )
    d_before, d_after = d.voltage[0], d.voltage[unfolds]
    for start in range(shard * width, min((shard + 1) * width, batch), LANES):
        block = slice(start, start + LANES)
        clear(d_before)
        for t in range(steps - 1, -1, -1):
            before = voltages[t - 1] if t else state
            begin_step(trace, inputs[t][block], before[block], first[t][block], elapsed[t][block])
            step(circuit, trace)
            clear(d_after)  # lanes past the end of the batch must add nothing
            to_lanes(d_voltages[t][block], d_after)
            for unit in range(len(d_after)):
                add(d_after, unit, load(d_before, unit))
            step_backward(circuit, trace, d)
            from_lanes(d.x, d_inputs[t][block])
            forget(d_before, first[t][block])
        from_lanes(d_before, d_state[block])
    sum_lanes(d.neurons, d_neurons[shard])
    sum_lanes(d.sensory, d_sensory[shard])
    sum_lanes(d.recurrent, d_recurrent[shard])
