"""How a run, new or stored, uses its minute bars."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch

import rl_runner
from rl_runner import UserError
from rl_runner.envs.execution.config import ExecutionConfig
from rl_runner.run.checkpoints.migrations import read_config
from rl_runner.run.config import RunConfig
from tests.envs.bars import BARS, HEADER, HOUR, OHLCV, load, make_bars, write
from tests.helpers import DATA, SMALL_PPO, train


def stored_in_format_1(data, fingerprint):
    values = read_config(DATA / "format-1/opd/config.yaml")
    values["env"] |= {"data": str(data), "fingerprint": fingerprint, "split": "test"}
    return RunConfig.from_dict(values).env


def test_an_older_run_is_scored_only_if_its_bars_give_the_days_that_they_did():
    data = write(bars=make_bars(range(1, 15), minutes=range(570, 960)))
    assert stored_in_format_1(data, load(data).fingerprint).build(1, training=False).episode_count
    read_otherwise = stored_in_format_1(data, "other days")
    for changed_keys in ([], ["data"]):  # The same files may have moved.
        read_otherwise.forget_files(changed_keys)
        with pytest.raises(UserError, match="which it may have trained on"):
            read_otherwise.build(1, training=False)


def test_files_that_changed_are_scored_only_on_dates_after_the_training_ones():
    config = ExecutionConfig(data=str(write(bars=make_bars(range(1, 15)))), split="test", **HOUR)
    config.prepare()
    write(bars=make_bars(range(1, 20)))
    assert config.build(1, training=False).episode_count
    write(bars=make_bars(range(1, 8)))
    with pytest.raises(UserError, match="which it may have trained on"):
        config.build(1, training=False)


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
