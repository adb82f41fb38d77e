"""Tuples and dictionaries of tensors or arrays, such as a `Step`. A part that is None stays so."""

from collections.abc import Callable, Sequence
from typing import Any

import torch


def leaves(nested: Any) -> list[Any]:
    if isinstance(nested, tuple | dict):
        parts = nested.values() if isinstance(nested, dict) else nested
        return [leaf for part in parts for leaf in leaves(part)]
    return [] if nested is None else [nested]


def map_leaves(nested: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(nested, dict):
        return {name: map_leaves(part, change) for name, part in nested.items()}
    if isinstance(nested, tuple):
        return getattr(nested, "_make", tuple)(map_leaves(part, change) for part in nested)
    return None if nested is None else change(nested)


def stack_leaves(alike: Sequence[Any]) -> Any:
    stacked = map(torch.stack, zip(*map(leaves, alike), strict=True))
    return map_leaves(alike[0], lambda _: next(stacked))
