import csv
import math
from pathlib import Path

import pytest

import rl_runner
from rl_runner.run.output.episodes_csv import EpisodeLog
from tests.cli.test_handed_env import Wage, train
from tests.helpers import rows_of

LOG = Path("run/training_episodes.csv")


def cells(*names):
    with LOG.open() as file:
        return [tuple(row[name] for name in names) for row in csv.DictReader(file)]


def test_each_episode_has_one_row_even_after_a_resume_from_an_earlier_step():
    settings = {"env.kwargs.length": 8, "log_episodes": True, "out": "run"}
    train(settings | {"curriculum.wage": [[0, 1], [32, 3]]}, env=Wage)
    rl_runner.train(
        {"resume": "run/checkpoints/step-000000000016.safetensors", "steps": 48}, env=Wage
    )
    expected = [("16", "8.0", "8.0"), ("32", "16.0", "8.0"), ("48", "24.0", "8.0")]
    assert cells("step", "return", "length") == sorted(2 * expected)
    assert sum(row["rollout/episodes"] for row in rows_of("run")) == 6
    with pytest.raises(rl_runner.UserError, match="names the log of the run"):
        rl_runner.evaluate("run", env=Wage, csv=LOG)


def test_a_late_metric_gets_a_column_and_a_torn_line_is_dropped():
    LOG.parent.mkdir()
    log = EpisodeLog(LOG, from_step=0)
    log.write(10, 0.5, {"return": [-1.0]})
    log.write(20, 1.0, {"return": [2.0, 3.0], "step": [math.nan, 7.0]})
    LOG.write_bytes(LOG.read_bytes() + b"3")
    EpisodeLog(LOG, from_step=20).write(30, 1.5, {"return": [4.0]})
    assert cells("step", "return", "task_step") == [
        ("10", "-1.0", ""),
        ("20", "2.0", ""),
        ("20", "3.0", "7.0"),
        ("30", "4.0", ""),
    ]


def test_a_log_that_a_spreadsheet_has_saved_again_is_kept(caplog):
    LOG.parent.mkdir()
    LOG.write_text(saved := "step;seconds;return\n10;0,5;1\n")
    EpisodeLog(LOG, from_step=10).write(20, 1.0, {"return": [2.0]})
    assert cells("step", "return") == [("20", "2.0")]
    assert [path.read_text() for path in LOG.parent.glob("*.2*.csv")] == [saved]
    assert "Something else has changed" in caplog.text
