"""The liquid time-constant recurrence and its gradient in Triton, with the time loop inside.

`networks/ltc.py` states the equations. One program runs one sequence, over a flat list of the real
synapses. The list is sorted by target going forward and by source going backward, so a neuron's sum
is a difference of running sums. Both directions therefore only gather, and repeat exactly.

Neither kernel is specialised on the number of steps or of sequences, so the one that passed its
check is the one that runs at every size.
"""

import triton
import triton.language as tl


@triton.jit
def _load_synapses(
    table: tl.tensor, ends: tl.tensor, count: tl.tensor, SLOTS: tl.constexpr
) -> tl.tuple:
    """Slots past the `count` of real synapses get a weight of 0."""
    slot = tl.arange(0, SLOTS)
    real, row = slot < count, table + 4 * slot
    weight, midpoint = tl.load(row, real, other=0.0), tl.load(row + 1, real, other=0.0)
    slope, reversal = tl.load(row + 2, real, other=0.0), tl.load(row + 3, real, other=0.0)
    source, target = (
        tl.load(ends + slot, real, other=0),
        tl.load(ends + count + slot, real, other=0),
    )
    return weight, midpoint, slope, reversal, source, target


@triton.jit
def _sums(values: tl.tensor, begin: tl.tensor, end: tl.tensor) -> tl.tensor:
    """Sum values[SLOTS] from each begin[WIDTH] up to its end."""
    running = tl.cumsum(values, 0)
    up_to_end = tl.where(end > 0, tl.gather(running, tl.maximum(end - 1, 0), 0), 0.0)
    return up_to_end - tl.where(begin > 0, tl.gather(running, tl.maximum(begin - 1, 0), 0), 0.0)


@triton.jit(do_not_specialize=["steps", "batch"])
def forward(
    fed: tl.tensor,  # [T, N, 2, U] is the current and the conductance of the leak and the senses.
    state: tl.tensor,  # [N, U]
    kept: tl.tensor,  # [T, N] is 0 where the state restarts.
    lengths: tl.tensor,  # [T, N] is the length of one unfold.
    capacitances: tl.tensor,  # [U]
    table: tl.tensor,  # [S, 4]
    ends: tl.tensor,  # [2, S] holds the sources and the targets.
    bounds: tl.tensor,  # [U + 1] is where each neuron's synapses begin.
    voltages: tl.tensor,  # [T, N, U] is written.
    trace: tl.tensor,  # [T, N, UNFOLDS, 2, U] gets the voltages and 1 / denominators, if TRACING.
    steps: tl.tensor,
    batch: tl.tensor,
    SYNAPSES: tl.constexpr,
    UNITS: tl.constexpr,
    UNFOLDS: tl.constexpr,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
    TRACING: tl.constexpr,
) -> None:
    sequence, unit = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    real = unit < UNITS
    weight, midpoint, slope, reversal, source, _ = _load_synapses(table, ends, SYNAPSES, SLOTS)
    begin, end = tl.load(bounds + unit, real, other=0), tl.load(bounds + unit + 1, real, other=0)
    capacitance = tl.load(capacitances + unit, real, other=1.0)
    voltage = tl.load(state + sequence * UNITS + unit, real, other=0.0)
    for t in range(steps):
        row = t * batch + sequence
        dt = tl.load(lengths + row)
        fed_current = tl.load(fed + 2 * row * UNITS + unit, real, other=0.0)
        fed_conductance = tl.load(fed + (2 * row + 1) * UNITS + unit, real, other=0.0)
        voltage *= tl.load(kept + row)
        for unfold in range(UNFOLDS):
            passed = weight * tl.sigmoid(slope * (tl.gather(voltage, source, 0) - midpoint))
            inverse = 1 / (capacitance + dt * (fed_conductance + _sums(passed, begin, end)))
            if TRACING:
                place = trace + 2 * (row * UNFOLDS + unfold) * UNITS + unit
                tl.store(place, voltage, real)
                tl.store(place + UNITS, inverse, real)
            current = fed_current + _sums(passed * reversal, begin, end)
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
    ends: tl.tensor,
    bounds: tl.tensor,
    d_fed: tl.tensor,  # This and the next three are written.
    d_state: tl.tensor,
    d_capacitances: tl.tensor,  # [N, U]
    d_tables: tl.tensor,  # [N, 4, SLOTS]
    steps: tl.tensor,
    batch: tl.tensor,
    SYNAPSES: tl.constexpr,
    UNITS: tl.constexpr,
    UNFOLDS: tl.constexpr,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    sequence, unit = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    real = unit < UNITS
    weight, midpoint, slope, reversal, source, target = _load_synapses(table, ends, SYNAPSES, SLOTS)
    begin, end = tl.load(bounds + unit, real, other=0), tl.load(bounds + unit + 1, real, other=0)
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

            gap = tl.gather(before, source, 0) - midpoint
            opened = tl.sigmoid(slope * gap)
            d_driven = opened * tl.gather(d_current, target, 0)
            d_passed = d_driven * reversal + opened * tl.gather(d_conductance, target, 0)
            d_argument = d_passed * weight * (1 - opened)
            d_weight += d_passed
            d_midpoint -= d_argument * slope
            d_slope += d_argument * gap
            d_reversal += d_driven * weight
            d_voltage = d_charge * capacitance + _sums(d_argument * slope, begin, end)
            after = before
        tl.store(d_fed + 2 * row * UNITS + unit, d_fed_current, real)
        tl.store(d_fed + (2 * row + 1) * UNITS + unit, d_fed_conductance, real)
        d_voltage *= tl.load(kept + row)
    tl.store(d_state + sequence * UNITS + unit, d_voltage, real)
    tl.store(d_capacitances + sequence * UNITS + unit, d_capacitance, real)
    d_table = d_tables + sequence * 4 * SLOTS + tl.arange(0, SLOTS)
    tl.store(d_table, d_weight)
    tl.store(d_table + SLOTS, d_midpoint)
    tl.store(d_table + 2 * SLOTS, d_slope)
    tl.store(d_table + 3 * SLOTS, d_reversal)
