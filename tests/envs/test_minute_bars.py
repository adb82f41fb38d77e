"""Reading minute bars as vendors and people save them."""

import csv
import gzip
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
import torch

import rl_runner
from rl_runner import UserError
from rl_runner.envs.execution.config import ExecutionConfig
from rl_runner.envs.execution.files import sources
from rl_runner.envs.execution.trading_days import load_days
from tests.helpers import SMALL_PPO, train

NEW_YORK, UTC = ZoneInfo("America/New_York"), ZoneInfo("UTC")
HOUR = {"session": "09:30-10:30"}
ZONED = HOUR | {"zone": "America/New_York"}
HEADER = "time,open,high,low,close,volume"


def make_bars(days=(7, 8, 11, 12, 13), minutes=range(570, 630), seed=0):
    """Rows of (start, open, high, low, close, volume). The clocks go forward on 10 March."""
    random, price, bars = np.random.default_rng(seed), 1200.0, []
    for day in days:
        for minute in minutes:
            start = datetime(2024, 3, day, tzinfo=NEW_YORK) + timedelta(minutes=minute)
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
            "s": int(t.timestamp()),
            "serial": t.toordinal() - 693594 + (t.hour * 60 + t.minute) / 1440,
        }
        lines.append(row.format(**stamps, **dict(zip("ohlcv", values, strict=True))))
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("\n".join(lines) + "\n")
    return Path(name)


def load(path, **settings):
    return load_days(ExecutionConfig(data=str(path), **settings))


@pytest.fixture
def clean():
    return load(write(name="clean.csv"), **HOUR)


def test_a_day_is_scaled_by_the_days_before_it(clean):
    _, first, high, low, close, volume = BARS[120]
    prices = np.array([first, high, low, close, (first + 2 * high + 2 * low + close) / 6])
    usual = np.mean([bar[5] for bar in BARS[:120]])
    assert clean.bars[1, 0] == pytest.approx([*prices / BARS[119][4], volume / usual], rel=1e-6)
    assert clean.dates.astype(str).tolist() == [f"2024-03-{day:02}" for day in (8, 11, 12, 13)]


OHLCV = "{o},{h},{l},{c},{v}"
LAYOUTS = {
    "yahoo": ("Datetime,Open,High,Low,Close,Adj Close,Volume", "{t},{o},{h},{l},{c},1,{v}", HOUR),
    "yahoo, three rows": (
        "Price,Close,High,Low,Open,Volume\nTicker,A,A,A,A,A\nDatetime,,,,,",
        "{utc},{c},{h},{l},{o},{v}",
        ZONED,
    ),
    "binance": ("", "{s}000000," + OHLCV + ",{s}999999,0,7,1,1,0", ZONED),
    "polygon": (
        "ticker,volume,open,close,high,low,window_start,transactions",
        "A,{v},{o},{c},{h},{l},{s}000000000,3",
        ZONED,
    ),
    "alpaca": (
        "symbol,timestamp,open,high,low,close,volume,trade_count,vwap",
        "A,{utc:%FT%TZ}," + OHLCV + ",3,",
        ZONED,
    ),
    "metatrader": (
        "<DATE>\t<TIME>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<TICKVOL>\t<VOL>\t<SPREAD>",
        "{t:%Y.%m.%d}\t{t:%T}\t{o}\t{h}\t{l}\t{c}\t{v}\t0\t2",
        HOUR,
    ),
    "tushare": (
        "ts_code,trade_time,open,close,high,low,vol,amount",
        "1.SZ,{end:%F %T},{o},{c},{h},{l},{v},5",
        HOUR,
    ),
    "firstrate": ("", "{t:%F %T}," + OHLCV, HOUR),
    "day first": (HEADER.upper(), "{t:%d.%m.%Y %H:%M}," + OHLCV, HOUR),
    "month first": (HEADER, "{t:%-m/%-d/%Y %-I:%M %p}," + OHLCV, HOUR),
    "month by name": (HEADER, '"{t:%b %-d, %Y, %H:%M}",' + OHLCV, HOUR),
    "short year": (HEADER, "{t:%d/%m/%y %H:%M}," + OHLCV, HOUR | {"date_order": "dmy"}),
    "compact": (HEADER, "{t:%Y%m%d%H%M%S}," + OHLCV, HOUR),
    "compact, apart": ("date," + HEADER, "{t:%Y%m%d,%-H%M%S}," + OHLCV, HOUR),
    "spreadsheet days": (HEADER, "{serial:.8f}," + OHLCV, HOUR),
    "grouped": (HEADER, '{t:%F %R},"{o:,}","{h:,}","${l:,}","{c:,}","{v:,}"', HOUR),
    "title and gaps": (
        f"\ufeffMinute bars, March\n\n,,,,,\n{HEADER}\n",
        "\n {t:%F %R} , " + OHLCV + "\r\n,,,,,",
        HOUR,
    ),
    "repeated": (HEADER, f"{{t:%F %R}},{OHLCV}\n{HEADER}\n{{t:%F %R}},{OHLCV}", HOUR),
    "own names": (
        "Zeit,Eröffnung,Hoch,Tief,Schluss,Stück",
        "{t:%F %R}," + OHLCV,
        HOUR
        | {"columns": dict(zip(HEADER.split(","), ["zeit", "Eröffnung", 3, 4, 5, 6], strict=True))},
    ),
}


