"""Reading minute bars as vendors and people save them."""

import bz2
import csv
import gzip
import lzma
import re
import shlex
from datetime import datetime, timedelta
from pathlib import Path
from zipfile import ZipFile
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
import torch
import yaml

import rl_runner
from rl_runner import UserError
from rl_runner.envs.execution.config import ExecutionConfig
from rl_runner.envs.execution.files import sources
from rl_runner.envs.execution.files.instruments import instrument_name
from rl_runner.envs.execution.trading_days import load_days
from rl_runner.envs.tables.numbers import to_numbers
from rl_runner.run.config import RunConfig
from tests.helpers import DATA, REPOSITORY, SMALL_PPO, train

NEW_YORK, UTC = ZoneInfo("America/New_York"), ZoneInfo("UTC")
INDIA, LONDON = ZoneInfo("Asia/Kolkata"), ZoneInfo("Europe/London")
HOUR = {"session": "09:30-10:30"}
ZONED = HOUR | {"zone": "America/New_York"}
HEADER = "time,open,high,low,close,volume"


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
    "spreadsheet days, apart": ("date," + HEADER, "{days},{fraction:.6f}," + OHLCV, {}),
    "six digits": ("date," + HEADER, "{t:%y%m%d,%H%M}," + OHLCV, {"date_order": "ymd"}),
    "grouped": (HEADER, '{t:%F %R},"{o:,}","{h:,}","${l:,}","{c:,}","{v:,}"', HOUR),
    "title and gaps": (
        f"\ufeffMinute bars, March\n\n,,,,,\n{HEADER}\n",
        "\n {t:%F %R} , " + OHLCV + "\r\n,,,,,",
        HOUR,
    ),
    "repeated": (HEADER, f"{{t:%F %R}},{OHLCV}\n{HEADER}\n{{t:%F %R}},{OHLCV}", HOUR),
    "named zone": (HEADER, "{t:%Y%m%d %T} US/Eastern," + OHLCV, {}),
    "named zone, converted": (HEADER, "{utc:%F %T} Etc/UTC," + OHLCV, ZONED),
    "abbreviated zone": (HEADER, "{t:%F %-I:%M %p %Z}," + OHLCV, {}),
    "UTC, across a change of clocks": (HEADER, "{utc:%FT%T}.000000000Z," + OHLCV, {}),
    "epoch, across a change of clocks": (HEADER, "{s}," + OHLCV, {}),
    "half-hour offset": (HEADER, "{india}," + OHLCV, ZONED),
    "as JavaScript writes": (HEADER, "{india:%a %b %d %Y %T GMT%z} (India Time)," + OHLCV, ZONED),
    "compact, in UTC": (HEADER, "{utc:%Y%m%dT%H%M%SZ}," + OHLCV, ZONED),
    "compact, in milliseconds": ("date," + HEADER, "{t:%F},{end:%Y%m%d%H%M%S}000," + OHLCV, {}),
    "Chinese": ("时间,开盘,收盘,最高,最低,成交量", "{end:%F %T},{o},{c},{h},{l},{v}", {}),
    "unnamed index": (",open,high,low,last,volume", "{t:%F %T}," + OHLCV, {}),
    "footer": (HEADER, "{t:%F %R}," + OHLCV + "\nDownloaded on 03-16-2024 10:12am", {}),
    "no header, symbol first": ("", "A,{t:%Y%m%d,%H%M%S}," + OHLCV, {}),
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


