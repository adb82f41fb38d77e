"""Reading minute bars as vendors and people save them."""

import bz2
import gzip
import lzma
import re
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import polars as pl
import pytest

from rl_runner import UserError
from rl_runner.envs.execution.config import ExecutionConfig
from rl_runner.envs.execution.files import sources
from rl_runner.envs.execution.files.instruments import instrument_name
from rl_runner.envs.tables.numbers import to_numbers
from tests.envs.bars import (
    BARS,
    HEADER,
    HOUR,
    LONDON,
    NEW_YORK,
    OHLCV,
    UTC,
    ZONED,
    load,
    make_bars,
    write,
)
from tests.helpers import REPOSITORY


@pytest.fixture
def clean():
    return load(write(name="clean.csv"), **HOUR)


def test_a_day_is_scaled_by_the_days_before_it(clean):
    _, first, high, low, close, volume = BARS[120]
    prices = np.array([first, high, low, close, (first + 2 * high + 2 * low + close) / 6])
    usual = np.mean([bar[5] for bar in BARS[:120]])
    assert clean.bars[1, 0] == pytest.approx([*prices / BARS[119][4], volume / usual], rel=1e-6)
    assert clean.dates.astype(str).tolist() == [f"2024-03-{day:02}" for day in (8, 11, 12, 13)]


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