@pytest.mark.parametrize(("header", "row", "settings"), LAYOUTS.values(), ids=LAYOUTS)
def test_each_layout_gives_the_clean_result(clean, header, row, settings):
    assert load(write(header, row, BARS[::-1]), **settings).fingerprint == clean.fingerprint


def test_semicolons_with_decimal_commas(clean):
    path = write(HEADER.replace(",", ";"), "{t:%F %R};{o:,};{h:,};{l:,};{c:,};{v:,}")
    path.write_text(path.read_text().translate(str.maketrans(",.", ".,")))
    assert load(path, **HOUR).fingerprint == clean.fingerprint


def test_a_folder_of_gzip_and_parquet_read_in_small_parts(clean, monkeypatch):
    monkeypatch.setattr(sources, "PART_CHARACTERS", 500)
    monkeypatch.setattr(sources, "PART_ROWS", 50)
    Path("all").mkdir()
    Path("all/BRK-B_2024-03a.csv.gz").write_bytes(
        gzip.compress(write(bars=BARS[:200]).read_bytes())
    )
    table = pl.DataFrame(BARS[200:], HEADER.split(","), orient="row")
    table.write_parquet("all/BRK-B_2024-03b.parquet")
    days = load("all", **ZONED)
    assert (days.fingerprint, set(days.symbols)) == (clean.fingerprint, {"BRK-B"})


def test_a_stated_average_price_is_used():
    days = load(write(HEADER + ",vwap", "{t:%F %R}," + OHLCV + ",{h}"), **HOUR)
    assert np.array_equal(days.bars[..., 4], days.bars[..., 1])


@pytest.mark.parametrize(
    ("minutes", "length", "stamp"),
    [
        (range(480, 1020), 390, "start"),
        ([*range(571, 691), *range(781, 901)], 240, "end"),
        (range(1440), 1440, "start"),
    ],
)
def test_a_usual_session_is_recognised(minutes, length, stamp):
    days = load(write(bars=make_bars((7, 8), minutes)))
    assert days.bars.shape == (1, length, 6)
    assert f"stamped at their {stamp}" in days.notes[1]


def test_gaps_are_filled_from_the_past_and_bad_days_are_skipped():
    bars = make_bars((1, 4, 5, 6, 20))
    split = [(t, *(value / 2 for value in values)) for t, *values in bars[180:240]]
    days = load(write(bars=bars[:60] + bars[61:70] + bars[71:130] + split + bars[240:]), **HOUR)
    assert days.bars[0, 0].tolist() == [1, 1, 1, 1, 1, 0]
    assert days.bars[0, 10].tolist() == [days.bars[0, 9, 3]] * 5 + [0]
    assert days.notes[-1] == (
        "Kept 1 of 5 instrument-days, with 2 missing minutes filled in. Skipped 1 with under 90% "
        "of their bars, 2 with no close in the 10 days before, 1 that open over 30% from the last "
        "close."
    )


def with_cell(place, value):
    return [*BARS[:5], (*BARS[5][:place], value, *BARS[5][place + 1 :]), *BARS[6:]]


