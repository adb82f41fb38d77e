"""The batch-normed layers of FlashSAC's actor and critics.

A layer is given a list of `misfits` while it learns, and then uses the statistics of its batch. It
changes nothing itself. It appends the squared error of its running statistics, which an `Averager`
then lowers, so a loss stays a pure function that the runtime can replay.
"""

from typing import Any

import torch
from torch import Tensor, nn

EPS = 1e-5
WIDENING = 4  # A residual block is this many times wider inside.

Misfits = list[Tensor] | None


class BatchNorm(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.scale, self.shift = nn.Parameter(torch.ones(size)), nn.Parameter(torch.zeros(size))
        self.moments = nn.Parameter(torch.stack([torch.zeros(size), torch.ones(size)]))

    def forward(self, x: Tensor, misfits: Misfits) -> Tensor:
        if misfits is None:
            mean, variance = self.moments.detach()
            factor = self.scale * (variance + EPS).rsqrt()
            return (self.shift - mean * factor).addcmul(x, factor)
        y, mean, inverse_std = torch.native_batch_norm(
            x, self.scale, self.shift, None, None, training=True, momentum=0, eps=EPS
        )
        seen = torch.stack([mean, inverse_std.square().reciprocal() - EPS]).detach()
        misfits.append(0.5 * (self.moments - seen).square().sum())
        return y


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

    def forward(self, x: Tensor, misfits: Misfits) -> Tensor:
        return self.norm(self.linear(x), misfits).relu()


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.widen = PlainBlock(width, WIDENING * width)
        self.narrow = PlainBlock(WIDENING * width, width)

    def forward(self, x: Tensor, misfits: Misfits) -> Tensor:
        return x + self.narrow(self.widen(x, misfits), misfits)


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

    def forward(self, x: Tensor, misfits: Misfits = None) -> Tensor:
        x = self.projection(self.input_norm(x, misfits))
        for block in self.blocks:
            x = block(x, misfits)
        return self.head(self.output_norm(x))
