"""Calling the Triton kernels of the LTC, and laying out their tables."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from rl_runner.backends.fused_layer import UnfitError
from rl_runner.backends.kernels.ltc_cpu import EPSILON
from rl_runner.backends.replay.recorder import unrecorded

MOST_CELLS = 8192  # A larger table would not stay in a program's registers.


class Columns(NamedTuple):
    """Where each of S synapses lies in a table that has a column for each neuron."""

    cells: Tensor  # [S] into a flattened [SLOTS, WIDTH]
    other_end: Tensor  # [SLOTS, WIDTH] int32

    def table(self, synapses: Tensor) -> Tensor:
        """Map synapses[S, 4] to [4, SLOTS x WIDTH]."""
        return synapses.new_zeros(4, self.other_end.numel()).index_copy_(1, self.cells, synapses.T)

    def sizes(self) -> dict[str, int]:
        slots, width = self.other_end.shape
        return {"SLOTS": slots, "WIDTH": width, "num_warps": min(max(slots * width // 256, 1), 8)}


class Layout(NamedTuple):
    into: Columns
    out_of: Columns


_layouts = WeakIdKeyDictionary()  # Each wiring's `source` maps to its version and its layout.


def integrate(
    inputs: Tensor, state: Tensor, first: Tensor, elapsed: Tensor, circuit: Any
) -> Tensor:
    """As `ltc.integrate`. The senses need no state, so PyTorch runs them for all steps at once."""
    capacitance, leak, rest = circuit.neurons.unbind(1)
    source, units = circuit.recurrent.source, len(leak)
    if source not in _layouts or _layouts[source][0] != source._version:
        with unrecorded():
            _layouts[source] = source._version, lay_out(circuit.recurrent, units)
    layout = _layouts[source][1]
    if max(columns.other_end.numel() for columns in layout) > MOST_CELLS:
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
    return _Fused.apply(*arguments, layout, circuit.unfolds, tracing)


def lay_out(synapses: Any, units: int) -> Layout:
    def columns(own: np.ndarray, other: np.ndarray) -> Columns:
        slots, counts = np.zeros(len(own), np.int64), np.zeros(units, np.int64)
        for synapse, neuron in enumerate(own):
            slots[synapse] = counts[neuron]
            counts[neuron] += 1
        shape = [1 << max(int(size) - 1, 1).bit_length() for size in (counts.max(), units)]
        ends = np.zeros(shape, np.int32)
        ends[slots, own] = other
        parts = slots * shape[1] + own, ends
        return Columns(*(torch.from_numpy(part).to(synapses.source.device) for part in parts))

    source, target = synapses.source.numpy(force=True), synapses.target.numpy(force=True)
    return Layout(columns(target, source), columns(source, target))


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        from rl_runner.backends.kernels import ltc_triton  # Only a GPU machine has Triton.

        fed, state, capacitance, synapses, kept, lengths, layout, unfolds, tracing = arguments
        (steps, batch), units, into = kept.shape, len(capacitance), layout.into
        voltages = fed.new_empty(steps, batch, units)
        trace = fed.new_empty(steps, batch, unfolds, 2, units) if tracing else voltages
        ctx.layout, ctx.constants = layout, {"UNITS": units, "UNFOLDS": unfolds}
        ltc_triton.forward[(batch,)](
            fed,
            state,
            kept,
            lengths,
            capacitance,
            into.table(synapses),
            into.other_end,
            voltages,
            trace,
            steps,
            batch,
            **ctx.constants | into.sizes() | {"TRACING": tracing},
        )
        ctx.save_for_backward(voltages, trace, kept, lengths, capacitance, synapses)
        return voltages

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_voltages: Tensor) -> tuple[Tensor | None, ...]:
        from rl_runner.backends.kernels import ltc_triton

        *saved, synapses = ctx.saved_tensors
        (steps, batch, units), out_of, new = d_voltages.shape, ctx.layout.out_of, synapses.new_empty
        d_fed, d_state, d_capacitance = (
            new(steps, batch, 2 * units),
            new(batch, units),
            new(batch, units),
        )
        d_tables = new(batch, 4, out_of.other_end.numel())
        ltc_triton.backward[(batch,)](
            d_voltages.contiguous(),
            *saved,
            out_of.table(synapses),
            out_of.other_end,
            d_fed,
            d_state,
            d_capacitance,
            d_tables,
            steps,
            batch,
            **ctx.constants | out_of.sizes(),
        )
        d_synapses = d_tables.sum(0).index_select(1, out_of.cells).T
        return d_fed, d_state, d_capacitance.sum(0), d_synapses, *[None] * 5
