"""An action as the input that `network.previous_action` gives a core at the next step."""

from collections.abc import Iterator
from typing import Any

import torch
from gymnasium.spaces import Box, Space
from torch import Tensor, nn

from rl_runner import spaces
from rl_runner.networks.heads import Bounds


class ActionFeatures(nn.Module):
    """A bounded entry runs from -1 to 1, and each discrete choice is one-hot."""

    entry: Tensor  # [size] is the entry of the action that each feature reads.
    middle: Tensor
    half_range: Tensor
    is_option: Tensor

    def __init__(self, space: Space[Any]) -> None:
        super().__init__()
        entries = [own for _, leaf in spaces.leaves(space) for own in _features_by_entry(leaf)]
        rows = [(entry, *feature) for entry, own in enumerate(entries) for feature in own]
        self.size, self.entries = len(rows), len(entries)
        names = "entry", "middle", "half_range", "is_option"
        for name, column in zip(names, zip(*rows, strict=True), strict=True):
            self.register_buffer(name, torch.tensor(column), persistent=False)

    def forward(self, action: Tensor) -> Tensor:
        """Map action[N, ...], in the task's own units, to [N, size]."""
        entries = action.reshape(-1, self.entries).float().index_select(1, self.entry)
        offsets = (entries - self.middle) / self.half_range
        return torch.where(self.is_option, (1 - offsets.abs()).clamp_min(0), offsets)


def _features_by_entry(space: Any) -> Iterator[list[tuple[float, float, bool]]]:
    """Yield each entry's features, as (middle, half range, whether it stands for one option)."""
    if isinstance(space, Box):
        bounds = Bounds(space)
        for middle, half in zip(bounds.middle.flatten(), bounds.half_range.flatten(), strict=True):
            yield [(float(middle), float(half) or 1.0, False)]
    else:
        for count, start in zip(*spaces.choices(space), strict=True):
            yield [(float(start + option), 1.0, True) for option in range(count)]
