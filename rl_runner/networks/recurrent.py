"""`network=lstm`, `gru` and `cfc`: library cells, stepped in a loop that resets their state."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from ncps.torch import CfCCell
from torch import Tensor, nn

from rl_runner.interfaces import Core, CoreConfig
from rl_runner.settings import setting


@dataclass
class LstmConfig(CoreConfig):
    units: int = setting(48, "Size of the hidden state.", low=1)

    def build(self, input_size: int) -> Core:
        return Lstm(nn.LSTMCell(input_size, self.units), self.units, 2 * self.units)


@dataclass
class GruConfig(CoreConfig):
    units: int = setting(48, "Size of the hidden state.", low=1)

    def build(self, input_size: int) -> Core:
        return Gru(nn.GRUCell(input_size, self.units), self.units, self.units)


@dataclass
class CfcConfig(CoreConfig):
    units: int = setting(48, "Size of the hidden state.", low=1)
    backbone_units: int = setting(64, "Width of the layer before the gates.", low=1)

    def build(self, input_size: int) -> Core:
        cell = CfCCell(input_size, self.units, backbone_units=self.backbone_units)
        return Cfc(cell, self.units, self.units)


class Stepwise(Core):
    """The output is the first `output_size` numbers of the state."""

    def __init__(self, cell: nn.Module, output_size: int, state_size: int) -> None:
        super().__init__()
        self.cell = cell
        self.output_size, self.state_size = output_size, state_size

    @abstractmethod
    def step(self, x: Tensor, state: Tensor, elapsed: Tensor) -> Tensor:
        """Return the next state, for x[N, D] and elapsed[N, 1]."""

    def forward(
        self, x: Tensor, state: Tensor, first: Tensor, elapsed: Tensor
    ) -> tuple[Tensor, Tensor]:
        carried = (~first).unsqueeze(-1).to(x.dtype)
        states = []
        for x_now, kept, interval in zip(x, carried, elapsed.unsqueeze(-1), strict=True):
            state = self.step(x_now, state * kept, interval)
            states.append(state)
        return torch.stack(states)[..., : self.output_size], state


class Lstm(Stepwise):
    def step(self, x: Tensor, state: Tensor, elapsed: Tensor) -> Tensor:
        return torch.cat(self.cell(x, state.chunk(2, dim=-1)), dim=-1)


class Gru(Stepwise):
    def step(self, x: Tensor, state: Tensor, elapsed: Tensor) -> Tensor:
        return self.cell(x, state)


class Cfc(Stepwise):
    def step(self, x: Tensor, state: Tensor, elapsed: Tensor) -> Tensor:
        return self.cell(x, state, elapsed)[1]
