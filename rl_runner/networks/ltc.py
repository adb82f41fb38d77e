"""`network=ltc`: a liquid time-constant network that holds only its wiring's real synapses.

A synapse opens by a = weight * sigmoid(slope * (its source's value - midpoint)). Each step takes
`unfolds` semi-implicit Euler steps of length dt = elapsed / unfolds, in which every neuron moves to

    (capacitance * v + dt * (leak * rest + sum of a * reversal))
    / (capacitance + dt * (leak + sum of a))

This is the update of `ncps`, multiplied through by dt so that an elapsed time of 0 is harmless.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from ncps.torch import LTCCell
from torch import Tensor, nn
from torch.nn.functional import softplus

from rl_runner.backends import ltc
from rl_runner.backends.fused_layer import FusedLayer
from rl_runner.errors import UserError
from rl_runner.interfaces import Core
from rl_runner.networks.liquid import WIRINGS, LiquidConfig
from rl_runner.settings import setting


@dataclass
class LtcConfig(LiquidConfig):
    wiring: str = setting("auto_ncp", "The `ncps` wiring that joins the neurons.", choices=WIRINGS)
    ode_unfolds: int = setting(6, "The solver's steps for each step of the task.", low=1, high=1000)
    slowest: float = setting(
        10.0, "New neurons are from 1 to this many times as slow as those of `ncps`.", low=1
    )

    def build_neurons(self, input_size: int) -> Core:
        cell = LTCCell(
            self.build_wiring(),
            input_size,
            ode_unfolds=self.ode_unfolds,
            implicit_param_constraints=True,
        )
        # New synapses respond between about 0.3 and 0.8, so standardised inputs are mapped there.
        # Voltages move little, so the outputs are magnified.
        nn.init.constant_(cell.input_w, 0.3)
        nn.init.constant_(cell.input_b, 0.5)
        nn.init.constant_(cell.output_w, 3.0)
        # As `ncps` makes them, neurons keep about a twentieth of their state through one step.
        with torch.no_grad():
            cell.cm += self.slowest ** torch.rand_like(cell.cm) - 1
        return Ltc(cell)


class Ltc(Core):
    """Computes just what the `ncps` cell that it is made from computes."""

    def __init__(self, cell: LTCCell) -> None:
        super().__init__()
        self.state_size, self.output_size = cell.state_size, cell.output_size
        self.unfolds = cell._ode_unfolds
        self.input_scale, self.input_shift = _copy(cell.input_w), _copy(cell.input_b)
        self.output_scale, self.output_shift = _copy(cell.output_w), _copy(cell.output_b)
        self.capacitance, self.leak = _copy(cell.cm), _copy(cell.gleak)
        self.rest = _copy(cell.vleak)
        self.sensory, self.recurrent = Synapses(cell, "sensory_"), Synapses(cell, "")
        self.fused = FusedLayer("LTC kernel", ltc.integrate)

    def circuit(self) -> ltc.Circuit:
        neurons = torch.stack([softplus(self.capacitance), softplus(self.leak), self.rest], dim=1)
        return ltc.Circuit(neurons, self.sensory.packed(), self.recurrent.packed(), self.unfolds)

    def forward(
        self, x: Tensor, state: Tensor, first: Tensor, elapsed: Tensor
    ) -> tuple[Tensor, Tensor]:
        inputs = x * self.input_scale + self.input_shift
        voltages = self.fused(self.integrate, inputs, state, first, elapsed, self.circuit())
        motor = voltages[..., : self.output_size]
        return motor * self.output_scale + self.output_shift, voltages[-1]

    def integrate(
        self, inputs: Tensor, state: Tensor, first: Tensor, elapsed: Tensor, circuit: ltc.Circuit
    ) -> Tensor:
        """Return the voltages[T, N, U] after each of inputs[T, N, D], starting from state[N, U]."""
        capacitance, leak, rest = circuit.neurons.unbind(1)
        sense = conductor(circuit.sensory, inputs.shape[-1], self.state_size)
        conduct = conductor(circuit.recurrent, self.state_size, self.state_size)
        fed = sense(inputs) + torch.cat([leak * rest, leak + 1e-8])
        lengths = elapsed.unsqueeze(-1) / circuit.unfolds

        voltages = []
        for fed_now, dt, restart in zip(fed, lengths, first.unsqueeze(-1), strict=True):
            state = state.masked_fill(restart, 0.0)
            for _ in range(circuit.unfolds):
                current, conductance = (dt * (fed_now + conduct(state))).chunk(2, dim=-1)
                state = (capacitance * state + current) / (capacitance + conductance)
            voltages.append(state)
        return torch.stack(voltages)


def conductor(synapses: ltc.Synapses, sources: int, targets: int) -> Callable[[Tensor], Tensor]:
    """Return a map from signal[..., sources] to each neuron's current and then its conductance.

    It gathers and sums by matrix products, which repeat exactly on a GPU, unlike a scatter.
    """
    weight, midpoint, slope, reversal = synapses.table.unbind(1)
    reads = synapses.source == torch.arange(sources, device=weight.device).unsqueeze(1)
    feeds = synapses.target == torch.arange(targets, device=weight.device).unsqueeze(1)
    gather, offset = reads * slope, -slope * midpoint
    total = torch.cat([feeds * weight * reversal, feeds * weight]).T
    return lambda signal: torch.sigmoid(signal @ gather + offset) @ total


class Synapses(nn.Module):
    """One of a cell's two sets of synapses. The wiring is a buffer, so checkpoints hold it."""

    source: Tensor
    target: Tensor

    def __init__(self, cell: LTCCell, prefix: str) -> None:
        super().__init__()
        exists = getattr(cell, prefix + "sparsity_mask")
        self.sources, self.targets = exists.shape
        target, source = exists.T.nonzero().T.contiguous()
        self.register_buffer("source", source.clone())
        self.register_buffer("target", target.clone())
        self.weight, self.midpoint, self.slope, self.reversal = (
            _copy(getattr(cell, prefix + name)[source, target])
            for name in ("w", "mu", "sigma", "erev")
        )
        self.register_load_state_dict_post_hook(Synapses._check_wiring)

    def packed(self) -> ltc.Synapses:
        columns = [softplus(self.weight), self.midpoint, self.slope, self.reversal]
        return ltc.Synapses(torch.stack(columns, dim=1), self.source, self.target)

    def _check_wiring(self, _unmatched_keys: Any) -> None:
        """The kernel trusts these indices, so a file must not point it at stray memory."""
        inside = (self.source >= 0) & (self.source < self.sources)
        inside &= (self.target >= 0) & (self.target < self.targets)
        if not inside.all() or (self.target.diff() < 0).any():
            raise UserError("The checkpoint's LTC wiring does not fit its own network.")


def _copy(values: Tensor) -> nn.Parameter:
    return nn.Parameter(values.detach().clone())