def test_digits_may_be_grouped_as_in_india():
    values, unreadable = to_numbers(pl.Series(["1,23,456.5", "12,345", "1,23"]), "point")
    assert (values.to_list(), unreadable.to_list()) == ([123456.5, 12345, None], [0, 0, 1])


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
    ("header", "row"),
    [
        (HEADER, "{serial:.10g},"),
        ("date," + HEADER, "{t:%Y%m%d},{number},"),
        (HEADER, "{short},"),
    ],
)
def test_midnight_may_be_written_short(header, row):
    bars = make_bars((7, 8), range(1440))
    lines = [
        row.format(
            t=t,
            serial=t.toordinal() - 693594 + (t.hour * 60 + t.minute) / 1440,
            number=int(f"{t:%H%M%S}"),
            short=f"{t:%F %R}".removesuffix(" 00:00"),
        )
        + ",".join(map(str, values))
        for t, *values in bars
    ]
    Path("short.csv").write_text("\n".join([header, *lines]))
    assert load("short.csv").fingerprint == load(write(bars=bars)).fingerprint


@pytest.mark.parametrize(
    ("header", "row"),
    [("time,open,high,low,close", "{t},{o},{h},{l},{c}"), (HEADER, "{t},{o},{h},{l},{c},-1")],
)
def test_bars_need_no_volume_unless_there_is_a_limit(clean, header, row):
    days = load(write(header, row))
    assert np.array_equal(days.bars[..., :5], clean.bars[..., :5])
    assert not days.bars[..., 5].any()
    assert "The volume is absent" in days.notes[0]
    with pytest.raises(UserError, match="nothing would fill"):
        ExecutionConfig(data="bars.csv", volume_limit=0.1).prepare()


def test_archives_are_unpacked_and_notes_beside_the_data_are_named(clean):
    first, second, third = (write(bars=BARS[at : at + 100]).read_bytes() for at in (0, 100, 200))
    Path("all/.backup").mkdir(parents=True)
    write(bars=make_bars(seed=1), name="all/.backup/X.csv")
    Path("all/X_2024-03-08.csv.bz2").write_bytes(bz2.compress(first))
    Path("all/X_2024-03-12.csv.xz").write_bytes(lzma.compress(second))
    with ZipFile("all/X-1m-2024-03.zip", "w") as archive:
        archive.writestr("X-1m-2024-03.csv", third)
        archive.writestr("status.txt", "A gap of 80 s was found at 20240305170000.")
    days = load("all")
    assert (days.fingerprint, set(days.symbols)) == (clean.fingerprint, {"X"})
    assert "Found no bars in status.txt." in days.notes[0]


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("2024-03-05.csv", "all"),
        ("2024/03/05.csv.gz", "all"),
        ("05.03.2024.csv", "all"),
        ("AAPL/2024.csv", "AAPL"),
        ("AAPL/bars.csv", "AAPL"),
        ("AAPL/AAPL_Mar_2024.csv", "AAPL"),
        ("2024/03/AAPL.csv", "AAPL"),
        ("AAPL_2024Q1.csv", "AAPL"),
        ("AAPL_03-2024.csv", "AAPL"),
        ("AAPL20240305.csv", "AAPL"),
        ("AAPL_2023-12-31_2025-01-01.csv", "AAPL"),
        ("AAPL (2).csv", "AAPL"),
        ("bars_1min_AAPL.csv", "AAPL"),
        ("symbol=AAPL/year=2024/month=3/part-0.parquet", "AAPL"),
        ("DAT_AAPL_202403.csv", "DAT_AAPL"),
        ("EURUSD_M1202403.zip/EURUSD_M1_202403.csv", "EURUSD"),
        ("SZ_2001.csv", "SZ_2001"),
        ("200002.SZ_2024.csv", "200002.SZ"),
        ("2024-03-05/7203.csv", "7203"),
        ("2024/0005.HK.csv", "0005.HK"),
        ("ESH2024.csv", "ESH2024"),
        ("MAR_2024.csv", "MAR"),
        ("BRK.B.csv", "BRK.B"),
    ],
)
def test_the_instrument_is_the_path_without_its_dates(path, name):
    assert instrument_name(Path("all", path), Path("all"), years=[2024]) == name


