"""The choices of `encoder`. Each reads a Dict or Tuple part by part, and joins the results."""

from dataclasses import dataclass
from typing import Any

import torch
from gymnasium.spaces import Box, Space, flatdim
from torch import Tensor, nn

from rl_runner import spaces
from rl_runner.errors import UserError
from rl_runner.interfaces import Encoder, EncoderConfig
from rl_runner.networks import pictures
from rl_runner.networks.normalizers import Normalizer
from rl_runner.settings import setting

SMALLEST_FOR_NATURE = 36  # Its three convolutions leave one pixel of a side this long.
CHANNELS = "The channels of each convolution."
KERNEL_SIZES = "The side of each convolution's kernel, in pixels."
STRIDES = "The stride of each convolution, in pixels."
UNITS = "The width of the layer after the convolutions, which the core reads."
STANDARDIZE = (
    "With algo.normalize_observation, standardise pictures of bytes by one running mean and std. "
    "If false, they are only divided by their upper bound."
)


class PartsEncoder(Encoder):
    """It has one encoder for each simple space inside `space`."""

    def __init__(self, space: Space[Any], parts: list[Encoder]) -> None:
        super().__init__()
        self.sizes = [flatdim(leaf) for _, leaf in spaces.leaves(space)]
        self.parts: Any = nn.ModuleList(parts)
        self.output_size = sum(part.output_size for part in parts)

    def forward(self, features: Tensor) -> Tensor:
        if len(self.sizes) == 1:
            return self.parts[0](features)
        pieces = zip(self.parts, features.split(self.sizes, dim=-1), strict=True)
        return torch.cat([part(piece) for part, piece in pieces], dim=-1)

    def update(self, features: Tensor) -> None:
        for part, piece in zip(self.parts, features.split(self.sizes, dim=-1), strict=True):
            part.update(piece)


class VectorEncoder(Encoder):
    def __init__(self, space: Space[Any]) -> None:
        super().__init__()
        self.output_size = flatdim(space)
        self.normalizer = Normalizer(self.output_size)

    def forward(self, features: Tensor) -> Tensor:
        return self.normalizer(features)

    def update(self, features: Tensor) -> None:
        self.normalizer.update(features)


@dataclass
class FlatConfig(EncoderConfig):
    def build(self, space: Space[Any]) -> Encoder:
        return PartsEncoder(space, [VectorEncoder(leaf) for _, leaf in spaces.leaves(space)])


@dataclass
class NatureConfig(EncoderConfig):
    """The CNN of Mnih et al. (2015)."""

    channels: list[int] = setting([32, 64, 64], CHANNELS, low=1)
    kernel_sizes: list[int] = setting([8, 4, 3], KERNEL_SIZES, low=1)
    strides: list[int] = setting([4, 2, 1], STRIDES, low=1)
    units: int = setting(512, UNITS, low=1)
    standardize: bool = setting(False, STANDARDIZE)

    def __post_init__(self) -> None:
        if not 0 < len(self.channels) == len(self.kernel_sizes) == len(self.strides):
            raise UserError(
                f"encoder.channels={self.channels}, encoder.kernel_sizes={self.kernel_sizes} and "
                f"encoder.strides={self.strides} must each have one entry for every convolution."
            )

    def build(self, space: Space[Any]) -> Encoder:
        leaves = dict(spaces.leaves(space))
        chosen = [path for path, leaf in leaves.items() if pictures.is_picture(leaf)]
        # The user asked for a CNN, so it may read what `auto` would take for a table of numbers.
        chosen = chosen or [path for path, leaf in leaves.items() if pictures.could_be_one(leaf)]
        if not chosen:
            raise UserError(
                f"encoder={self.kind} reads pictures, which are Boxes of two to four axes, and "
                f"this task observes {space}. Use encoder=auto."
            )
        parts = [
            self.for_picture(path, leaf) if path in chosen else VectorEncoder(leaf)
            for path, leaf in leaves.items()
        ]
        return PartsEncoder(space, parts)

    def for_picture(self, path: spaces.Path, space: Box) -> Encoder:
        needed = 1
        for kernel_size, stride in zip(self.kernel_sizes[::-1], self.strides[::-1], strict=True):
            needed = (needed - 1) * stride + kernel_size
        layout = pictures.Layout.of(space.shape)
        if min(layout.height, layout.width) < needed:
            raise UserError(
                f"{spaces.part_name(path)} is a picture of {layout.height}x{layout.width}, and "
                f"encoder={self.kind} needs at least {needed}x{needed}. Use encoder=auto, or lower "
                "encoder.kernel_sizes or encoder.strides."
            )
        layers = list(zip(self.channels, self.kernel_sizes, self.strides, strict=True))
        return pictures.Cnn(space, layers, self.units, self.standardize)


@dataclass
class GridConfig(NatureConfig):
    """The network of MinAtar's paper (Young and Tian, 2019)."""

    channels: list[int] = setting([16], CHANNELS, low=1)
    kernel_sizes: list[int] = setting([3], KERNEL_SIZES, low=1)
    strides: list[int] = setting([1], STRIDES, low=1)
    units: int = setting(128, UNITS, low=1)
    standardize: bool = setting(True, STANDARDIZE)


@dataclass
class AutoConfig(EncoderConfig):
    def build(self, space: Space[Any]) -> Encoder:
        return PartsEncoder(space, [self._part(*leaf) for leaf in spaces.leaves(space)])

    def _part(self, path: spaces.Path, space: Any) -> Encoder:
        if not pictures.is_picture(space):
            return VectorEncoder(space)
        layout = pictures.Layout.of(space.shape)
        is_large = min(layout.height, layout.width) >= SMALLEST_FOR_NATURE
        return (NatureConfig() if is_large else GridConfig()).for_picture(path, space)


@dataclass
class StridedConfig(EncoderConfig):
    """Runs that were stored before `encoder` existed have this one."""

    shared: bool = setting(
        False, "PPO's actor and critic read one encoder if true, and have one each if false."
    )

    def build(self, space: Space[Any]) -> Encoder:
        parts: list[Encoder] = [
            pictures.StridedCnn(leaf) if pictures.StridedCnn.reads(leaf) else VectorEncoder(leaf)
            for _, leaf in spaces.leaves(space)
        ]
        return PartsEncoder(space, parts)
