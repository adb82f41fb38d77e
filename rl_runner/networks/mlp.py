"""`network=mlp`: a feed-forward core, whose state is empty."""

from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor, nn

from rl_runner.interfaces import Core
from rl_runner.networks.layered import LayeredConfig
from rl_runner.networks.layers import orthogonal_linear
from rl_runner.settings import setting

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "silu": nn.SiLU}


@dataclass
class MlpConfig(LayeredConfig):
    hidden_sizes: list[int] = setting([64, 64], "The width of each hidden layer.", low=1)
    activation: str = setting(
        "tanh", "The activation after each layer.", choices=tuple(ACTIVATIONS)
    )

    def build_core(self, input_size: int) -> Core:
        sizes, layers = [input_size, *self.hidden_sizes], []
        for inputs, outputs in pairwise(sizes):
            layers += [orthogonal_linear(inputs, outputs, 2**0.5), ACTIVATIONS[self.activation]()]
        return FeedForward(layers, sizes[-1])

    @property
    def recurrent(self) -> bool:
        return False


class FeedForward(Core):
    def __init__(self, layers: list[nn.Module], output_size: int) -> None:
        super().__init__()
        self.state_size, self.output_size = 0, output_size
        self.layers = nn.Sequential(*layers)

    def forward(
        self, x: Tensor, state: Tensor, first: Tensor, elapsed: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self.layers(x), state

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.layers(x)