@pytest.mark.parametrize(
    ("file", "settings", "words"),
    [
        (
            {"row": "{t:%d/%m/%Y %R}," + OHLCV, "bars": BARS[:240]},
            HOUR,
            "row 2: in '07/03/2024'.*date_order=dmy",
        ),
        (
            {"header": "time,open,high,low,last,volume"},
            HOUR,
            r"no close column.*\+env.columns.close",
        ),
        ({"header": "a,b,cc,d,e,f"}, HOUR, "no time column"),
        ({"bars": [*BARS, (*BARS[0][:5], 0)]}, HOUR, "row 2 and .*row 302 are different bars"),
        ({"bars": BARS[::5]}, HOUR, "5 minutes apart"),
        ({"row": "{t:%F}," + OHLCV}, HOUR, "row 2: '2024-03-07' has no readable time"),
        ({"bars": BARS[:180]}, HOUR, "too few days: 2 usable dates"),
        ({"bars": BARS[:60]}, HOUR, "too few days: 0 usable dates"),
        ({"bars": []}, HOUR, "holds no bars"),
        ({"header": "Nothing here", "bars": []}, HOUR, "no table of bars"),
        ({"bars": with_cell(4, "12o0")}, HOUR, "row 7, column close: '12o0' is no number"),
        ({"bars": with_cell(1, 0)}, HOUR, "row 7, column open: '0' is impossible"),
        ({"bars": with_cell(2, 5)}, HOUR, "row 7, column high: '5' is below the low"),
        ({"row": '{t:%F %R},"1,200","1,201","1,199","1,200",5'}, HOUR, "env.decimal"),
        ({"row": "{s}," + OHLCV}, {}, "UTC. Set env.zone"),
        ({}, {}, "from 09:30 to 10:29. .*give the trading hours"),
        ({}, {"session": "09:30-10:29"}, "whole steps of 30"),
        ({}, {"session": "22:00-04:00"}, "crosses midnight"),
        ({}, {"session": "12:00-13:00"}, "No bar of"),
        ({"bars": make_bars(minutes=range(570, 631))}, HOUR, "env.stamp=end"),
        ({}, HOUR | {"zone": "Mars/Base"}, "no time zone"),
        ({}, HOUR | {"encoding": "utf-32"}, "set env.encoding"),
        ({}, HOUR | {"columns": {"close": "last"}}, "Its columns are time, open"),
        ({"name": "bars.csv.gz"}, HOUR, "Not a gzipped file"),
        ({"name": "bars.parquet"}, HOUR, "Cannot read"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(file, settings, words):
    with pytest.raises(UserError, match=words):
        ExecutionConfig(data=str(write(**file)), **settings).prepare()


def test_a_huge_file_is_refused_unread():
    with Path("huge.csv").open("wb") as file:
        file.truncate(sources.MOST_BYTES + 1)
    with pytest.raises(UserError, match="limit of 3,000,000,000 bytes"):
        load("huge.csv")


def test_later_bars_change_neither_the_view_nor_the_statistics():
    """The last date is a test date, and its second half changes, with a later date added."""
    changed = BARS[:270] + make_bars((7, 8, 11, 12, 13, 14), seed=1)[270:]
    configs = [
        ExecutionConfig(data=str(write(bars=bars, name=name)), split="all", **HOUR)
        for name, bars in {"a.csv": BARS, "b.csv": changed[:300], "c.csv": changed}.items()
    ]
    configs[0].prepare()
    configs[1].prepare()
    assert configs[0].statistics == configs[1].statistics
    configs[2].statistics = configs[0].statistics
    envs = [config.build(1, training=False) for config in configs]
    first = [env.reset_to(3, seed=0) for env in envs]
    second = [env.step(torch.tensor([1])).observation for env in envs]
    for this, *others in (first, second):
        assert all(torch.equal(this.features, other.features) for other in others)
        assert not any(torch.equal(this.privileged, other.privileged) for other in others)


def test_a_run_chooses_on_validation_and_is_scored_on_each_test_order_once(command):
    for seed, symbol in enumerate(["=SUM(A1)", "B", "C"]):
        row = f"{symbol},{{t:%F %R}},{OHLCV}"
        write("symbol," + HEADER, row, make_bars(range(1, 15), seed=seed), f"all/{seed}.csv")
    task = "env=execution env.data=all env.session=09:30-10:30 env.test_share=0.25"
    summary = train(f"algo=opd {task} {SMALL_PPO} out=run")
    log = Path("run/train.log").read_text()
    assert "validation: 6 orders, 2024-03-10 to 2024-03-11; test: 9 orders, 2024-03-12" in log
    assert 'Step 512: {"episodes": 6,' in log
    assert rl_runner.evaluate("run", csv="orders.csv") == summary["eval"]
    rows = list(csv.DictReader(Path("orders.csv").read_text().splitlines()))
    assert [(row["symbol"], row["date"]) for row in rows] == [
        (symbol, f"2024-03-{day}") for symbol in ("'=SUM(A1)", "B", "C") for day in (12, 13, 14)
    ]
    mean = np.mean([float(row["pa_bps"]) for row in rows])
    assert mean == pytest.approx(summary["eval"]["metrics"]["pa_bps"])

    other = command(
        "rl-eval", "checkpoint=run", f"env.data={write(bars=BARS[:120])}", "env.split=all"
    )
    assert (other.code, other.out.split()[0]) == (0, "1")
    assert "not the bars that it trained on" in other.err
    assert command("rl-eval", "checkpoint=run", "env.data=null").code == 2  # days of another shape
    Path("all/2.csv").unlink()
    with pytest.raises(UserError, match="not those that this run began with"):
        train("resume=run steps=1024")
