"""The batch-normed layers of FlashSAC's actor and critics."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm

EPS = 1e-5
WIDENING = 4  # A residual block is this many times wider inside.


class BatchNorm(nn.Module):
    moments: Tensor  # [2, size] holds the running mean and variance.
    momentum = 0.01

    def __init__(self, size: int) -> None:
        super().__init__()
        self.scale, self.shift = nn.Parameter(torch.ones(size)), nn.Parameter(torch.zeros(size))
        self.register_buffer("moments", torch.stack([torch.zeros(size), torch.ones(size)]))

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = self.moments[0], self.moments[1]
        if self.training:
            return batch_norm(x, mean, variance, self.scale, self.shift, True, self.momentum, EPS)
        factor = self.scale * (variance + EPS).rsqrt()
        return (self.shift - mean * factor).addcmul(x, factor)


class UnitLinear(nn.Linear):
    """A linear layer whose rows have unit length, and keep it under `UnitAdam`."""

    def reset_parameters(self) -> None:
        with torch.no_grad():
            self.weight.copy_(nn.functional.normalize(nn.init.orthogonal_(self.weight)))
            if self.bias is not None:
                self.bias.zero_()


class PlainBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.norm = UnitLinear(inputs, outputs, bias=False), BatchNorm(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.linear(x)).relu()


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.widen = PlainBlock(width, WIDENING * width)
        self.narrow = PlainBlock(WIDENING * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.narrow(self.widen(x))


class Trunk(nn.Module):
    """Maps x[B, inputs] to [B, outputs], through `depth` blocks and a linear head."""

    def __init__(self, inputs: int, outputs: int, width: int, depth: int, residual: bool) -> None:
        super().__init__()
        self.input_norm = BatchNorm(inputs)
        self.projection = UnitLinear(inputs, width, bias=False) if residual else nn.Identity()
        self.blocks: Any = nn.ModuleList(
            ResidualBlock(width) if residual else PlainBlock(width if i else inputs, width)
            for i in range(depth)
        )
        # Only a sum of blocks needs this, since a plain block has just normed its output.
        self.output_norm = nn.RMSNorm(width, eps=EPS) if residual else nn.Identity()
        self.head = UnitLinear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.projection(self.input_norm(x))
        for block in self.blocks:
            x = block(x)
        return self.head(self.output_norm(x))
