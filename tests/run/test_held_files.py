"""A run loses nothing while other programs have its files open, as happens on Windows."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from rl_runner.run.checkpoints import format as checkpoint_format
from rl_runner.run.output import atomic
from rl_runner.run.output.atomic import append, latest, settle, write_atomically
from rl_runner.run.output.folder import RunFolder, open_checkpoint
from rl_runner.run.output.metrics_csv import read_metrics
from tests.helpers import SMALL_PPO, assert_same_tensors, policy_of, rows_of, summary_of, train

JOB = f"algo=ppo env=cartpole {SMALL_PPO} algo.fused=false eval.episodes=1 log_episodes=true"
SAVING = "checkpoint.every=128 checkpoint.keep=1 eval.every=128"


class Spreadsheet(ExitStack):
    """Holds files as Excel does, so that others may only read them. Elsewhere it imitates that."""

    def hold(self, path):
        if os.name == "nt":
            import _winapi

            share_reading = 1
            handle = _winapi.CreateFile(
                str(path), _winapi.GENERIC_READ, share_reading, 0, _winapi.OPEN_EXISTING, 0, 0
            )
            self.callback(_winapi.CloseHandle, handle)
            return
        patch, held = self.enter_context(pytest.MonkeyPatch.context()), path.absolute()

        def guard(name, touched):
            def guarded(*arguments, original=getattr(Path, name), **keywords):  # noqa: B008
                if held in [Path(own).absolute() for own in touched(*arguments)]:
                    raise PermissionError(13, "Access denied")
                return original(*arguments, **keywords)

            patch.setattr(Path, name, guarded)

        guard("replace", lambda *both: both)
        guard("unlink", lambda own: [own])
        guard("open", lambda own, mode="r", *_: [own] if set(mode) & set("wa+") else [])


@pytest.fixture
def spreadsheet(monkeypatch):
    monkeypatch.setattr(atomic, "SHORT_WAIT", 0)
    with Spreadsheet() as spreadsheet:
        yield spreadsheet


def test_the_newest_contents_are_found_even_if_pending_files_are_held_too(spreadsheet, caplog):
    path = Path("log.csv")
    write_atomically(path, b"0")
    for digit in (b"1", b"2"):
        spreadsheet.hold(latest(path))
        append(path, digit)
    write_atomically(path, latest(path).read_bytes(), b"3")
    settle([path])
    assert (path.read_bytes(), latest(path).read_bytes()) == (b"0", b"0123")
    assert latest(path).name in caplog.text
    spreadsheet.close()
    append(path, b"4")
    assert [(own, own.read_bytes()) for own in Path().iterdir()] == [(path, b"01234")]


@pytest.mark.slow
def test_a_run_whose_files_are_all_held_ends_and_resumes_as_any_other(spreadsheet):
    def hold_everything(run):
        if run.steps == 256:
            for path in Path("run").rglob("*.*"):
                if path.name != ".lock" and "tfevents" not in path.name:
                    spreadsheet.hold(path)

    train(f"{JOB} {SAVING} out=whole")
    train(f"{JOB} {SAVING} out=run", callback=hold_everything)
    folder = RunFolder(Path("run"))
    assert (folder.read_summary()["status"], summary_of("run")["status"]) == ("finished", "running")
    assert [row["step"] for row in read_metrics(folder.metrics)] == [128, 256, 384, 512]
    assert open_checkpoint("run", "last")[1].steps == 512
    train("resume=run steps=640")
    spreadsheet.close()
    train("resume=run steps=768")

    for steps in (640, 768):
        train(f"resume=whole steps={steps}")
    assert rows_of("run") == rows_of("whole")
    for which in ("last", "best"):
        assert_same_tensors(policy_of("run", which), policy_of("whole", which))
    episodes = [Path(own, "training_episodes.csv").read_text() for own in ("run", "whole")]
    assert episodes[0].count("\n") == episodes[1].count("\n") > 10
    assert list(Path("run").rglob("*pending*")) == []
    assert [path.name for path in folder.numbered()] == ["step-000000000768.safetensors"]
    assert "Finished at step 512" in folder.log.read_text()


@pytest.mark.slow
def test_a_resume_from_a_mapped_checkpoint_saves_over_it(monkeypatch):
    monkeypatch.setattr(checkpoint_format, "LARGEST_COPIED_BYTES", 0)
    train(f"{JOB} {SAVING} out=run")
    train("resume=run steps=768")
    assert open_checkpoint("run", "last")[1].steps == 768
    assert list(Path("run").rglob("*pending*")) == []
