"""What a run records of its scores and times, and what it keeps when things go wrong."""

import errno
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import rl_runner
from rl_runner import Interrupted, RunError
from rl_runner.interfaces import Iteration
from rl_runner.run import clock
from rl_runner.run.checkpoints.format import Checkpoint
from tests.helpers import REPOSITORY, rows_of, summary_of, train
from tests.run.odd_task import ODD

BEST = Path("run/checkpoints/best.safetensors")


@pytest.mark.slow
def test_the_default_job_hovers():
    assert rl_runner.train()["eval"]["metrics"]["success_rate"] >= 0.9


def test_the_selection_score_is_the_best_of_the_logged_ones(drone_run):
    summary, rows = summary_of(drone_run), rows_of(drone_run)
    assert summary["selection_score"] == max(r["eval/score"] for r in rows if "eval/score" in r)
    assert summary["selection_score"] != summary["eval"]["score"]
    assert summary["eval_steps"] == summary["best_steps"]


def test_start_up_is_kept_out_of_the_training_time_across_a_resume(monkeypatch):
    now = 0.0
    monkeypatch.setattr(clock.time, "monotonic", lambda: now)

    def work(timer, building, compiling):
        nonlocal now
        now += building
        for seconds in (compiling + 2, 2, 2):
            now += seconds
            timer.count(Iteration(100, {}, {}), seconds)
            now += 1  # This stands for evaluating and saving.

    first = clock.Clock()
    work(first, building=5, compiling=30)
    assert (first.seconds, first.startup_seconds, first.training_seconds) == (44, 35, 6)
    second = clock.Clock()
    second.load_state_dict(first.state_dict())
    work(second, building=5, compiling=0)
    assert (second.seconds, second.startup_seconds, second.training_seconds) == (58, 40, 12)
    assert second.steps_per_second == 50


def test_the_best_checkpoint_is_scored_again_on_a_task_that_has_changed(monkeypatch, caplog):
    assert train(f"{ODD} out=run")["selection_score"] == 4
    monkeypatch.setenv("ODD_MODE", "flipped")
    summary = train("resume=run steps=768 trust=true")
    assert (summary["selection_score"], summary["best_steps"]) == (-4, 768)
    assert Checkpoint.read(BEST).score == -4
    assert "scored 4.0 and now scores -4.0" in caplog.text


@pytest.mark.parametrize(
    ("mode", "error", "status"),
    [("broken", RunError, "failed"), ("SIGTERM", Interrupted, "interrupted")],
)
def test_an_extension_that_does_not_finish_keeps_the_score(monkeypatch, mode, error, status):
    finished = train(f"{ODD} out=run")
    monkeypatch.setenv("ODD_MODE", mode)
    for _ in range(2):
        with pytest.raises(error):
            train("resume=run steps=768 trust=true")
        summary = summary_of("run")
        assert (summary["status"], summary["eval"]) == (status, finished["eval"])
        assert summary["eval_steps"] == 512


@pytest.mark.parametrize(
    ("mode", "settings", "warned"),
    [("alternate", "", True), ("alternate", "eval.deterministic=false", False), ("", "", False)],
)
def test_a_score_far_below_that_of_sampling_is_explained(
    monkeypatch, caplog, mode, settings, warned
):
    monkeypatch.setenv("ODD_MODE", mode)
    train(f"{ODD} {settings}")
    assert ("likeliest action at each step, which returns 0." in caplog.text) == warned
    assert ("likeliest action" in caplog.text) == warned


def test_every_path_holds_when_a_task_changes_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("ODD_MODE", "chdir")
    train(f"{ODD} out=run")
    train("resume=run steps=640 trust=true")
    unnamed = Path(train(f"{ODD} init_from=run")["out"])
    rl_runner.evaluate("run", episodes=1, trust=True, csv="a/episodes.csv", video="film.gif")
    assert (Path.cwd(), unnamed.parent) == (tmp_path, tmp_path / "outputs")
    assert summary_of("run")["steps"] == 640
    assert Path("a/episodes.csv").exists()
    assert Path("film.gif").exists()
    assert not [path for path in Path().glob("tmp*/**/*") if path.is_file()]


@pytest.mark.posix
@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN])
def test_a_hangup_stops_a_run_unless_it_is_under_nohup(monkeypatch, handler):
    monkeypatch.setenv("ODD_MODE", "SIGHUP")
    before = signal.signal(signal.SIGHUP, handler)
    try:
        status = train(f"{ODD} out=run")["status"]
    except Interrupted as stop:
        status = f"{stop} {stop.exit_code}"
    finally:
        signal.signal(signal.SIGHUP, before)
    assert status == ("finished" if handler == signal.SIG_IGN else "Stopped by SIGHUP. 129")


def test_interrupted_crosses_between_processes():
    stop = pickle.loads(pickle.dumps(Interrupted(signal.SIGTERM, Path("run"))))
    assert (str(stop), stop.exit_code, stop.folder) == ("Stopped by SIGTERM.", 143, Path("run"))


@pytest.mark.posix
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_a_run_goes_on_where_files_cannot_be_locked(monkeypatch, caplog, code):
    def refuse(*_arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", refuse)
    train(f"{ODD} out=run")
    assert train("resume=run steps=640 trust=true")["status"] == "finished"
    assert "has no locks" in caplog.text


@pytest.mark.slow
@pytest.mark.posix
def test_the_package_imports_lightly_and_without_unix_only_names():
    program = """
import os, signal, sys
from rl_runner import Interrupted
assert "torch" not in sys.modules
import psutil, torch
del signal.SIGUSR2, signal.SIGHUP, os.sysconf
vars(os).pop("sched_getaffinity", None)
import rl_runner
rl_runner.train("algo=a2c env=cartpole steps=1 eval.episodes=1")
"""
    subprocess.run(
        [sys.executable, "-c", program],
        check=True,
        env=os.environ | {"PYTHONPATH": str(REPOSITORY)},
    )
