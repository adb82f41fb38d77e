"""Tensors inside tuples, lists and dictionaries, such as a `Step`. Other parts are left alone."""

from collections.abc import Callable
from typing import Any

from torch import Tensor


def leaves(nested: Any) -> list[Tensor]:
    if isinstance(nested, Tensor):
        return [nested]
    found = []
    if isinstance(nested, tuple | list | dict):
        for part in nested.values() if isinstance(nested, dict) else nested:
            if isinstance(part, Tensor):
                found.append(part)
            elif part is not None:
                found += leaves(part)
    return found


def map_leaves(nested: Any, change: Callable[[Tensor], Any]) -> Any:
    if isinstance(nested, Tensor):
        return change(nested)
    if isinstance(nested, dict):
        return {name: map_leaves(part, change) for name, part in nested.items()}
    if isinstance(nested, tuple | list):
        make = getattr(nested, "_make", type(nested))
        return make([map_leaves(part, change) for part in nested])
    return nested
