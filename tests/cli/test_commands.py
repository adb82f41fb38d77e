"""What rl-train and rl-eval print, and the files that they leave."""

import json
import shutil

import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rl_runner
from rl_runner.cli import shell
from tests.helpers import SMALL_PPO, TINY_DRONE, rows_of, summary_of, toy, train


def test_a_run_folder_holds_everything(drone_run):
    names = {path.relative_to(drone_run).as_posix() for path in drone_run.rglob("*")}
    assert {"train.log", "checkpoints/last.safetensors", "checkpoints/best.safetensors"} <= names
    assert yaml.safe_load((drone_run / "config.yaml").read_text())["algo"]["n_steps"] == 16

    summary = summary_of(drone_run)
    assert (summary["status"], summary["steps"]) == ("finished", 512)
    assert summary["steps_per_second"] > summary["steps"] / summary["seconds"]
    assert summary["command"].startswith("rl-train threads=1 device=cpu env.num_envs=8")
    assert {"git", "versions", "hardware"} <= summary.keys()

    rows = rows_of(drone_run)
    assert [row["step"] for row in rows] == [128, 256, 384, 512]
    assert [row["step"] for row in rows if "eval/score" in row] == [256, 512]
    events = EventAccumulator(str(drone_run / "tensorboard")).Reload().Scalars("train/loss")
    assert [event.value for event in events] == pytest.approx([row["train/loss"] for row in rows])


@pytest.mark.parametrize("out", [[], ["out=my runs/lr=1,b"]])
def test_the_last_lines_give_the_score_and_a_command_that_works(command, out):
    ending = command("rl-train", *TINY_DRONE.split(), *out)
    assert (ending.code, ending.err) == (0, "")
    assert "\x1b" not in ending.out
    *_, score, following = ending.out.splitlines()
    assert "with deterministic actions: score" in score
    assert all(words in ending.out for words in ("s of start-up", "s of training at"))
    assert "success_rate" in score
    table = command(*shell.split(following), "episodes=3", "deterministic=false")
    assert table.code == 0
    assert all(words in table.out for words in ("crash_rate", "with sampled actions"))


def test_a_terminal_gets_the_live_display(command, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    shown = command("rl-train", *TINY_DRONE.split()).out
    assert all(part in shown for part in ("\x1b[", "100%", "steps/s", "left", "success_rate"))


def test_json_is_the_summarys_result_and_needs_only_the_file(command, drone_run):
    shutil.copy(drone_run / "checkpoints/best.safetensors", "alone.safetensors")
    ending = command("rl-eval", "checkpoint=alone.safetensors", "episodes=2", "format=json")
    result = json.loads(ending.out)
    assert result == summary_of(drone_run)["eval"]
    assert result["score"] == result["return_mean"]
    assert {"success_rate", "crash_rate_stderr", "final_distance"} <= result["metrics"].keys()


def test_json_stays_clean_when_the_task_prints(command):
    folder = train(f"algo=ppo {toy('Chatty')} {SMALL_PPO}")["out"]
    ending = command("rl-eval", f"checkpoint={folder}", "format=json", "trust=true")
    assert json.loads(ending.out)["episodes"] == 100
    assert "hello" in ending.err


def test_evaluation_repeats_and_follows_its_keys(drone_run):
    def mean(overrides=""):
        return rl_runner.evaluate(drone_run, overrides, episodes=4)["return_mean"]

    changes = ["", "seed=2", "env.wind_scale=15", "deterministic=false"]
    assert mean() == mean()
    assert len({mean(change) for change in changes}) == len(changes)
