"""Noticing when a Python value changes, since a recording holds the value that it first saw."""

from collections.abc import Collection, Iterator
from dataclasses import is_dataclass
from itertools import chain
from operator import is_
from typing import Any

from torch import nn


class Watch:
    """Follows an object's attributes, and those of its modules, configs, lists and helpers."""

    def __init__(self, owner: object) -> None:
        self.groups = dict(_groups("self", vars(owner), depth=16))
        self.views = [g.values() if isinstance(g, dict) else g for g in self.groups.values()]
        self.values = self._by_name()
        self.flat = list(self.values.values())

    def changed(self) -> str | None:
        """Return the name of something that has changed. It takes microseconds if nothing has."""
        flat = list(chain.from_iterable(self.views))
        if len(flat) == len(self.flat) and all(map(is_, flat, self.flat)):
            return None
        before, self.values, self.flat = self.values, self._by_name(), flat
        for name in before | self.values:
            old, new = before.get(name), self.values.get(name)
            is_equal = isinstance(new, int | float | str) and type(old) is type(new) and old == new
            if not (old is new or is_equal):
                return name.replace("._modules", "").replace("._buffers", "")
        return None

    def _by_name(self) -> dict[str, Any]:
        return {
            f"{name}.{key}": v for name, group in self.groups.items() for key, v in _items(group)
        }


def _items(group: Any) -> Any:
    return group.items() if isinstance(group, dict) else enumerate(group)


def _groups(name: str, group: Any, depth: int) -> Iterator[tuple[str, Collection[Any]]]:
    yield name, group
    for key, value in _items(group) if depth else ():
        if isinstance(value, dict | list) and (value or not str(key).startswith("_")):
            yield from _groups(f"{name}.{key}", value, depth - 1)
        elif isinstance(value, nn.Module) or (is_dataclass(value) and hasattr(value, "__dict__")):
            yield from _groups(f"{name}.{key}", vars(value), depth - 1)
        elif _is_users_helper(value):
            yield from _groups(f"{name}.{key}", vars(value), depth=0)


def _is_users_helper(value: Any) -> bool:
    """Our own helpers, such as a replay, hold no Python value that a recorded function reads."""
    is_ours = type(value).__module__.startswith(("rl_runner.", "torch"))
    return hasattr(value, "__dict__") and not callable(value) and not is_ours
