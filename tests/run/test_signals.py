"""Real signals, sent to real processes."""

import os
import re
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from rl_runner import UserError
from tests.helpers import TINY_DRONE, rows_of, start_training, summary_of, toy, train, wait_until
from tests.run.test_resume import assert_same_run

LONGER_RUN = f"{TINY_DRONE} steps=10240 eval.every=4096 checkpoint.every=512"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(f"{LONGER_RUN} out={tmp_path_factory.mktemp('unbroken')}")["out"]


@contextmanager
def training(overrides):
    # The tests themselves may be running under nohup, which the run would inherit.
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    process = start_training(f"threads=1 device=cpu out=run {overrides}")
    signal.signal(signal.SIGHUP, before)
    with process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def has_logged(rows):
    path = Path("run/metrics.csv")
    return lambda: path.exists() and path.read_text().count("\n") > rows


def all_gone(processes):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return lambda: not any(map(alive, processes))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_a_signal_saves_and_the_printed_command_finishes_the_run(unbroken, command, number):
    with training(LONGER_RUN) as process:
        wait_until(has_logged(5))
        process.send_signal(signal.SIGSTOP)  # so that the run cannot end meanwhile
        with pytest.raises(UserError, match="Another process is writing"):
            train("resume=run")
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        out, err = process.communicate(timeout=30)
    summary = summary_of("run")
    assert (process.returncode, err, summary["status"]) == (128 + number, "", "interrupted")
    assert summary["steps"] == rows_of("run")[-1]["step"] < 10240
    assert command(*out.splitlines()[-1].split()).code == 0
    assert f"Resuming from step {summary['steps']}." in Path("run/train.log").read_text()
    assert_same_run("run", unbroken)


def test_sigkill_costs_nothing_but_time(unbroken):
    with training(LONGER_RUN) as process:
        wait_until(has_logged(38))
        process.kill()
    assert summary_of("run")["status"] == "running"
    train("resume=run")
    assert_same_run("run", unbroken)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP], ids=lambda number: number.name)
def test_a_terminals_signal_reaches_the_workers_too_and_the_run_still_saves(number):
    task = f"algo=ppo {toy('Steady')} env.vectorize=subproc env.workers=2"
    with training(f"{task} steps=1e9") as process:
        wait_until(has_logged(1))
        workers = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, number)
        out, err = process.communicate(timeout=30)
        wait_until(all_gone(workers), seconds=10)
    assert (process.returncode, err, summary_of("run")["status"]) == (
        128 + number,
        "",
        "interrupted",
    )
    assert re.search(r"rl-train resume=\S*run trust=true\n$", out)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_second_ctrl_c_or_a_kill_leaves_no_worker_even_a_hung_one(number):
    task = f"algo=ppo {toy('Faulty', fault='hang')} env.vectorize=subproc env.workers=2"
    with training(task) as process:
        wait_until(Path("hanging").exists)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        with pytest.raises(psutil.TimeoutExpired):
            psutil.Process(process.pid).wait(0.5)
        process.send_signal(number)
        assert process.wait(10) == (130 if number == signal.SIGINT else -number)
        assert len(workers) >= 4
        wait_until(all_gone(workers), seconds=10)
