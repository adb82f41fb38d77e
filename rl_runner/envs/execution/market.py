"""Where days come from: a synthetic market, or the user's own bars split by date.

A day is bars[L, 6], with prices over the previous close and volume over its recent mean.
"""

from typing import Protocol

import numpy as np

from rl_runner.envs.execution.settings import AVERAGE, VOLUME, ExecutionSettings
from rl_runner.envs.execution.trading_days import TradingDays
from rl_runner.errors import UserError

SYNTHETIC_BARS = 240
SYNTHETIC_SAMPLE = 500  # This many synthetic days stand in for the training dates.
WICK = 0.0003  # This is the usual reach of a bar's high and low beyond its open and close.
CLIP = 3.5  # Observations are clipped to this many stds.


class Market(Protocol):
    length: int  # A day has this many bars.

    def draw(self, random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Draw days[count, L, 6] at random, and a number that names each."""

    def training_days(self) -> np.ndarray:
        """Give the days that statistics may be taken from."""


class SyntheticMarket:
    """Prices are pulled back to the previous close, so only reading the bars can pay."""

    def __init__(self, settings: ExecutionSettings) -> None:
        self.length = SYNTHETIC_BARS
        self.kept, self.volatility = 1 - settings.predictability, settings.volatility

    def draw(self, random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        moves, wicks, bursts = random.standard_normal((3, self.length, count), np.float32)
        path = np.zeros((self.length + 1, count), np.float32)
        for minute, move in enumerate(self.volatility * moves):
            path[minute + 1] = self.kept * path[minute] + move
        opens, closes, wicks = 1 + path[:-1], 1 + path[1:], WICK * np.abs(wicks)
        high, low = np.maximum(opens, closes) + wicks, np.minimum(opens, closes) - wicks
        usual = 0.6 + 1.2 * np.linspace(-1, 1, self.length, dtype=np.float32)[:, None] ** 2
        features = (
            opens,
            high,
            low,
            closes,
            (opens + closes) / 2,
            usual * np.exp(bursts / 2 - 0.125),
        )
        return np.stack([part.T for part in features], axis=-1), random.integers(2**52, size=count)

    def training_days(self) -> np.ndarray:
        return self.draw(np.random.default_rng(0), SYNTHETIC_SAMPLE)[0]


class RepeatingMarket:
    """A fixed number of synthetic days, which come again and again as real ones would."""

    def __init__(self, settings: ExecutionSettings, count: int) -> None:
        self.length = SYNTHETIC_BARS
        # The second word keeps these days apart from any that an evaluation's seed draws.
        random = np.random.default_rng([settings.market_seed, 1])
        self.days, self.names = SyntheticMarket(settings).draw(random, count)

    def draw(self, random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        rows = random.integers(len(self.days), size=count)
        return self.days[rows], self.names[rows]

    def training_days(self) -> np.ndarray:
        return self.days


class RecordedMarket:
    """Draws from one split of the dates. A day's number is its row in `days`."""

    def __init__(self, days: TradingDays, settings: ExecutionSettings, split: str) -> None:
        self.days, self.length = days, days.bars.shape[1]
        dates = np.unique(days.dates)
        shares = settings.validation_share, settings.test_share
        validation, test = (max(round(share * len(dates)), 1) for share in shares)
        if not len(dates):
            raise UserError(f"{settings.data} has no usable day. {' '.join(days.notes)}")
        if split != "all" and len(dates) <= validation + test:
            raise UserError(
                f"{settings.data} has too few days: {len(dates)} usable dates cannot be split into "
                f"training, validation and test. Give more, or score them all with rl-eval "
                f"env.split=all instead. {' '.join(days.notes)}"
            )
        *earlier, last = np.split(dates, [-validation - test, -test])
        self.dates = dict(zip(("train", "validation"), earlier, strict=True))
        self.dates |= {"test": last, "all": dates}
        self.rows = self._rows(split)

    def draw(self, random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        rows = random.choice(self.rows, count)
        return self.days.bars[rows], rows

    def training_days(self) -> np.ndarray:
        """Data that is too short to split has no training days, and can only be scored."""
        return self.days.bars[self._rows("train")]

    def describe(self, *splits: str) -> str:
        spans = [
            f"{split}: {len(self._rows(split)):,} orders, {dates[0]} to {dates[-1]}"
            for split in splits
            for dates in [self.dates[split]]
        ]
        return f"Dates of {'; '.join(spans)}."

    def _rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(np.isin(self.days.dates, self.dates[split]))


def fit_statistics(days: np.ndarray) -> list[float]:
    """Return the median and a robust std of all five prices, and then of log(1 + volume)."""
    statistics = []
    for values in (days[..., : AVERAGE + 1], np.log1p(days[..., VOLUME])):
        median = np.median(values)
        statistics += [float(median), max(1.4826 * float(np.median(np.abs(values - median))), 1e-6)]
    return statistics


def standardize(days: np.ndarray, selling: np.ndarray, statistics: list[float]) -> np.ndarray:
    """Give what a policy is shown. Prices are mirrored for a buy, so higher is always better."""
    mirrored = 2 - days[..., [0, 2, 1, 3, 4]]  # The high becomes the low.
    prices = np.where(selling[:, None, None], days[..., :VOLUME], mirrored)
    price_median, price_std, volume_median, volume_std = statistics
    volume = (np.log1p(days[..., VOLUME:]) - volume_median) / volume_std
    shown = np.concatenate([(prices - price_median) / price_std, volume], axis=-1)
    return shown.clip(-CLIP, CLIP)