def test_files_of_one_instrument_join_and_those_of_two_do_not(clean):
    for day in range(5):
        bars = BARS[60 * day : 60 * day + 60]
        write(bars=bars, name=f"by_date/{bars[0][0]:%F}.csv")
        write(bars=bars, name=f"two/{'A' if day < 2 else 'B'}/{bars[0][0]:%F}.csv")
    assert load("by_date").fingerprint == clean.fingerprint
    two = load("two")
    assert two.symbols.tolist() == ["A", "B", "B"]
    assert "2 instruments named by path: A, B." in two.notes[0]
    assert "Add env.one_instrument=true " in two.notes[0]
    assert load("two", one_instrument=True).fingerprint == clean.fingerprint


def minutes_of(hours):
    """The starting minutes of hours such as 09:30-11:30+13:00-15:00."""
    edges = [60 * int(hour) + int(minute) for hour, minute in re.findall(r"(\d+):(\d+)", hours)]
    spans = zip(edges[::2], edges[1::2], strict=True)
    return [minute for start, end in spans for minute in range(start, end + 1440 * (end < start))]


@pytest.mark.parametrize("stamp", ["start", "end"])
@pytest.mark.parametrize(
    "hours",
    [
        "09:00-15:30",
        "09:15-15:30",
        "08:00-16:30",
        "08:00-20:00",
        "10:00-10:47",
        "09:30-12:00+13:00-16:00",
        "09:00-10:15+10:30-11:30+13:30-15:00",
        "16:00-24:00",
        "18:00-17:00",
        "22:30-05:00",
    ],
)
def test_the_session_is_the_bars_own(hours, stamp):
    minutes = minutes_of(hours)
    row = ("{end:%F %R}," if stamp == "end" else "{t:%F %R},") + OHLCV
    days = load(write(row=row, bars=make_bars((4, 5, 6), minutes)))
    assert days.bars.shape == (2, len(minutes), 6)
    assert re.search(f"is {re.escape(hours)} .* at their {stamp} .* 0 bars lie", days.notes[1])
    assert str(days.dates[-1]) == ("2024-03-07" if minutes[-1] >= 1440 else "2024-03-06")
    assert load("bars.csv", session=hours).fingerprint == days.fingerprint


@pytest.mark.parametrize("stamp", ["{t:%F %R},", "{end:%F %R},"])
@pytest.mark.parametrize(
    ("traded", "regular", "share"),
    [("04:00-20:00", "09:30-16:00", 1), ("07:00-19:00", "08:30-15:00", 0.02)],
)
def test_extended_hours_are_left_out(stamp, traded, regular, share):
    bars, inside = make_bars((4, 5, 6), minutes_of(traded)), set(minutes_of(regular))
    is_regular = [60 * t.hour + t.minute in inside for t, *_ in bars]
    bars = [
        (*bar[:5], 1000 if r else 1000 * share) for bar, r in zip(bars, is_regular, strict=True)
    ]
    expected = load(write(bars=[bar for bar, r in zip(bars, is_regular, strict=True) if r]))
    days = load(write(row=stamp + OHLCV, bars=bars, name="extended.csv"))
    assert days.fingerprint == expected.fingerprint


@pytest.mark.parametrize("stamp", ["{t:%F %R},", "{end:%F %R},"])
def test_scattered_bars_around_the_session_are_left_out(stamp):
    random = np.random.default_rng(0)
    bars = make_bars(range(11, 21), minutes_of("07:00-18:00"))
    regular = [bar for bar in bars if 9 <= bar[0].hour < 15]
    scattered = [bar for bar in bars if not 9 <= bar[0].hour < 15 and random.random() < 0.35]
    days = load(write(row=stamp + OHLCV, bars=regular + scattered, name="scattered.csv"))
    assert days.fingerprint == load(write(bars=regular)).fingerprint


@pytest.mark.parametrize(
    ("minutes", "hours", "stamp"),
    [
        ([*range(570, 691), *range(781, 901)], "09:30-11:30+13:00-15:00", "end"),
        ([*range(480, 990), 995], "08:00-16:30", "start"),
        ([*range(540, 780), *range(782, 1050)], "09:00-17:30", "start"),
    ],
)
def test_auctions_do_not_change_the_session(minutes, hours, stamp):
    note = load(write(bars=make_bars((7, 8), minutes))).notes[1]
    assert f"is {hours} " in note
    assert f"stamped at their {stamp}" in note


