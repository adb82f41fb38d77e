"""Calling the Triton kernels of the LTC."""

from typing import Any

import torch
from torch import Tensor

from rl_runner.backends.fused_layer import UnfitError
from rl_runner.backends.kernels.ltc_cpu import EPSILON

MOST_SLOTS = 8192  # A longer list of synapses would not stay in a program's registers.


def integrate(
    inputs: Tensor, state: Tensor, first: Tensor, elapsed: Tensor, circuit: Any
) -> Tensor:
    """As `ltc.integrate`. Sensory synapses ignore the state, so all steps compute them at once."""
    capacitance, leak, rest = circuit.neurons.unbind(1)
    units = len(leak)
    if max(len(circuit.recurrent.source), units) > MOST_SLOTS:
        raise UnfitError("this LTC is too large for a GPU's registers")

    weight, midpoint, slope, reversal = circuit.sensory.table.unbind(1)
    reads = circuit.sensory.source == torch.arange(inputs.shape[-1], device=leak.device)[:, None]
    feeds = circuit.sensory.target == torch.arange(units, device=leak.device)[:, None]
    opened = torch.sigmoid(inputs @ (reads * slope) - slope * midpoint)
    fed = opened @ torch.cat([feeds * weight * reversal, feeds * weight]).T
    learnt = (
        fed + torch.cat([leak * rest, leak + EPSILON]),
        state,
        capacitance,
        circuit.recurrent.table,
    )
    given = (~first).float(), elapsed.float() / circuit.unfolds
    tracing = torch.is_grad_enabled() and any(part.requires_grad for part in learnt)
    arguments = (part.contiguous() for part in (*learnt, *given))
    ends = torch.stack([circuit.recurrent.source, circuit.recurrent.target]).int()
    return _Fused.apply(*arguments, ends, circuit.unfolds, tracing)


def sizes(synapses: int, units: int, unfolds: int) -> dict[str, int]:
    """Return the constants of both kernels. Triton's vectors have a power of two as their size."""
    slots, width = (1 << max(size - 1, 1).bit_length() for size in (synapses, units))
    shape = {
        "SYNAPSES": synapses,
        "UNITS": units,
        "UNFOLDS": unfolds,
        "SLOTS": slots,
        "WIDTH": width,
    }
    return shape | {"num_warps": min(max(slots // 256, 1), 8)}


def _bounds(neurons: Tensor, units: int) -> Tensor:
    """Return where each neuron's run begins in sorted neurons[S], and where the last one ends."""
    every = torch.arange(units + 1, dtype=neurons.dtype, device=neurons.device)
    return torch.searchsorted(neurons, every, out_int32=True)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        from rl_runner.backends.kernels import ltc_triton  # Only a GPU machine has Triton.

        fed, state, capacitance, table, kept, lengths, ends, unfolds, tracing = arguments
        (steps, batch), units = kept.shape, len(capacitance)
        voltages = fed.new_empty(steps, batch, units)
        trace = fed.new_empty(steps, batch, unfolds, 2, units) if tracing else voltages
        ctx.sizes = sizes(len(table), units, unfolds)
        given = fed, state, kept, lengths, capacitance, table, ends, _bounds(ends[1], units)
        ltc_triton.forward[(batch,)](
            *given, voltages, trace, steps, batch, TRACING=tracing, **ctx.sizes
        )
        ctx.save_for_backward(voltages, trace, kept, lengths, capacitance, table, ends)
        return voltages

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_voltages: Tensor) -> tuple[Tensor | None, ...]:
        from rl_runner.backends.kernels import ltc_triton

        *saved, table, ends = ctx.saved_tensors
        (steps, batch, units), new = d_voltages.shape, table.new_empty
        sources, order = ends[0].sort(stable=True)
        by_source = table[order], ends[:, order].contiguous(), _bounds(sources, units)
        d_fed, d_tables = new(steps, batch, 2 * units), new(batch, 4, ctx.sizes["SLOTS"])
        d_state, d_capacitance = new(batch, units), new(batch, units)
        grads = d_fed, d_state, d_capacitance, d_tables
        ltc_triton.backward[(batch,)](
            d_voltages.contiguous(), *saved, *by_source, *grads, steps, batch, **ctx.sizes
        )
        d_table = d_tables.sum(0).T[order.argsort()]
        return d_fed, d_state, d_capacitance.sum(0), d_table, *[None] * 5
