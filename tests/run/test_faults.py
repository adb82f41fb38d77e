"""A fault ends the run soon, names its cause, and leaves the last good checkpoint."""

import errno
import math
import os
import time
from pathlib import Path

import psutil
import pytest
import torch

from rl_runner.agents.ppo import losses
from rl_runner.agents.ppo.agent import Ppo
from rl_runner.networks.heads import GaussianHead
from rl_runner.run.checkpoints.format import Checkpoint
from tests.helpers import SMALL_PPO, TINY_DRONE, policy_of, summary_of, toy, train, wait_until

WORKERS = "env.vectorize=subproc env.workers=2"
COMMON = "out=run threads=1 device=cpu checkpoint.every=128 eval.episodes=0"


def assert_failed(ending, words, saved_steps):
    assert ending.code == 1
    assert words in ending.err
    assert "Traceback" not in ending.err
    summary = summary_of("run")
    assert summary["status"] == "failed"
    assert words in summary["error"]
    assert Checkpoint.read(Path("run/checkpoints/last.safetensors")).steps == saved_steps
    assert all(values.isfinite().all() for values in policy_of("run").values())


@pytest.mark.parametrize(
    ("fault", "settings", "words"),
    [
        ("raise", WORKERS, "Worker 0 raised ZeroDivisionError: the gearbox jammed"),
        ("raise", "", "The environment raised ZeroDivisionError: the gearbox jammed"),
        ("exit", WORKERS, "exited with code 7"),
        pytest.param("kill", WORKERS, "was killed by SIGKILL", marks=pytest.mark.posix),
        pytest.param(
            "hang",
            f"{WORKERS} env.timeout=2",
            "Worker 0 said nothing for 2 s",
            marks=pytest.mark.slow,
        ),
        ("observation", WORKERS, "after step 256. The observation of env 0 holds a NaN"),
        ("reward", WORKERS, "after step 256. The reward of env 0 holds an infinity"),
        ("shape", WORKERS, "The observation has the shape (2,), but its declared space"),
        ("mask", "", "The action mask leaves no legal action"),
    ],
)
def test_a_broken_task(command, fault, settings, words):
    began = time.monotonic()
    arguments = f"algo=ppo {toy('Faulty', fault=fault)} {SMALL_PPO} {COMMON} {settings}"
    assert_failed(command("rl-train", *arguments.split()), words, saved_steps=256)
    assert time.monotonic() - began < 45  # far less than the hang, and than the usual timeout
    workers = {int(path.stem) for path in Path().glob("*.pid")} - {os.getpid()}
    assert len(workers) == (2 if settings else 0)
    wait_until(lambda: not any(map(psutil.pid_exists, workers)), seconds=10)
    if fault == "raise":
        assert 'raise ZeroDivisionError("the gearbox' in Path("run/train.log").read_text()


def break_after(monkeypatch, owner, name, calls, spoil):
    original, made = getattr(owner, name), []

    def breaking(*arguments, **keywords):
        made.append(None)
        result = original(*arguments, **keywords)
        return spoil(result) if len(made) > calls else result

    monkeypatch.setattr(owner, name, breaking)


@pytest.mark.parametrize(
    ("owner", "name", "calls", "words"),
    [
        (GaussianHead, "to_action", 32, "after step 256. The action of env 0 holds a NaN"),
        (losses, "clipped_policy_loss", 8, "after step 256. The policy_loss is nan"),
    ],
)
def test_a_nan_in_the_learner(command, monkeypatch, owner, name, calls, words):
    break_after(monkeypatch, owner, name, calls, lambda values: values * torch.nan)
    ending = command("rl-train", *f"{TINY_DRONE} {COMMON} {WORKERS} algo.fused=false".split())
    assert_failed(ending, words, saved_steps=256)


@pytest.mark.parametrize(
    ("part", "words"),
    [("head", "The action of env 0 holds a NaN"), ("value_head", "The explained_variance is nan")],
)
def test_a_nan_passes_through_the_fast_paths(command, monkeypatch, part, words):
    def spoiling(agent, progress, iterate=Ppo.iterate):
        if progress >= 0.5:
            next(getattr(agent.policy, part).parameters()).data.fill_(math.nan)
        return iterate(agent, progress)

    monkeypatch.setattr(Ppo, "iterate", spoiling)
    ending = command("rl-train", *f"{TINY_DRONE} {COMMON}".split())
    assert_failed(ending, f"after step 256. {words}", saved_steps=256)


def test_weights_broken_by_the_very_last_update_are_never_saved(command, monkeypatch):
    iterate = Ppo.iterate

    def breaking(agent, progress):
        iteration = iterate(agent, progress)
        if progress >= 0.75:
            agent.policy.value_head.bias.data.fill_(torch.inf)
        return iteration

    monkeypatch.setattr(Ppo, "iterate", breaking)
    ending = command("rl-train", *f"{TINY_DRONE} {COMMON}".split())
    assert_failed(ending, "value_head.bias", saved_steps=384)


def test_a_full_disk_fails_the_run_and_it_resumes_once_there_is_room(command, monkeypatch):
    def used():
        return sum(path.stat().st_size for path in Path("run").rglob("*"))

    def fill_the_disk(iteration):
        capacity = used()

        def flush(_descriptor):
            if used() > capacity:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        full.setattr(os, "fsync", flush)
        return iteration

    with monkeypatch.context() as full:
        break_after(full, Ppo, "iterate", 2, fill_the_disk)
        ending = command("rl-train", *f"{TINY_DRONE} {COMMON}".split())
    assert_failed(ending, "No space left on device", saved_steps=256)
    assert not list(Path("run").rglob("*.partial"))
    assert train("resume=run")["status"] == "finished"
