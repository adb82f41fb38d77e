"""What a run shows while it waits, and beside its progress."""

import pickle
import subprocess
import sys

import pytest

from rl_runner.cli.display import LiveDisplay, PlainDisplay

ROW = {"time/steps_per_second": 9, "time/collect_seconds": 0.025, "time/update_seconds": 1.5}


@pytest.fixture(params=[PlainDisplay, LiveDisplay])
def display(request, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    display = pickle.loads(pickle.dumps(request.param()))
    yield display
    display.close()


def test_a_wait_is_shown_until_the_next_row(display, capsys):
    for step in (1, 2):
        display.waiting("compiling")
        assert "compiling..." in capsys.readouterr().out
        display.write(step, ROW, "")
        shown = capsys.readouterr().out
        assert "collect 25 ms, update 1.5 s" in shown
        assert "compiling" not in shown
        assert "invalid" not in shown
    display.close()


def test_invalid_steps_add_up_over_rows_that_were_not_shown(display, capsys):
    for step, invalid in enumerate([0, 3, 4]):
        display.write(step, ROW | {"rollout/invalid_steps": invalid}, "")
    display.write(3, ROW | {"rollout/invalid_steps": 0, "eval/return_mean": 1}, "")
    display.close()
    assert "7 invalid steps" in capsys.readouterr().out


def test_the_first_line_does_not_wait_for_torch():
    program = (
        "import sys; sys.modules['rl_runner.cli.sweep'] = None; "
        "from rl_runner.cli.train import main; main()"
    )
    ending = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ending.stdout == "loading PyTorch...\n"
