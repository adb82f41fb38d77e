"""What a user can change about the execution task, in a config or in `gymnasium.make`."""

from dataclasses import dataclass
from typing import Any

from rl_runner.errors import UserError
from rl_runner.settings import setting

DAY = 1440  # minutes
STEP_BARS = 30
OPEN, HIGH, LOW, CLOSE, AVERAGE, VOLUME = range(6)  # These are the places of a bar's features.


@dataclass
class FileSettings:
    data: str | None = setting(
        None,
        "The minute bars to trade on: a CSV, Parquet or zip file, or a folder of them. "
        "Null gives the synthetic market.",
        text=True,
    )
    session: str | None = setting(
        None,
        "The trading hours, as in 09:30-11:30+13:00-15:00. Null takes them from the bars.",
        text=True,
    )
    zone: str | None = setting(
        None,
        "The exchange's time zone, as in America/New_York. Stamps are converted to it where their "
        "own zone is known. Null takes the clock on which the bars keep the same hours every day.",
        text=True,
    )
    source_zone: str | None = setting(
        None,
        "The time zone of stamps that state none, as in UTC. "
        "Null means that they are on the exchange's clock.",
        text=True,
    )
    stamp: str | None = setting(
        None,
        "A bar's time is the start or the end of its minute. Null takes it from the bars.",
        choices=("start", "end"),
    )
    columns: dict[str, Any] = setting(
        {}, "This maps a role, such as close, to a column's name or its number, counted from 1."
    )
    one_instrument: bool = setting(
        False, "Treat all files with no symbol column as one instrument, whatever their names."
    )
    skip_impossible: bool = setting(
        False,
        "Skip an impossible bar, such as one that closes above its high, instead of stopping.",
    )
    date_order: str | None = setting(
        None,
        "The order of day, month and year. It is needed only where the dates fit several orders.",
        choices=("dmy", "mdy", "ymd"),
    )
    decimal: str | None = setting(
        None,
        "The decimal mark. It is needed only where the numbers could be read with either.",
        choices=("point", "comma"),
    )
    encoding: str = setting(
        "utf-8-sig", "The encoding of text files, by Python's name for it.", text=True
    )


@dataclass
class ExecutionSettings(FileSettings):
    side: str = setting(
        "sell",
        "Orders either sell or buy. With `both`, each order's side is drawn at random.",
        choices=("sell", "buy", "both"),
    )
    impact: float = setting(
        100.0, "The penalty, in bps, on the square of the share that each minute fills.", low=0
    )
    volume_limit: float | None = setting(
        None,
        "The largest share of a minute's volume that an order may take. Null sets no limit.",
        above=0,
        high=1,
    )
    size_log_mean: float = setting(
        -3.28,
        "The mean of the log of an order's size, where a size of 1 is a minute's mean volume. "
        "Size matters only with a volume limit.",
        low=-20,
        high=20,
    )
    size_log_std: float = setting(
        1.14, "The standard deviation of the log of an order's size.", low=0, high=5
    )
    urgency: float = setting(
        2.0, "The higher this is, the earlier the almgren_chriss baseline trades.", low=0, high=50
    )

    predictability: float = setting(
        0.01,
        "The share of its distance from the previous close that the synthetic price gives back "
        "each minute.",
        low=0,
        high=1,
    )
    volatility: float = setting(
        0.0006,
        "The standard deviation of the synthetic price's move in a minute.",
        low=0,
        high=0.005,
    )
    training_days: int | None = setting(
        None,
        "Training repeats this many synthetic days, and evaluation has others. "
        "With null, no day comes twice.",
        low=1,
        high=100_000,
    )
    market_seed: int = setting(
        0, "The seed that decides those training days alone.", low=0, high=2**32 - 1
    )

    validation_share: float = setting(
        0.15,
        "This share of the dates, after those for training, chooses the best checkpoint.",
        above=0,
    )
    test_share: float = setting(
        0.15, "This share of the dates, which are the latest, gives the final score.", above=0
    )
    split: str = setting(
        "test", "The dates that evaluation plays.", choices=("train", "validation", "test", "all")
    )
    statistics: list[float] | None = setting(
        None,
        "The median and the robust standard deviation of prices, and then of volume, which "
        "standardise the observation. Null fits them to the training dates.",
        training_only=True,
    )
    fingerprint: str | None = setting(
        None, "A hash of the days that a run trained on. The run fills it in."
    )

    def __post_init__(self) -> None:
        if self.validation_share + self.test_share >= 1:
            raise UserError("env.validation_share and env.test_share leave no dates. Lower them.")
        if self.training_days and self.data:
            raise UserError(
                "env.training_days limits the synthetic market, and env.data takes its place. "
                "Leave out one of them."
            )
        if self.statistics and (len(self.statistics) != 4 or min(self.statistics[1::2]) <= 0):
            raise UserError(
                "env.statistics must be [MEDIAN, STD, MEDIAN, STD] with each STD above 0, or null."
            )
