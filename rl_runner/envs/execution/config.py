"""`env=execution`: which market and which of its dates, and what a run records of them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from rl_runner.envs.execution.batch import ExecutionBatch
from rl_runner.envs.execution.market import (
    Market,
    RecordedMarket,
    RepeatingMarket,
    SyntheticMarket,
    fit_statistics,
)
from rl_runner.envs.execution.settings import VOLUME, ExecutionSettings
from rl_runner.envs.execution.trading_days import load_days
from rl_runner.errors import UserError
from rl_runner.interfaces import NativeTaskConfig, TaskConfig
from rl_runner.settings import setting

ANY_DATE = "9999-12-31"  # The run may have trained on any date of its files.


@dataclass
class ExecutionConfig(ExecutionSettings, NativeTaskConfig):
    trained_until: str | None = setting(
        None,
        "The last date that the run trains on, which it records itself.",
        incidental=True,
        text=True,
    )

    def prepare(self) -> None:
        market = self._market("train")
        self.statistics = self.statistics or fit_statistics(market.training_days())
        if isinstance(market, RecordedMarket):
            if self.fingerprint not in (None, market.days.fingerprint):
                raise UserError(
                    f"The days read from {self.data} are not those that this run began with. Put "
                    "the files back as they were, or start a new run, perhaps with init_from."
                )
            self.fingerprint = market.days.fingerprint
            self.trained_until = max(map(str, market.dates["train"]), default=None)
            self.data = str(Path(str(self.data)).expanduser().resolve())

    def build(self, num_envs: int, training: bool) -> ExecutionBatch:
        if not self.statistics:
            self.prepare()
        market, notes = self._market("train" if training else self.split), []
        if isinstance(market, RecordedMarket):
            splits = ("train", "validation", "test") if training else (self.split,)
            notes = [*market.days.notes, market.describe(*splits)]
            if self.fingerprint != market.days.fingerprint:
                self._refuse_trained_dates(market)
                notes.append("These are not the bars that it trained on. Its statistics are kept.")
        return ExecutionBatch(self, market, num_envs, notes)

    def forget_files(self, keys: Collection[str]) -> None:
        if "data" in keys and self.trained_until != ANY_DATE:  # Other files hold other days.
            self.trained_until = None

    def _refuse_trained_dates(self, market: RecordedMarket) -> None:
        first = str(market.dates[self.split][0])
        if self.split != "all" and self.trained_until and first <= self.trained_until:
            raise UserError(
                f"The days read from {self.data} are not those that this run began with, because "
                f"the files or the rules for reading them have changed. The {self.split} dates now "
                f"start on {first}, which it may have trained on, so it is not scored there. Give "
                "env.data=FILES with only later dates, and env.split=all."
            )

    def evaluation_envs(self, episodes: int) -> int:
        market = self._market(self.split)
        count = len(market.rows) if isinstance(market, RecordedMarket) else episodes
        return super().evaluation_envs(count)

    def for_selection(self) -> TaskConfig:
        return replace(self, split="validation")

    def for_scoring(self) -> TaskConfig:
        return self

    def _market(self, split: str) -> Market:
        if self.data is None:
            if self.training_days and split == "train":
                return RepeatingMarket(self, self.training_days)
            return SyntheticMarket(self)
        market = RecordedMarket(load_days(self), self, split)
        if self.volume_limit and not market.days.bars[..., VOLUME].any():
            raise UserError(
                f"The bars of {self.data} have no volume, so under a limit nothing would fill. "
                "Add env.volume_limit=null to lift it."
            )
        return market
