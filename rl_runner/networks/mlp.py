"""`network=mlp`: a feed-forward core, whose state is empty."""

from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor, nn

from rl_runner.interfaces import Core, CoreConfig
from rl_runner.networks.layers import orthogonal_linear
from rl_runner.settings import setting

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "silu": nn.SiLU}


@dataclass
class MlpConfig(CoreConfig):
    hidden_sizes: list[int] = setting([64, 64], "Width of each hidden layer.", low=1)
    activation: str = setting("tanh", "Applied after each layer.", choices=tuple(ACTIVATIONS))

    def build(self, input_size: int) -> Core:
        return Mlp([input_size, *self.hidden_sizes], ACTIVATIONS[self.activation])

    @property
    def recurrent(self) -> bool:
        return False


class Mlp(Core):
    def __init__(self, sizes: list[int], activation: type[nn.Module]) -> None:
        super().__init__()
        self.state_size, self.output_size = 0, sizes[-1]
        self.layers = nn.Sequential()
        for inputs, outputs in pairwise(sizes):
            self.layers.append(orthogonal_linear(inputs, outputs, gain=2**0.5))
            self.layers.append(activation())

    def forward(
        self, x: Tensor, state: Tensor, first: Tensor, elapsed: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self.layers(x), state

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.layers(x)
