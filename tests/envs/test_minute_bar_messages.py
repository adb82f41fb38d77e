"""Wrong or ambiguous minute bars are named, with advice that works."""

import re
import shlex
from pathlib import Path

import pytest

from rl_runner import UserError
from rl_runner.envs.execution.config import ExecutionConfig
from tests.envs.bars import BARS, HEADER, HOUR, OHLCV, load, make_bars, write
from tests.helpers import SMALL_PPO, train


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
