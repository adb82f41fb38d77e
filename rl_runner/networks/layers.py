"""Layers that several networks share."""

from typing import TypeVar

from torch import Tensor, nn

from rl_runner.interfaces import CoreConfig

LINEAR_GAIN = 0.6  # about that of PyTorch's own initialisation


Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


def orthogonal(layer: Layer, gain: float) -> Layer:
    assert layer.bias is not None
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def orthogonal_linear(inputs: int, outputs: int, gain: float) -> nn.Linear:
    return orthogonal(nn.Linear(inputs, outputs), gain)


class Stack(nn.Module):
    """A feed-forward core, then a linear layer."""

    def __init__(self, core: CoreConfig, inputs: int, outputs: int, gain: float) -> None:
        super().__init__()
        self.core = core.build(inputs)
        self.last = orthogonal_linear(self.core.output_size, outputs, gain)

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.core.feed_forward(x))
