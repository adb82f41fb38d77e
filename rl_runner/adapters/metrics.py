"""The keys of `info` that become an outside task's metrics."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from rl_runner.adapters.reader import Info, Reader
from rl_runner.adapters.watch import Warn
from rl_runner.interfaces import Episodes

PATIENT_EPISODES = 20  # Training plays this many episodes before it says that a key never comes.


class InfoMetrics:
    """`keys` has the key of `info` for each metric's name."""

    def __init__(self, keys: Mapping[str, str], trusts_totals: bool, training: bool) -> None:
        self.keys, self.unseen, self.episodes = dict(keys), set(keys), 0
        # A recorder's totals are the task's own, even beneath wrappers that change the rewards.
        self.totals = {"return": "episode.r", "length": "episode.l"} if trusts_totals else {}
        self.patience = PATIENT_EPISODES if training else 0

    def read(self, reader: Reader, info: Info) -> dict[str, Tensor]:
        keys = (self.keys | self.totals).items() if info else ()
        return {name: v for name, key in keys if (v := reader.metric(info, key)) is not None}

    def known(self, values: Episodes, warn: Warn) -> Episodes:
        """Name each key that never comes. Every task is asked for is_success, and may lack it."""
        values = self.with_blanks(values)
        self.episodes += max(map(len, values.values()), default=0)
        missing = self.unseen - {"success_rate"} if self.episodes >= self.patience else set()
        for name in sorted(missing):
            warn(
                f"metric {name}",
                f"env.info_metrics holds {self.keys[name]}, but none of {self.episodes} episodes "
                "had that key in its last info.",
            )
        return {name: v for name, v in values.items() if name not in self.unseen & {"success_rate"}}

    def with_blanks(self, values: Episodes) -> Episodes:
        """Give each metric a column, which is NaN where no `info` had its key."""
        blank = np.full(max(map(len, values.values()), default=0), np.nan)
        values = values | {name: blank for name in self.keys if name not in values}
        self.unseen = {name for name in self.unseen if np.isnan(values[name]).all()}
        return values
