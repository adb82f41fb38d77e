"""From a flat raw observation to a standardised vector. Pictures pass through a small CNN."""

from typing import Any

import torch
from gymnasium.spaces import Box, Space, flatdim
from torch import Tensor, nn

from rl_runner import spaces
from rl_runner.networks.normalizers import Normalizer

SMALLEST_PICTURE = 8  # pixels a side; smaller grids are plain vectors
PICTURE_FEATURES = 128


class Encoder(nn.Module):
    """Maps features[..., D] to [..., output_size]."""

    def __init__(self, space: Space[Any]) -> None:
        super().__init__()
        self.sizes = [flatdim(leaf) for _, leaf in spaces.leaves(space)]
        parts = [
            PictureEncoder(leaf) if _is_picture(leaf) else VectorEncoder(flatdim(leaf))
            for _, leaf in spaces.leaves(space)
        ]
        self.parts: Any = nn.ModuleList(parts)
        self.output_size: int = sum(part.output_size for part in parts)

    def forward(self, features: Tensor) -> Tensor:
        if len(self.sizes) == 1:
            return self.parts[0](features)
        pieces = zip(self.parts, features.split(self.sizes, dim=-1), strict=True)
        return torch.cat([part(piece) for part, piece in pieces], dim=-1)

    def update(self, features: Tensor) -> None:
        """Take features[..., D] into the running statistics."""
        for part, piece in zip(self.parts, features.split(self.sizes, dim=-1), strict=True):
            part.normalizer.update(piece)


class VectorEncoder(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.normalizer, self.output_size = Normalizer(size), size

    def forward(self, features: Tensor) -> Tensor:
        return self.normalizer(features)


class PictureEncoder(nn.Module):
    """The shortest of the first and last axes is taken to be the channels."""

    def __init__(self, space: Box) -> None:
        super().__init__()
        self.shape = space.shape if len(space.shape) == 3 else (1, *space.shape)
        self.channels_last = self.shape[2] < self.shape[0]
        self.normalizer = Normalizer(1, scale=1 / 255 if space.dtype == "uint8" else 1.0)
        self.output_size = PICTURE_FEATURES
        channels, *sides = self._channels_first(torch.empty(1, *self.shape)).shape[1:]
        self.layers = nn.Sequential()
        while max(sides) > 6:
            width = 32 if self.layers else 16
            self.layers.extend([nn.Conv2d(channels, width, 3, stride=2, padding=1), nn.ReLU()])
            channels, sides = width, [(side + 1) // 2 for side in sides]
        summary = nn.Linear(channels * sides[0] * sides[1], PICTURE_FEATURES)
        self.layers.extend([nn.Flatten(), summary, nn.ReLU()])

    def forward(self, features: Tensor) -> Tensor:
        pictures = self._channels_first(self.normalizer(features).reshape(-1, *self.shape))
        return self.layers(pictures).view(*features.shape[:-1], PICTURE_FEATURES)

    def _channels_first(self, pictures: Tensor) -> Tensor:
        return pictures.permute(0, 3, 1, 2) if self.channels_last else pictures


def _is_picture(space: Space[Any]) -> bool:
    if not isinstance(space, Box):
        return False
    if len(space.shape) == 2:  # a table of floats, such as stacked vectors, is no picture
        return space.dtype == "uint8" and min(space.shape) >= SMALLEST_PICTURE
    return len(space.shape) == 3 and sorted(space.shape)[1] >= SMALLEST_PICTURE
