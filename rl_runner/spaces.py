"""Gymnasium spaces as this package meets them: flat observations, exact actions, and JSON."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple, flatdim

from rl_runner.errors import UserError

DISCRETE_SPACES = (Discrete, MultiDiscrete, MultiBinary)
SIMPLE_SPACES = (Box, *DISCRETE_SPACES)
COMPOSITE_SPACES = (Dict, Tuple)
SIMPLE_NAMES = "Box, Discrete, MultiDiscrete or MultiBinary"

Path = tuple[str | int, ...]  # These keys lead to one part of a Dict or Tuple.


def leaves(space: Space[Any], path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield the simple spaces inside `space`, in the order that `Flattener` joins them."""
    if isinstance(space, Dict | Tuple):
        keys: Any = space.keys() if isinstance(space, Dict) else range(len(space))
        for key in keys:
            yield from leaves(space[key], (*path, key))
    elif isinstance(space, SIMPLE_SPACES):
        yield path, space
    else:
        raise UserError(
            f"{part_name(path)} is a {type(space).__name__} space, which has no fixed-size numeric "
            f"form. Add a wrapper (env.wrappers) that turns it into {SIMPLE_NAMES}."
        )


def nest(space: Space[Any], parts: Iterator[Any]) -> Any:
    """Arrange one value for each of `leaves(space)` in the space's dictionaries and tuples."""
    if isinstance(space, Dict):
        return {key: nest(part, parts) for key, part in space.items()}
    if isinstance(space, Tuple):
        return tuple(nest(part, parts) for part in space)
    return next(parts)


def is_bytes(space: Space[Any]) -> bool:
    return isinstance(space, Box) and space.dtype in (np.uint8, np.bool_)