def test_utc_stamps_follow_the_summer_time_of_their_exchange():
    bars = make_bars((23, 24, 25, 28, 29), range(480, 990), zone=LONDON, month=10)
    days = load(write(row="{s}," + OHLCV, bars=bars))
    assert days.fingerprint == load(write(bars=bars, name="local.csv")).fingerprint
    assert "08:00-16:30 (env.session) in Europe/London" in days.notes[1]
    warning = load("bars.csv", session="08:00-15:30").notes[1]
    assert "Add env.zone=Europe/London " in warning


def test_autumns_repeated_hour_keeps_its_first_bars():
    bars = make_bars((1, 2, 3, 4), range(1440), zone=UTC, month=11)
    local = [(t.astimezone(NEW_YORK), *values) for t, *values in bars]
    expected = load(write(bars=[bar for bar in local if not bar[0].fold], name="once.csv"))
    days = load(write(row="{s}," + OHLCV, bars=bars), zone="America/New_York")
    assert days.fingerprint == expected.fingerprint
    assert "60 that repeat a minute" in days.notes[0]
    for order in (local, local[::-1]):
        path = write(bars=order, name="naive.csv")
        with pytest.raises(UserError, match=r"add env\.source_zone=America/New_York if"):
            load(path)
        assert load(path, source_zone="America/New_York").fingerprint == expected.fingerprint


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
            "row 2: '07/03/2024'.*date_order=dmy",
        ),
        ({"header": "time,open,high,low", "row": "{t},{o},{h},{l},{c}"}, HOUR, "no close column"),
        ({"header": "a,b,cc,d,e,f"}, HOUR, "no time or open or .* column"),
        ({"bars": [*BARS, (*BARS[0][:5], 0)]}, HOUR, "row 2 and .*row 302 are different bars"),
        ({"bars": BARS[::5]}, HOUR, "5 minutes apart"),
        ({"row": "{t:%F}," + OHLCV}, HOUR, "row 2: '2024-03-07' has no readable time"),
        ({"bars": BARS[:180]}, HOUR, "too few days: 2 usable dates"),
        ({"bars": BARS[:60]}, HOUR, "no usable day.*1 with no close"),
        ({"bars": []}, HOUR, "holds no bars"),
        ({"header": "Nothing here", "bars": []}, HOUR, "no table of bars"),
        ({"bars": with_cell(4, "12o0")}, HOUR, "row 7, column close: '12o0' is no number"),
        ({"bars": with_cell(1, 0)}, HOUR, "row 7, column open: '0' is impossible"),
        ({"bars": with_cell(2, 5)}, HOUR, "row 7, column high: '5' is below the low"),
        ({"row": '{t:%F %R},"1,200","1,201","1,199","1,200",5'}, HOUR, "env.decimal"),
        ({"bars": with_cell(4, 9000)}, {}, "row 7, column close: '9000' lies outside"),
        ({"bars": with_cell(5, -2)}, {}, "row 7, column volume: '-2' is impossible"),
        ({}, {"session": "9-16"}, "must be spans of time"),
        ({}, {"source_zone": "Mars/Base"}, "env.source_zone: 'Mars/Base' is no time zone"),
        ({"row": "{t:%F %R} Mars/Base," + OHLCV}, {}, "'Mars/Base' is no time zone"),
        (
            {"bars": make_bars(minutes=range(90, 150), days=(9, 10))},
            {"source_zone": "America/New_York"},
            "row 92: the clocks of America/New_York skipped that time",
        ),
        ({"name": "bars.zip"}, {}, "not a zip file"),
        ({"name": "bars.xz"}, {}, "Cannot read"),
        ({}, {"session": "12:00-13:00"}, "No bar of"),
        ({"bars": make_bars(minutes=range(570, 631))}, HOUR, "env.stamp=end"),
        ({}, HOUR | {"zone": "Mars/Base"}, "no time zone"),
        ({}, HOUR | {"encoding": "utf-32"}, "add env.encoding"),
        ({}, HOUR | {"columns": {"close": "last"}}, "Its columns are time, open"),
        ({"name": "bars.csv.gz"}, HOUR, "Not a gzipped file"),
        ({"name": "bars.parquet"}, HOUR, "Cannot read"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(file, settings, words):
    with pytest.raises(UserError, match=words):
        ExecutionConfig(data=str(write(**file)), **settings).prepare()


def two_exchanges():
    write(name="all/A.csv")
    write(bars=make_bars(minutes=range(500, 700)), name="all/B.csv")
    write(bars=make_bars(minutes=range(570, 700)), name="all/C.csv")
    return "all"


def as_utf16():
    Path("wide.txt").write_text(write().read_text().replace(",", "\t"), "utf-16")
    return "wide.txt"


EXTENDED = make_bars((4, 5, 6, 7, 8), range(240, 1200))
NAIVE_UTC = "{utc:%F %R}," + OHLCV
WITH_AUCTION = make_bars(minutes=range(570, 631))
THOUSANDS = [(t, *(round(4 * price) for price in prices), v) for t, *prices, v in BARS]
FEW_DATES = make_bars((4, 5, 6, 7, 8))
# Each has a function that writes an ambiguous file, and the bars that the first advice must give.
AMBIGUOUS = {
    "UTC with no offset": (lambda: write(row=NAIVE_UTC), BARS),
    "UTC with no offset, in one season": (
        lambda: write(row=NAIVE_UTC, bars=EXTENDED),
        [bar for bar in EXTENDED if 570 <= 60 * bar[0].hour + bar[0].minute < 960],
    ),
    "columns in another order": (lambda: write("", "{s},{l},{h},{o},{c},{v}"), BARS),
    "an impossible bar": (lambda: write(bars=with_cell(4, 9000)), BARS[:5] + BARS[6:]),
    "unknown names": (lambda: write("Zeit,Eröffnung,Hoch,Tief,Schluss,Stück (x)"), BARS),
    "an unknown volume": (lambda: write("time,open,high,low,close,# traded"), BARS),
    "an unknown clock": (
        lambda: write("date,Uhr,open,high,low,close,volume", "{t:%F,%R}," + OHLCV),
        BARS,
    ),
    "a name twice": (lambda: write(HEADER + ",close", "{t}," + OHLCV + ",1"), BARS),
    "an auction": (
        lambda: write(bars=WITH_AUCTION),
        [b for b in WITH_AUCTION if b[0].minute != 30 or b[0].hour == 9],
    ),
    "day or month": (lambda: write(row="{t:%d/%m/%Y %R}," + OHLCV, bars=FEW_DATES), FEW_DATES),
    "fraction or thousands": (
        lambda: write(row='{t},"{o:,}","{h:,}","{l:,}","{c:,}",{v}', bars=THOUSANDS),
        THOUSANDS,
    ),
    "UTF-16": (as_utf16, BARS),
    "an unknown symbol": (
        lambda: write("permno," + HEADER, f"1,{{t}},{OHLCV}\n2,{{t}},{OHLCV}0"),
        None,
    ),
    "two exchanges": (two_exchanges, None),
}


@pytest.fixture(scope="module")
def hour_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hour")
    data = write(name=folder / "bars.csv")
    train(f"algo=ppo env=execution env.data={data} {SMALL_PPO} out={folder}/run")
    return folder / "run"


def first_advice(message):
    """The first keys that follow the word "add", split as a shell would split them."""
    return shlex.split(re.search(r"[Aa]dd ((\+?env\.\S+=\S+ )+)", message)[1])


@pytest.mark.slow
@pytest.mark.parametrize(("make", "bars"), AMBIGUOUS.values(), ids=AMBIGUOUS)
def test_advice_works_when_it_is_pasted_as_printed(command, make, bars):
    tiny = "algo=ppo algo.n_epochs=1 algo.n_steps=8 algo.batch_size=8"
    job = f"{tiny} env=execution env.num_envs=1 steps=8 eval.episodes=0 env.data={make()}".split()
    refused = command("rl-train", *job, "out=run")
    assert (refused.code, Path("run").exists()) == (2, False)
    assert command("rl-train", *job, "out=run", *first_advice(refused.err)).code == 0
    if bars:
        expected = load(write(bars=bars, name="clean.csv")).fingerprint
        assert expected in Path("run/config.yaml").read_text()


@pytest.mark.parametrize("case", ["UTC with no offset", "unknown names"])
def test_the_same_advice_works_for_an_evaluation(command, hour_run, case):
    job = f"checkpoint={hour_run}", f"env.data={AMBIGUOUS[case][0]()}", "baselines=false"
    mended = command("rl-eval", *job, *first_advice(command("rl-eval", *job).err))
    assert mended.code == 0
    assert "not the bars that it trained on" not in mended.err


def test_an_evaluation_with_no_day_left_says_why(command, hour_run):
    holed = write(bars=[bar for number, bar in enumerate(BARS) if number % 7])
    ending = command("rl-eval", f"checkpoint={hour_run}", f"env.data={holed}", "env.split=all")
    assert ending.code == 2
    assert "5 with under 90% of their bars" in " ".join(ending.err.split())


def stored_before_the_reader_had_versions(data):
    values = yaml.safe_load((DATA / "format-1/opd/config.yaml").read_text())
    values["env"]["data"] = str(data)
    return load_days(RunConfig.from_dict(values).env)


def test_an_older_run_keeps_its_session_and_is_warned():
    days = stored_before_the_reader_had_versions(write(bars=make_bars(minutes=range(540, 930))))
    assert days.bars.shape == (4, 240, 6)
    assert re.search("may mislead.*The session is 09:00-15:30", days.notes[-1])


def test_an_older_run_keeps_its_instruments_columns_and_impossible_bars():
    bars = make_bars(minutes=range(570, 960))
    bars[400] = (*bars[400][:4], 9000, 1)
    write(HEADER + ",vw", "{t}," + OHLCV + ",{h}", bars[:780], "all/A/2024.csv")
    write(bars=bars[780:], name="all/B/2024.csv")
    days = stored_before_the_reader_had_versions("all")
    assert days.symbols.tolist() == ["2024"] * 4
    assert days.bars[0, 10, 3] > 7
    assert days.bars[0, 0, 4] < days.bars[0, 0, 1]
    assert re.search("may mislead.*row 402, column close", days.notes[-1])


def test_an_older_run_that_read_its_bars_rightly_is_not_warned():
    days = stored_before_the_reader_had_versions(write(bars=make_bars(minutes=range(570, 960))))
    assert days.fingerprint == load("bars.csv").fingerprint
    assert days.notes[-1].startswith("Kept 4 of 5")


@pytest.mark.parametrize(
    ("name", "shape", "hours", "stamp"),
    [
        ("us-equities", (26, 390, 6), "09:30-16:00", "start"),
        ("shanghai-index", (100, 240, 6), "09:30-11:30+13:00-15:00", "end"),
    ],
)
def test_real_bars(name, shape, hours, stamp):
    path = REPOSITORY.parent / f"shared/data/minute-bars/{name}-1min.csv.gz"
    if not path.exists():
        pytest.skip("The real bars are not beside the repository.")
    days = load(path)
    assert days.bars.shape == shape
    assert days.fingerprint == load(path, session=hours, stamp=stamp).fingerprint


def test_a_huge_file_is_refused_unread():
    with Path("huge.csv").open("wb") as file:
        file.truncate(sources.LIMITS["bytes"] + 1)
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
    task = "env=execution env.data=all env.test_share=0.25"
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
