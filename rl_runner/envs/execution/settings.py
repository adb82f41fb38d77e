"""What a user can change about the execution task, in a config or in `gymnasium.make`."""

from dataclasses import dataclass
from typing import Any

from rl_runner.errors import UserError
from rl_runner.settings import setting

STEP_BARS = 30
OPEN, HIGH, LOW, CLOSE, AVERAGE, VOLUME = range(6)  # a bar's features


@dataclass
class FileSettings:
    data: str | None = setting(
        None, "A CSV or Parquet file of minute bars, or a folder of them. Null is synthetic."
    )
    session: str | None = setting(
        None, "Trading hours, as in 09:30-11:30+13:00-15:00. Null is the usual one that fits."
    )
    zone: str | None = setting(
        None, "The session's time zone, as in America/New_York. Null reads clocks as written."
    )
    stamp: str | None = setting(
        None,
        "Which edge of its minute a bar is named by. Null infers it.",
        choices=("start", "end"),
    )
    columns: dict[str, Any] = setting({}, "By role, a column's name, or its number from 1.")
    date_order: str | None = setting(
        None, "Needed where dates could be read in two ways.", choices=("dmy", "mdy", "ymd")
    )
    decimal: str | None = setting(
        None, "Needed where numbers could be read in two ways.", choices=("point", "comma")
    )
    encoding: str = setting("utf-8-sig", "Of text files, by Python's name for it.")


@dataclass
class ExecutionSettings(FileSettings):
    side: str = setting("sell", "Of each order.", choices=("sell", "buy", "both"))
    impact: float = setting(100.0, "The penalty on the square of each minute's share.", low=0)
    volume_limit: float | None = setting(
        None, "The most that a minute fills, as a share of its volume.", above=0, high=1
    )
    size_log_mean: float = setting(
        -3.28, "Mean log of an order's size, in mean minute volumes.", low=-20, high=20
    )
    size_log_std: float = setting(1.14, "Its deviation. Size matters under a limit.", low=0, high=5)
    urgency: float = setting(2.0, "Of the almgren_chriss baseline; 0 is TWAP.", low=0, high=50)

    predictability: float = setting(
        0.01, "Synthetic: each minute's pull back to yesterday's close.", low=0, high=1
    )
    volatility: float = setting(
        0.0006, "Synthetic: deviation of a minute's move.", low=0, high=0.005
    )

    validation_share: float = setting(0.15, "Of the dates, after those of training.", above=0)
    test_share: float = setting(0.15, "Of the dates, last.", above=0)
    split: str = setting(
        "test", "The dates that evaluation plays.", choices=("train", "validation", "test", "all")
    )
    statistics: list[float] | None = setting(
        None, "Centre and spread of prices, then of volume. Null fits them to the training dates."
    )
    fingerprint: str | None = setting(None, "Of the bars that a run trained on. It is filled in.")

    def __post_init__(self) -> None:
        if self.validation_share + self.test_share >= 1:
            raise UserError("env.validation_share and env.test_share leave no dates. Lower them.")
        if self.statistics and (len(self.statistics) != 4 or min(self.statistics[1::2]) <= 0):
            raise UserError("env.statistics must be [CENTRE, SPREAD, CENTRE, SPREAD], or null.")
