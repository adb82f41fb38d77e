"""`network=lstm` and `gru`: PyTorch's cells, stepped in a loop that resets their state."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rl_runner.interfaces import Core
from rl_runner.networks.layered import LayeredConfig
from rl_runner.settings import setting


@dataclass
class LstmConfig(LayeredConfig):
    units: int = setting(48, "The size of the hidden state.", low=1)

    def build_core(self, input_size: int) -> Core:
        return Lstm(nn.LSTMCell(input_size, self.units), self.units, 2 * self.units)


@dataclass
class GruConfig(LayeredConfig):
    units: int = setting(48, "The size of the hidden state.", low=1)

    def build_core(self, input_size: int) -> Core:
        return Gru(nn.GRUCell(input_size, self.units), self.units, self.units)


class Stepwise(Core):
    """The output is the first `output_size` numbers of the state."""

    uses_elapsed = False

    def __init__(self, cell: nn.Module, output_size: int, state_size: int) -> None:
        super().__init__()
        self.cell = cell
        self.output_size, self.state_size = output_size, state_size

    @abstractmethod
    def step(self, x: Tensor, state: Tensor) -> Tensor:
        """Return the next state, for x[N, D]."""

    def forward(
        self, x: Tensor, state: Tensor, first: Tensor, elapsed: Tensor
    ) -> tuple[Tensor, Tensor]:
        carried = (~first).unsqueeze(-1).to(x.dtype)
        states = []
        for x_now, kept in zip(x, carried, strict=True):
            state = self.step(x_now, state * kept)
            states.append(state)
        return torch.stack(states)[..., : self.output_size], state


class Lstm(Stepwise):
    def step(self, x: Tensor, state: Tensor) -> Tensor:
        return torch.cat(self.cell(x, state.chunk(2, dim=-1)), dim=-1)


class Gru(Stepwise):
    def step(self, x: Tensor, state: Tensor) -> Tensor:
        return self.cell(x, state)
