"""The liquid time-constant recurrence in plain PyTorch: the twin of every LTC kernel.

A synapse opens by a = weight * sigmoid(slope * (its source's value - midpoint)). Each step takes
`unfolds` semi-implicit Euler steps of length dt = elapsed / unfolds, in which every neuron moves to

    (capacitance * v + dt * (leak * rest + sum of a * reversal))
    / (capacitance + dt * (leak + sum of a))

This is the update of `ncps`, multiplied through by dt so that an elapsed time of 0 is harmless.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from rl_runner.backends.ltc_cpu import EPSILON


class Synapses(NamedTuple):
    table: Tensor  # [S, 4] weight (positive), midpoint, slope, reversal
    source: Tensor  # [S] index of the input or neuron each one reads
    target: Tensor  # [S] index of the neuron each one feeds, in rising order


class Circuit(NamedTuple):
    neurons: Tensor  # [U, 3] capacitance (positive), leak (positive), rest
    sensory: Synapses
    recurrent: Synapses
    unfolds: int


def run_plain(
    circuit: Circuit, inputs: Tensor, state: Tensor, first: Tensor, elapsed: Tensor
) -> Tensor:
    """As `ltc.run`, for any device and precision."""
    capacitance, fed = circuit.neurons[:, 0], feed(circuit, inputs)
    recurrent = _PlainSynapses(circuit.recurrent, len(capacitance), len(capacitance))
    lengths = elapsed.unsqueeze(-1) / circuit.unfolds

    voltages = []
    for fed_now, dt, restart in zip(fed, lengths, first.unsqueeze(-1), strict=True):
        state = state.masked_fill(restart, 0.0)
        for _ in range(circuit.unfolds):
            current, conductance = (dt * (fed_now + recurrent.conduct(state))).chunk(2, dim=-1)
            state = (capacitance * state + current) / (capacitance + conductance)
        voltages.append(state)
    return torch.stack(voltages)


def feed(circuit: Circuit, inputs: Tensor) -> Tensor:
    """Return [..., 2U]: the current and then the conductance, from the leak and the senses."""
    _, leak, rest = circuit.neurons.unbind(1)
    sensory = _PlainSynapses(circuit.sensory, inputs.shape[-1], len(leak))
    return sensory.conduct(inputs) + torch.cat([leak * rest, leak + EPSILON])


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
