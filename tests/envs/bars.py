"""Made-up minute bars, and files that hold them."""

from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from rl_runner.envs.execution.config import ExecutionConfig
from rl_runner.envs.execution.trading_days import load_days

NEW_YORK, UTC = ZoneInfo("America/New_York"), ZoneInfo("UTC")
INDIA, LONDON = ZoneInfo("Asia/Kolkata"), ZoneInfo("Europe/London")
HOUR = {"session": "09:30-10:30"}
ZONED = HOUR | {"zone": "America/New_York"}
HEADER = "time,open,high,low,close,volume"
OHLCV = "{o},{h},{l},{c},{v}"


def make_bars(days=(7, 8, 11, 12, 13), minutes=range(570, 630), seed=0, zone=NEW_YORK, month=3):
    """Rows of (start, open, high, low, close, volume). The clocks go forward on 10 March."""
    random, price, bars = np.random.default_rng(seed), 1200.0, []
    for day in days:
        for minute in minutes:
            start = datetime(2024, month, day, tzinfo=zone) + timedelta(minutes=minute)
            first, price = price, price + int(random.integers(-4, 5)) / 4
            extremes = max(first, price) + 0.5, min(first, price) - 0.25
            bars.append((start, first, *extremes, price, int(random.integers(1, 5000))))
    return bars


BARS = make_bars()


def write(header=HEADER, row="{t:%Y-%m-%d %H:%M},{o},{h},{l},{c},{v}", bars=BARS, name="bars.csv"):
    lines = [header] if header else []
    for t, *values in bars:
        stamps = {"t": t, "utc": t.astimezone(UTC), "end": t + timedelta(minutes=1)}
        stamps |= {
            "india": t.astimezone(INDIA),
            "s": int(t.timestamp()),
            "serial": t.toordinal() - 693594 + (t.hour * 60 + t.minute) / 1440,
        }
        stamps["days"], stamps["fraction"] = int(stamps["serial"]), stamps["serial"] % 1
        lines.append(row.format(**stamps, **dict(zip("ohlcv", values, strict=True))))
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("\n".join(lines) + "\n")
    return Path(name)


def load(path, **settings):
    return load_days(ExecutionConfig(data=str(path), **settings))
