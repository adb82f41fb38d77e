"""The liquid time-constant recurrence and its gradient in Triton, with the time loop inside.

`networks/ltc.py` states the equations. One program runs one sequence. Its synapses are a table
[4, SLOTS, WIDTH], with a column for each neuron, and a weight of 0 where there is no synapse.
Going forward a column holds the synapses into its neuron; going backward, those out of it. So both
directions only gather, and repeat exactly. Neither is specialised on the number of steps or of
sequences, so the kernel that passed its check is the one that runs at every size.
"""

import triton
import triton.language as tl


@triton.jit
def _load_synapses(
    table: tl.tensor, other_end: tl.tensor, SLOTS: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tuple:
    cell = tl.arange(0, SLOTS)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    weight, midpoint = tl.load(table + cell), tl.load(table + SLOTS * WIDTH + cell)
    slope = tl.load(table + 2 * SLOTS * WIDTH + cell)
    reversal = tl.load(table + 3 * SLOTS * WIDTH + cell)
    return cell, weight, midpoint, slope, reversal, tl.load(other_end + cell)


@triton.jit
def _at(
    values: tl.tensor, neuron: tl.tensor, SLOTS: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tensor:
    """values[WIDTH] at each of neuron[SLOTS, WIDTH]."""
    picked = tl.gather(values, tl.reshape(neuron, (SLOTS * WIDTH,)), 0)
    return tl.reshape(picked, (SLOTS, WIDTH))


@triton.jit(do_not_specialize=["steps", "batch"])
def forward(
    fed: tl.tensor,  # [T, N, 2, U] the current and the conductance of the leak and the senses
    state: tl.tensor,  # [N, U]
    kept: tl.tensor,  # [T, N] 0 where the state restarts
    lengths: tl.tensor,  # [T, N] of one unfold
    capacitances: tl.tensor,  # [U]
    table: tl.tensor,
    sources: tl.tensor,  # [SLOTS, WIDTH]
    voltages: tl.tensor,  # out: [T, N, U]
    trace: tl.tensor,  # out, if TRACING: [T, N, UNFOLDS, 2, U] voltage before, 1 / denominator
    steps: tl.tensor,
    batch: tl.tensor,
    UNITS: tl.constexpr,
    UNFOLDS: tl.constexpr,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
    TRACING: tl.constexpr,
) -> None:
    sequence, unit = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    real = unit < UNITS
    _, weight, midpoint, slope, reversal, source = _load_synapses(table, sources, SLOTS, WIDTH)
    capacitance = tl.load(capacitances + unit, real, other=1.0)
    voltage = tl.load(state + sequence * UNITS + unit, real, other=0.0)
    for t in range(steps):
        row = t * batch + sequence
        dt = tl.load(lengths + row)
        fed_current = tl.load(fed + 2 * row * UNITS + unit, real, other=0.0)
        fed_conductance = tl.load(fed + (2 * row + 1) * UNITS + unit, real, other=0.0)
        voltage *= tl.load(kept + row)
        for unfold in range(UNFOLDS):
            passed = weight * tl.sigmoid(slope * (_at(voltage, source, SLOTS, WIDTH) - midpoint))
            inverse = 1 / (capacitance + dt * (fed_conductance + tl.sum(passed, 0)))
            if TRACING:
                place = trace + 2 * (row * UNFOLDS + unfold) * UNITS + unit
                tl.store(place, voltage, real)
                tl.store(place + UNITS, inverse, real)
            current = fed_current + tl.sum(passed * reversal, 0)
            voltage = (capacitance * voltage + dt * current) * inverse
        tl.store(voltages + row * UNITS + unit, voltage, real)


@triton.jit(do_not_specialize=["steps", "batch"])
def backward(
    d_voltages: tl.tensor,
    voltages: tl.tensor,
    trace: tl.tensor,
    kept: tl.tensor,
    lengths: tl.tensor,
    capacitances: tl.tensor,
    table: tl.tensor,
    targets: tl.tensor,  # [SLOTS, WIDTH]
    d_fed: tl.tensor,  # out, like the rest
    d_state: tl.tensor,
    d_capacitances: tl.tensor,  # [N, U]
    d_tables: tl.tensor,  # [N, 4, SLOTS, WIDTH]
    steps: tl.tensor,
    batch: tl.tensor,
    UNITS: tl.constexpr,
    UNFOLDS: tl.constexpr,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    sequence, unit = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    real = unit < UNITS
    cell, weight, midpoint, slope, reversal, target = _load_synapses(table, targets, SLOTS, WIDTH)
    capacitance = tl.load(capacitances + unit, real, other=1.0)
    d_voltage, d_capacitance = tl.zeros_like(capacitance), tl.zeros_like(capacitance)
    d_weight, d_midpoint = tl.zeros_like(weight), tl.zeros_like(weight)
    d_slope, d_reversal = tl.zeros_like(weight), tl.zeros_like(weight)
    for steps_back in range(steps):
        row = (steps - 1 - steps_back) * batch + sequence
        dt = tl.load(lengths + row)
        after = tl.load(voltages + row * UNITS + unit, real, other=0.0)
        d_voltage += tl.load(d_voltages + row * UNITS + unit, real, other=0.0)
        d_fed_current, d_fed_conductance = tl.zeros_like(after), tl.zeros_like(after)
        for unfolds_back in range(UNFOLDS):
            place = trace + 2 * (row * UNFOLDS + UNFOLDS - 1 - unfolds_back) * UNITS + unit
            before = tl.load(place, real, other=0.0)
            d_charge = d_voltage * tl.load(place + UNITS, real, other=0.0)
            d_current = d_charge * dt
            d_conductance = -d_current * after
            d_capacitance += d_charge * (before - after)
            d_fed_current += d_current
            d_fed_conductance += d_conductance

            gap = before[None, :] - midpoint
            opened = tl.sigmoid(slope * gap)
            d_driven = opened * _at(d_current, target, SLOTS, WIDTH)
            d_passed = d_driven * reversal + opened * _at(d_conductance, target, SLOTS, WIDTH)
            d_argument = d_passed * weight * (1 - opened)
            d_weight += d_passed
            d_midpoint -= d_argument * slope
            d_slope += d_argument * gap
            d_reversal += d_driven * weight
            d_voltage = d_charge * capacitance + tl.sum(d_argument * slope, 0)
            after = before
        tl.store(d_fed + 2 * row * UNITS + unit, d_fed_current, real)
        tl.store(d_fed + (2 * row + 1) * UNITS + unit, d_fed_conductance, real)
        d_voltage *= tl.load(kept + row)
    tl.store(d_state + sequence * UNITS + unit, d_voltage, real)
    tl.store(d_capacitances + sequence * UNITS + unit, d_capacitance, real)
    d_table = d_tables + sequence * 4 * SLOTS * WIDTH + cell
    tl.store(d_table, d_weight)
    tl.store(d_table + SLOTS * WIDTH, d_midpoint)
    tl.store(d_table + 2 * SLOTS * WIDTH, d_slope)
    tl.store(d_table + 3 * SLOTS * WIDTH, d_reversal)
