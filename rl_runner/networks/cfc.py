"""`network=cfc`: the closed-form continuous-time cell of `ncps`, in fewer operations a step."""

from dataclasses import dataclass

import torch
from ncps.torch import CfCCell, WiredCfCCell
from torch import Tensor

from rl_runner.interfaces import Core
from rl_runner.networks.liquid import LiquidConfig
from rl_runner.settings import setting

# The backbone's activation is LeCun's: OUTER x tanh(INNER x its input).
INNER, OUTER = 0.666, 1.7159


@dataclass
class CfcConfig(LiquidConfig):
    units: int = setting(48, "The number of neurons.", low=1)
    backbone_units: int = setting(
        64, "The width of the layer before the gates, if there is no wiring.", low=1
    )

    def build_neurons(self, input_size: int) -> Core:
        if self.wiring:
            return WiredCfc(WiredCfCCell(input_size, self.build_wiring()))
        return Cfc(CfCCell(input_size, self.units, backbone_units=self.backbone_units))


class Cfc(Core):
    """Computes just what its cell does. All that needs no state is done before the loop."""

    def __init__(self, cell: CfCCell) -> None:
        super().__init__()
        self.cell = cell
        self.output_size = self.state_size = cell.hidden_size

    def forward(
        self, x: Tensor, state: Tensor, first: Tensor, elapsed: Tensor
    ) -> tuple[Tensor, Tensor]:
        cell, backbone = self.cell, self.cell.backbone[0]
        from_input, from_state = (INNER * backbone.weight.T).split([x.shape[-1], self.state_size])
        fed = x @ from_input + INNER * backbone.bias
        heads = cell.ff1, cell.ff2, cell.time_a, cell.time_b
        weight = OUTER * torch.cat([head.weight for head in heads]).T
        bias = torch.cat([head.bias for head in heads])

        carried, states = (~first).unsqueeze(-1).to(x.dtype), []
        for fed_now, kept, interval in zip(fed, carried, elapsed.unsqueeze(-1), strict=True):
            hidden = torch.addmm(fed_now, state * kept, from_state).tanh()
            early, late, rate, offset = torch.addmm(bias, hidden, weight).chunk(4, dim=-1)
            state = early.tanh().lerp(late.tanh(), offset.addcmul(rate, interval).sigmoid())
            states.append(state)
        return torch.stack(states), state


class WiredCfc(Core):
    """Each layer of the wiring is a small cell, whose inputs are masked by the wiring."""

    def __init__(self, cell: WiredCfCCell) -> None:
        super().__init__()
        self.cell, self.state_size, self.output_size = cell, cell.state_size, cell.output_size
        for layer in cell.children():  # `ncps` makes each mask a parameter, but it is not learnt.
            if isinstance(layer, CfCCell):
                mask = layer.sparsity_mask.data
                del layer.sparsity_mask
                layer.register_buffer("sparsity_mask", mask.contiguous())

    def forward(
        self, x: Tensor, state: Tensor, first: Tensor, elapsed: Tensor
    ) -> tuple[Tensor, Tensor]:
        carried, outputs = (~first).unsqueeze(-1).to(x.dtype), []
        for x_now, kept, interval in zip(x, carried, elapsed.unsqueeze(-1), strict=True):
            y, state = self.cell(x_now, state * kept, interval)
            outputs.append(y)
        return torch.stack(outputs)[..., : self.output_size], state
