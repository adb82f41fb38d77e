"""The liquid time-constant recurrence over a sequence: fused on the CPU, plain PyTorch elsewhere.

A synapse opens by a = weight * sigmoid(slope * (its source's value - midpoint)). Each step takes
`unfolds` semi-implicit Euler steps of length dt = elapsed / unfolds, in which every neuron moves to

    (capacitance * v + dt * (leak * rest + sum of a * reversal))
    / (capacitance + dt * (leak + sum of a))

This is the update of `ncps`, multiplied through by dt so that an elapsed time of 0 is harmless.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from rl_runner.kernels import ltc_cpu
from rl_runner.kernels.choice import on_compiled_cpu


class Synapses(NamedTuple):
    table: Tensor  # [S, 4] weight (positive), midpoint, slope, reversal
    source: Tensor  # [S] index of the input or neuron each one reads
    target: Tensor  # [S] index of the neuron each one feeds, in rising order


class Circuit(NamedTuple):
    neurons: Tensor  # [U, 3] capacitance (positive), leak (positive), rest
    sensory: Synapses
    recurrent: Synapses
    unfolds: int


def run(circuit: Circuit, inputs: Tensor, state: Tensor, first: Tensor, elapsed: Tensor) -> Tensor:
    """Return the voltages[T, N, U] after each of inputs[T, N, D], starting from state[N, U].

    The voltages restart from zero where first[T, N] is set. elapsed[T, N] gets no gradient.
    """
    if not on_compiled_cpu(inputs):
        return run_plain(circuit, inputs, state, first, elapsed)
    tables = circuit.neurons, circuit.sensory.table, circuit.recurrent.table
    return _Fused.apply(inputs, state, *tables, circuit, first, elapsed)


def run_plain(
    circuit: Circuit, inputs: Tensor, state: Tensor, first: Tensor, elapsed: Tensor
) -> Tensor:
    """The twin of the fused kernel, for any device and precision."""
    capacitance, leak, rest = circuit.neurons.unbind(1)
    units = len(capacitance)
    sensory = _PlainSynapses(circuit.sensory, inputs.shape[-1], units)
    recurrent = _PlainSynapses(circuit.recurrent, units, units)
    fed = sensory.conduct(inputs) + torch.cat([leak * rest, leak + ltc_cpu.EPSILON])
    lengths = elapsed.unsqueeze(-1) / circuit.unfolds

    voltages = []
    for fed_now, dt, restart in zip(fed, lengths, first.unsqueeze(-1), strict=True):
        state = state.masked_fill(restart, 0.0)
        for _ in range(circuit.unfolds):
            current, conductance = (dt * (fed_now + recurrent.conduct(state))).chunk(2, dim=-1)
            state = (capacitance * state + current) / (capacitance + conductance)
        voltages.append(state)
    return torch.stack(voltages)


class _PlainSynapses:
    """Gathers and sums by matrix products: unlike a scatter, they repeat exactly on a GPU."""

    def __init__(self, synapses: Synapses, sources: int, targets: int) -> None:
        weight, midpoint, slope, reversal = synapses.table.unbind(1)
        reads = synapses.source == torch.arange(sources, device=weight.device).unsqueeze(1)
        feeds = synapses.target == torch.arange(targets, device=weight.device).unsqueeze(1)
        self.gather, self.offset = reads * slope, -slope * midpoint
        self.total = torch.cat([feeds * weight * reversal, feeds * weight]).T

    def conduct(self, signal: Tensor) -> Tensor:
        """Return [..., 2U]: the current into each neuron, then its conductance."""
        return torch.sigmoid(signal @ self.gather + self.offset) @ self.total


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, state: Tensor, *others: Any) -> Tensor:
        *_tables, circuit, first, elapsed = others  # the tables are listed for autograd's sake
        voltages = ltc_cpu.forward(*_kernel_arguments(circuit, inputs, state, first, elapsed))
        output = torch.from_numpy(voltages)
        ctx.circuit = circuit
        ctx.save_for_backward(output, inputs, state, first, elapsed)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_voltages: Tensor) -> tuple[Tensor | None, ...]:
        voltages, *sequence = ctx.saved_tensors
        gradients = ltc_cpu.backward(
            _array(d_voltages), _array(voltages), *_kernel_arguments(ctx.circuit, *sequence)
        )
        d_inputs, d_state, *by_lane = map(torch.from_numpy, gradients)
        d_neurons, d_sensory, d_recurrent = (lanes.sum(1) for lanes in by_lane)
        d_tables = d_neurons.view(-1, 3), d_sensory.view(-1, 4), d_recurrent.view(-1, 4)
        return d_inputs, d_state, *d_tables, None, None, None


def _array(tensor: Tensor) -> Any:
    return tensor.detach().contiguous().numpy()


def _kernel_arguments(circuit: Circuit, *sequence: Tensor) -> tuple[Any, ...]:
    inputs, state, first, elapsed = sequence
    # The kernel checks no index, so a wrong shape would read stray memory.
    steps_and_batch, units = inputs.shape[:2], len(circuit.neurons)
    if (
        state.shape != (inputs.shape[1], units)
        or not first.shape == elapsed.shape == steps_and_batch
    ):
        raise ValueError(f"LTC arguments disagree in shape: {[tuple(t.shape) for t in sequence]}")
    sensory, recurrent = (
        ltc_cpu.Synapses(
            _array(table), _array(source), _array(target).searchsorted(range(units + 1))
        )
        for table, source, target in (circuit.sensory, circuit.recurrent)
    )
    compiled = ltc_cpu.Circuit(_array(circuit.neurons), sensory, recurrent)
    return *map(_array, sequence), compiled, circuit.unfolds
