"""The parts of a Dict or Tuple action, as tensors."""

from typing import Any

from gymnasium.spaces import Box, Space
from torch import Tensor

from rl_runner import spaces


def typed_parts(space: Space[Any], rows: Tensor) -> list[Tensor]:
    """Split rows[N, total] into float32[N, *shape] for each Box, and int64 for each other leaf."""
    parts = zip(spaces.leaves(space), spaces.action_parts(space, rows), strict=True)
    return [part if isinstance(leaf, Box) else part.long() for (_, leaf), part in parts]
