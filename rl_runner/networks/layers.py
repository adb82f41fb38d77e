"""Layers that several networks share."""

from torch import Tensor, nn

from rl_runner.interfaces import CoreConfig

LINEAR_GAIN = 0.6  # about that of PyTorch's own initialisation


def orthogonal_linear(inputs: int, outputs: int, gain: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


class Stack(nn.Module):
    """A feed-forward core, then a linear layer."""

    def __init__(self, core: CoreConfig, inputs: int, outputs: int, gain: float) -> None:
        super().__init__()
        self.core = core.build(inputs)
        self.last = orthogonal_linear(self.core.output_size, outputs, gain)

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.core.feed_forward(x))
