"""Calling the Triton LTC kernels: laying out their tables, and checking them before first use."""

import logging
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from rl_runner.backends.ltc_plain import Circuit, Synapses, feed, run_plain

log = logging.getLogger(__name__)

MOST_CELLS = 8192  # of a table; a larger one would not stay in a program's registers
TOLERANCE = 1e-3  # relative to each tensor's largest value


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


_layouts = WeakIdKeyDictionary()  # by a wiring's `source`: its version, and its layout or None


def run(circuit: Circuit, inputs: Tensor, state: Tensor, first: Tensor, elapsed: Tensor) -> Tensor:
    source = circuit.recurrent.source
    if source not in _layouts or _layouts[source][0] != source._version:
        _layouts[source] = source._version, _checked_layout(circuit, inputs.shape[-1])
    layout = _layouts[source][1]
    sequence = inputs, state, first, elapsed
    return run_triton(layout, circuit, *sequence) if layout else run_plain(circuit, *sequence)


def run_triton(
    layout: Layout, circuit: Circuit, inputs: Tensor, state: Tensor, first: Tensor, elapsed: Tensor
) -> Tensor:
    """The senses need no state, so they stay in PyTorch, for all the steps at once."""
    learnt = feed(circuit, inputs), state, circuit.neurons[:, 0], circuit.recurrent.table
    given = (~first).float(), elapsed.float() / circuit.unfolds
    tracing = torch.is_grad_enabled() and any(part.requires_grad for part in learnt)
    arguments = (part.contiguous() for part in (*learnt, *given))
    return _Fused.apply(*arguments, layout, circuit.unfolds, tracing)


def lay_out(synapses: Synapses, units: int) -> Layout:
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


def _checked_layout(circuit: Circuit, features: int) -> Layout | None:
    layout = lay_out(circuit.recurrent, len(circuit.neurons))
    if max(columns.other_end.numel() for columns in layout) > MOST_CELLS:
        log.warning("This LTC is too large for the GPU kernel, so its slower PyTorch twin runs.")
        return None
    try:
        check(layout, circuit, features)
    except Exception as error:  # Triton may be missing, or fail to compile, as well as be wrong
        log.warning(
            "THE LTC'S GPU KERNEL FAILED ITS CHECK, so its much slower PyTorch twin runs. "
            "Results are not affected. %s: %s",
            *(type(error).__name__, error),
        )
        return None
    return layout


@torch.enable_grad()
def check(layout: Layout, circuit: Circuit, features: int) -> None:
    """Hold outputs and gradients to the twin's. It draws nothing from the run's generators."""
    random, device = torch.Generator().manual_seed(0), circuit.neurons.device

    def draw(*shape: int) -> Tensor:
        return torch.rand(shape, generator=random).to(device)

    units, first, elapsed = len(circuit.neurons), draw(4, 3) < 0.25, 2 * draw(4, 3)
    drawn = draw(4, 3, features), draw(3, units), circuit.neurons, circuit.recurrent.table
    inputs, state, neurons, table = learnt = [t.detach().requires_grad_() for t in drawn]
    sensory = circuit.sensory._replace(table=circuit.sensory.table.detach())
    circuit = Circuit(neurons, sensory, circuit.recurrent._replace(table=table), circuit.unfolds)
    sequence, pull = (inputs, state, first, elapsed), draw(4, 3, units) - 0.5
    ours, theirs = (
        (voltages, *torch.autograd.grad(voltages, learnt, pull))
        for voltages in (run_triton(layout, circuit, *sequence), run_plain(circuit, *sequence))
    )
    with torch.no_grad():
        traceless = run_triton(layout, circuit, *sequence)
    for this, that in zip((traceless, *ours), (theirs[0], *theirs), strict=True):
        allowed = TOLERANCE * that.abs().max().item()
        torch.testing.assert_close(this, that, rtol=0, atol=allowed)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        from rl_runner.backends import ltc_triton  # only a GPU machine need have Triton

        fed, state, capacitance, synapses, kept, lengths, layout, unfolds, tracing = arguments
        (steps, batch), units, into = kept.shape, len(capacitance), layout.into
        voltages = fed.new_empty(steps, batch, units)
        trace = fed.new_empty(steps, batch, unfolds, 2, units) if tracing else voltages
        ctx.layout, ctx.constants = layout, {"UNITS": units, "UNFOLDS": unfolds}
        ltc_triton.forward[(batch,)](
            *(fed, state, kept, lengths, capacitance, into.table(synapses), into.other_end),
            *(voltages, trace, steps, batch),
            **ctx.constants | into.sizes() | {"TRACING": tracing},
        )
        ctx.save_for_backward(voltages, trace, kept, lengths, capacitance, synapses)
        return voltages

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_voltages: Tensor) -> tuple[Tensor | None, ...]:
        from rl_runner.backends import ltc_triton

        *saved, synapses = ctx.saved_tensors
        (steps, batch, units), out_of, new = d_voltages.shape, ctx.layout.out_of, synapses.new_empty
        d_fed, d_state, d_capacitance = (
            new(steps, batch, 2 * units),
            new(batch, units),
            new(batch, units),
        )
        d_tables = new(batch, 4, out_of.other_end.numel())
        ltc_triton.backward[(batch,)](
            *(d_voltages.contiguous(), *saved, out_of.table(synapses), out_of.other_end),
            *(d_fed, d_state, d_capacitance, d_tables, steps, batch),
            **ctx.constants | out_of.sizes(),
        )
        d_synapses = d_tables.sum(0).index_select(1, out_of.cells).T
        return d_fed, d_state, d_capacitance.sum(0), d_synapses, *[None] * 5
