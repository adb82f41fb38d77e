"""Convolutional encoders for one picture, or one stack of frames."""

from typing import Any, NamedTuple

import torch
from gymnasium.spaces import Box, Space
from torch import Tensor, nn
from torch.nn.functional import conv2d, pixel_unshuffle

from rl_runner import spaces
from rl_runner.interfaces import Encoder
from rl_runner.networks.layers import orthogonal
from rl_runner.networks.normalizers import Normalizer

SMALLEST_GRID = 5  # A Box with a shorter side than this is taken for a vector.
SMALLEST_GRAY = 8  # So is one of two axes with a shorter side than this, such as a game's board.
TILE = 4  # This is the Nature CNN's first stride, and the number of bytes in an int32.
RELU_GAIN = 2**0.5


class Layout(NamedTuple):
    """What the axes of a picture are. A fourth axis comes first, and counts frames."""

    height: int
    width: int
    channels: int  # This counts those of one frame.
    frames: int
    channels_last: bool

    @staticmethod
    def of(shape: tuple[int, ...]) -> "Layout":
        """The channels are beside the two equal sides, or else on the shorter of the outer axes."""
        frames, first, middle, last = (1, 1, *shape)[-4:]
        is_square = (first == middle) != (middle == last)
        if len(shape) > 2 and (first == middle if is_square else last <= first):
            return Layout(first, middle, last, frames, channels_last=True)
        return Layout(middle, last, first, frames, channels_last=False)

    def as_batch(self, flat: Tensor) -> Tensor:
        """Turn flat[..., D] into [N, frames * channels, height, width], channels last in memory."""
        height, width, channels, frames, channels_last = self
        if channels_last:
            pixels = flat.reshape(-1, frames, height, width, channels).permute(0, 2, 3, 1, 4)
        else:
            pixels = flat.reshape(-1, frames * channels, height, width).permute(0, 2, 3, 1)
        return pixels.flatten(3).contiguous().permute(0, 3, 1, 2)

    def as_tiles(self, flat: Tensor) -> Tensor:
        """Turn bytes[..., D] with channels first into what `pixel_unshuffle` makes of their floats.

        A tile's row is moved as one int32, which is much faster than moving its four pixels.
        """
        rows, columns = self.height // TILE, self.width // TILE
        words = flat.reshape(-1).clone().view(torch.int32)  # The copy aligns them.
        words = words.view(-1, self.frames * self.channels, rows, TILE, columns)
        tiles = words.permute(0, 2, 4, 1, 3).contiguous().flatten(3).view(torch.uint8)
        return tiles.float().permute(0, 3, 1, 2)


def could_be_one(space: Space[Any]) -> bool:
    return isinstance(space, Box) and 2 <= len(space.shape) <= 4


def is_picture(space: Any) -> bool:
    if not could_be_one(space):
        return False
    if len(space.shape) == 2:  # A table of floats, such as stacked vectors, is no picture.
        return spaces.is_bytes(space) and min(space.shape) >= SMALLEST_GRAY
    layout = Layout.of(space.shape)
    return min(layout.height, layout.width) >= SMALLEST_GRID


class Cnn(Encoder):
    """Unpadded convolutions, each given as (channels, kernel size, stride), and a linear layer.

    Stacked frames join the channels. The channels are kept last in memory throughout, which
    makes the convolutions far faster on a CPU.
    """

    def __init__(
        self, space: Box, layers: list[tuple[int, int, int]], units: int, standardize: bool
    ) -> None:
        super().__init__()
        self.layout, self.output_size = Layout.of(space.shape), units
        self.scale = 1 / max(int(space.high.max()), 1) if spaces.is_bytes(space) else 1.0
        has_known_scale = spaces.is_bytes(space) and not standardize
        self.normalizer = None if has_known_scale else Normalizer(1, self.scale)
        height, width, inputs, frames, channels_last = self.layout
        _, kernel_size, stride = layers[0]
        is_whole = not any(size % TILE for size in (height, width, kernel_size))
        self.has_tiles = stride == TILE and is_whole and not channels_last
        inputs *= frames
        self.convolutions = nn.Sequential()
        for outputs, kernel_size, stride in layers:
            convolution = orthogonal(nn.Conv2d(inputs, outputs, kernel_size, stride), RELU_GAIN)
            self.convolutions.extend([convolution, nn.ReLU(inplace=True)])
            height, width = ((side - kernel_size) // stride + 1 for side in (height, width))
            inputs = outputs
        self.summary = orthogonal(nn.Linear(height * width * inputs, units), RELU_GAIN)

    def forward(self, features: Tensor) -> Tensor:
        x = self._first_convolution(features)
        for layer in list(self.convolutions)[1:]:
            x = layer(x)
        x = x.permute(0, 2, 3, 1).flatten(1)
        return self.summary(x).relu().view(*features.shape[:-1], self.output_size)

    def _first_convolution(self, features: Tensor) -> Tensor:
        first: Any = self.convolutions[0]
        if self.normalizer is not None:
            return first(self.layout.as_batch(self.normalizer(features)))
        weight = first.weight * self.scale  # There are far fewer weights to scale than pixels.
        if self.has_tiles and features.dtype == torch.uint8:
            # A stride of one tile over tiles gives the same sums, and is faster to train.
            return conv2d(self.layout.as_tiles(features), pixel_unshuffle(weight, TILE), first.bias)
        return conv2d(self.layout.as_batch(features.float()), weight, first.bias, first.stride)

    def update(self, features: Tensor) -> None:
        if self.normalizer is not None:
            self.normalizer.update(features)


class StridedCnn(Encoder):
    """Convolutions of stride 2 halve a picture until no side is longer than 6 pixels."""

    output_size = 128

    def __init__(self, space: Box) -> None:
        super().__init__()
        self.shape = space.shape if len(space.shape) == 3 else (1, *space.shape)
        self.channels_last = self.shape[2] < self.shape[0]
        self.normalizer = Normalizer(1, scale=1 / 255 if space.dtype == "uint8" else 1.0)
        channels, *sides = self._channels_first(torch.empty(1, *self.shape)).shape[1:]
        self.layers = nn.Sequential()
        while max(sides) > 6:
            width = 32 if self.layers else 16
            self.layers.extend([nn.Conv2d(channels, width, 3, stride=2, padding=1), nn.ReLU()])
            channels, sides = width, [(side + 1) // 2 for side in sides]
        summary = nn.Linear(channels * sides[0] * sides[1], self.output_size)
        self.layers.extend([nn.Flatten(), summary, nn.ReLU()])

    @staticmethod
    def reads(space: Space[Any]) -> bool:
        if not isinstance(space, Box):
            return False
        if len(space.shape) == 2:
            return space.dtype == "uint8" and min(space.shape) >= 8
        return len(space.shape) == 3 and sorted(space.shape)[1] >= 8

    def forward(self, features: Tensor) -> Tensor:
        pictures = self._channels_first(self.normalizer(features).reshape(-1, *self.shape))
        return self.layers(pictures).view(*features.shape[:-1], self.output_size)

    def update(self, features: Tensor) -> None:
        self.normalizer.update(features)

    def _channels_first(self, pictures: Tensor) -> Tensor:
        return pictures.permute(0, 3, 1, 2) if self.channels_last else pictures
