"""Keeping pictures as bytes in a store, where other parts of the observation need floats."""

from typing import Any

import torch
from gymnasium.spaces import Space, flatdim
from torch import Tensor

from rl_runner import spaces


class Packer:
    """A packed row is all bytes: one for each pixel, and four for each other entry.

    It changes nothing unless the space has both kinds of part.
    """

    def __init__(self, space: Space[Any] | None) -> None:
        leaves = [] if space is None else [leaf for _, leaf in spaces.leaves(space)]
        self.is_picture = [spaces.is_bytes(leaf) and len(leaf.shape) > 1 for leaf in leaves]
        self.is_needed = any(self.is_picture) and not all(map(spaces.is_bytes, leaves))
        self.sizes = [flatdim(leaf) for leaf in leaves]
        self.packed_sizes = [
            size if is_picture else 4 * size
            for size, is_picture in zip(self.sizes, self.is_picture, strict=True)
        ]

    def pack(self, features: Tensor) -> Tensor:
        if not self.is_needed:
            return features
        pieces = zip(features.float().split(self.sizes, dim=-1), self.is_picture, strict=True)
        parts = [p.byte() if is_picture else _viewed(p, torch.uint8) for p, is_picture in pieces]
        return torch.cat(parts, dim=-1)

    def unpack(self, packed: Tensor) -> Tensor:
        if not self.is_needed:
            return packed
        pieces = zip(packed.split(self.packed_sizes, dim=-1), self.is_picture, strict=True)
        parts = [p.float() if is_picture else _viewed(p, torch.float32) for p, is_picture in pieces]
        return torch.cat(parts, dim=-1)

    def vectors(self, packed: Tensor) -> Tensor:
        """Return a copy of the entries[..., K] of packed rows that are not pixels."""
        return _viewed(torch.cat(self._vector_bytes(packed), dim=-1), torch.float32)

    def set_vectors(self, packed: Tensor, vectors: Tensor) -> None:
        places = self._vector_bytes(packed)
        pieces = vectors.view(torch.uint8).split([place.shape[-1] for place in places], dim=-1)
        for place, piece in zip(places, pieces, strict=True):
            place.copy_(piece)

    def _vector_bytes(self, packed: Tensor) -> list[Tensor]:
        pieces = zip(packed.split(self.packed_sizes, dim=-1), self.is_picture, strict=True)
        return [piece for piece, is_picture in pieces if not is_picture]


def _viewed(piece: Tensor, dtype: torch.dtype) -> Tensor:
    """Read the same bits as another dtype. The copy aligns them."""
    return piece.new_empty(piece.shape).copy_(piece).view(dtype)