def choices(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of options and the lowest option of each choice in a discrete space.

    For a team's Dict, it joins those of the agents whose actions are discrete.
    """
    if isinstance(space, Dict):
        own = [choices(part) for part in space.values() if isinstance(part, DISCRETE_SPACES)]
        return np.concatenate([n for n, _ in own]), np.concatenate([low for _, low in own])
    if isinstance(space, MultiBinary):
        size = int(np.prod(space.shape))
        return np.full(size, 2), np.zeros(size, np.int64)
    counts = space.n if isinstance(space, Discrete) else space.nvec
    return np.ravel(counts).astype(np.int64), np.ravel(space.start).astype(np.int64)


def mask_size(space: Space[Any]) -> int:
    """Return the entries of one agent's mask, which are none unless its actions are discrete."""
    return int(choices(space)[0].sum()) if isinstance(space, DISCRETE_SPACES) else 0


def lacks_legal_action(space: Any, masks: np.ndarray) -> bool:
    """Return whether any of masks[N, options] forbids every option of some choice."""
    counts, _ = choices(space)
    return not np.logical_or.reduceat(masks, counts.cumsum() - counts, axis=-1).all()


def observes_mask(observation_space: Space[Any], action_space: Space[Any]) -> bool:
    """Return whether observation["action_mask"] can say which actions are legal."""
    has_key = isinstance(observation_space, Dict) and "action_mask" in observation_space.spaces
    return has_key and isinstance(action_space, DISCRETE_SPACES)


class Flattener:
    """Turns observations into rows of numbers. Discrete values become one-hot."""

    def __init__(self, space: Space[Any], dtype: Any = None) -> None:
        self.leaves = list(leaves(space))
        self.size = flatdim(space)
        # Pictures stay bytes, at a quarter of the memory.
        all_bytes = all(is_bytes(leaf) for _, leaf in self.leaves)
        self.dtype = np.dtype(dtype or (np.uint8 if all_bytes else np.float32))

    def batch_shape(self, observation: Any) -> tuple[int, ...]:
        """Return () for one observation, and (N,) for a batch."""
        path, space = self.leaves[0]
        shape = pick(observation, path).shape
        return shape[:1] if len(shape) == len(space.shape) + 1 else ()

    def __call__(self, observation: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """Return a new array[*batch, D], or raise a UserError naming the part that does not fit."""
        rows = []
        for path, space in self.leaves:
            value = pick(observation, path)
            check_shape(path, space, value.shape, batch)
            value = value.reshape(*batch, -1)
            if isinstance(space, Discrete | MultiDiscrete):
                value = _one_hot(value, space, path)
            rows.append(value)
        return np.concatenate(rows, axis=-1, dtype=self.dtype, casting="unsafe")


def can_act_in(space: Space[Any]) -> bool:
    """Return whether a space is simple, or is made of Dicts and Tuples of simple ones."""
    if isinstance(space, COMPOSITE_SPACES):
        parts = list(space.values() if isinstance(space, Dict) else space)
        return bool(parts) and all(map(can_act_in, parts))
    return isinstance(space, SIMPLE_SPACES)


def action_parts(space: Space[Any], rows: Any) -> list[Any]:
    """Split rows[N, total], an array or a tensor, into a batch[N, *shape] for each leaf.

    A Dict or Tuple action travels as one row of floats, which holds each leaf's entries in turn.
    """
    parts, start = [], 0
    for _, leaf in leaves(space):
        size = math.prod(leaf.shape)
        parts.append(rows[:, start : start + size].reshape(-1, *leaf.shape))
        start += size
    return parts


def each_action(space: Space[Any], rows: np.ndarray) -> list[Any]:
    """Turn rows[N, total] into N actions of a Dict or Tuple space."""
    parts = _typed_parts(space, rows)
    return [nest(space, iter(action)) for action in zip(*parts, strict=True)]


def _typed_parts(space: Space[Any], rows: np.ndarray) -> list[np.ndarray]:
    pieces = zip(leaves(space), action_parts(space, rows), strict=True)
    return [to_actions(leaf, piece) for (_, leaf), piece in pieces]


def to_actions(space: Any, actions: np.ndarray) -> Any:
    """Give a batch of actions the space's own type, undoing any rounding past its bounds.

    Those of a Dict or a Tuple come as rows, and leave as a dictionary or a tuple of batches.
    """
    if isinstance(space, COMPOSITE_SPACES):
        return nest(space, iter(_typed_parts(space, actions)))
    if isinstance(space, Box):
        actions = actions if space.dtype.kind == "f" else actions.round()
        actions = actions.clip(space.low, space.high)
    return actions.astype(space.dtype)


def to_json(space: Space[Any]) -> dict[str, Any]:
    if isinstance(space, Dict):
        return {"type": "Dict", "items": [[key, to_json(part)] for key, part in space.items()]}
    if isinstance(space, Tuple):
        return {"type": "Tuple", "items": [to_json(part) for part in space]}
    described: dict[str, Any] = {"dtype": str(space.dtype), "shape": space.shape}
    if isinstance(space, Box):
        return described | {"type": "Box", "low": _bound(space.low), "high": _bound(space.high)}
    if isinstance(space, MultiBinary):
        return described | {"type": "MultiBinary"}
    counts, starts = choices(space)
    kind = "Discrete" if isinstance(space, Discrete) else "MultiDiscrete"
    return described | {"type": kind, "counts": counts.tolist(), "starts": starts.tolist()}


def from_json(described: dict[str, Any]) -> Space[Any]:
    kind = described["type"]
    if kind == "Dict":
        return Dict([(key, from_json(part)) for key, part in described["items"]])
    if kind == "Tuple":
        return Tuple(from_json(part) for part in described["items"])
    shape, dtype = tuple(described["shape"]), described["dtype"]
    if kind == "Box":
        low, high = (np.full(shape, described[end], dtype) for end in ("low", "high"))
        return Box(low, high, shape, dtype)
    if kind == "MultiBinary":
        return MultiBinary(shape)
    counts, starts = (np.reshape(described[key], shape) for key in ("counts", "starts"))
    if kind == "Discrete":
        return Discrete(int(counts), start=int(starts), dtype=dtype)
    return MultiDiscrete(counts, dtype, start=starts)


def as_stored(space: Space[Any]) -> Space[Any]:
    """Return the form to compare, since Gymnasium tells MultiBinary(2) from MultiBinary([2])."""
    return from_json(to_json(space))


def _bound(values: np.ndarray) -> Any:
    """Return one number where all the bounds are alike, as they are in a picture."""
    return values.flat[0].item() if (values == values.flat[0]).all() else values.tolist()


def part_name(path: Path) -> str:
    return "The observation" + "".join(f"[{key!r}]" for key in path)


def check_shape(path: Path, space: Any, shape: tuple[int, ...], batch: tuple[int, ...]) -> None:
    if shape != batch + space.shape:
        raise UserError(
            f"{part_name(path)} has the shape {shape}, but its declared space {space} needs "
            f"{batch + space.shape}."
        )


def pick(observation: Any, path: Path) -> np.ndarray:
    try:
        for key in path:
            observation = observation[key]
        value = np.asarray(observation)
    except (LookupError, TypeError, ValueError):
        raise UserError(
            f"{part_name(path)} is declared in the space, but is missing or ragged."
        ) from None
    if value.dtype.kind not in "biuf":
        raise UserError(
            f"{part_name(path)} is a {type(observation).__name__}, not an array of numbers."
        )
    return value


def _one_hot(value: np.ndarray, space: Any, path: Path) -> np.ndarray:
    counts, starts = choices(space)
    option = value - starts
    if not ((option >= 0) & (option < counts) & (option % 1 == 0)).all():
        raise UserError(
            f"{part_name(path)} is {value.squeeze()}, outside its declared space {space}."
        )
    encoded = np.zeros((*value.shape[:-1], counts.sum()), np.float32)
    np.put_along_axis(encoded, option.astype(np.int64) + counts.cumsum() - counts, 1, axis=-1)
    return encoded
