"""What a simulator logs itself in info["log"], such as the terms of its reward."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_runner.adapters.reader import Info


class TaskLog:
    """Keeps each entry's mean at each step. A GPU is not waited for until `take`."""

    def __init__(self) -> None:
        self.means: defaultdict[str, list[Any]] = defaultdict(list)

    def add(self, info: Info) -> None:
        for own in (info, info.get("final_info")):
            if isinstance(own, Mapping) and isinstance(entries := own.get("log"), Mapping):
                self._add(entries, prefix="")

    def take(self) -> dict[str, float]:
        """Return each entry's mean over the steps at which it was finite."""
        taken = {}
        for name, means in self.means.items():
            values = [mean for mean in means if not isinstance(mean, Tensor)]
            if tensors := [mean for mean in means if isinstance(mean, Tensor)]:
                values += torch.stack([mean.to(tensors[0]) for mean in tensors]).tolist()
            if finite := list(filter(math.isfinite, values)):
                taken[_column_name(name)] = sum(finite) / len(finite)
        self.means.clear()
        return taken

    def _add(self, entries: Info, prefix: str) -> None:
        for key, value in entries.items():
            name = f"{prefix}{key}"
            if isinstance(value, Mapping):
                self._add(value, f"{name}/")
            elif isinstance(value, Tensor):
                self.means[name].append(value.detach().float().mean())
            elif isinstance(value, int | float | np.number | np.ndarray) and str(key)[:1] != "_":
                # Gymnasium's vector envs mark those that gave a value in an entry "_KEY".
                given = np.asarray(value)[entries.get(f"_{key}", ...)]
                if given.size and given.dtype.kind in "biuf":
                    self.means[name].append(float(given.mean()))


def _column_name(name: str) -> str:
    """A name keeps its own section, unless it has none or would pass for one of ours."""
    plain = re.sub(r"[^\w./ -]", "_", name)  # Trackers refuse other signs.
    has_section = re.match(r"(?!(time|train|rollout|eval|curriculum|teacher)/)\w[^/]*/", plain)
    return plain if has_section else f"task/{plain}"
