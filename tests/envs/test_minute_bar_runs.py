"""How a run, new or stored, uses its minute bars."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import rl_runner
from rl_runner import UserError
from rl_runner.envs.execution.config import ExecutionConfig
from rl_runner.envs.execution.trading_days import load_days
from rl_runner.run.config import RunConfig
from tests.envs.bars import BARS, HEADER, HOUR, OHLCV, load, make_bars, write
from tests.helpers import DATA, SMALL_PPO, train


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
