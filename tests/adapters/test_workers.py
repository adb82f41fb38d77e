"""The processes that step a user's task."""

import os
import signal
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import gymnasium
import psutil
import pytest
import torch

from rl_runner import UserError
from rl_runner.adapters.gym_task import GymConfig
from rl_runner.backends import machine
from tests.adapters import odd_tasks
from tests.adapters.outside import (
    PPO,
    evaluate,
    odd,
    task,
)
from tests.helpers import train, wait_until


def test_workers_are_counted_by_the_cores_that_the_job_may_use(monkeypatch):
    monkeypatch.setattr(machine, "usable_cores", lambda: 3)
    assert task("Plain").worker_count(64) == 3


def test_only_training_needs_an_env_for_each_worker():
    config = replace(task("Plain"), workers=2, num_envs=1)
    assert evaluate(config)["return_mean"] == 4
    with pytest.raises(UserError, match="each worker needs an env"):
        train(f"{PPO} {odd('Plain')} env.workers=9")


@pytest.mark.slow
def test_workers_know_what_only_the_script_has_defined(monkeypatch):
    class Doubling(gymnasium.RewardWrapper):
        def reward(self, reward):
            return 2 * reward

    spec = gymnasium.envs.registration.EnvSpec("Late-v0", odd_tasks.Plain)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    monkeypatch.setattr(sys.modules["__main__"], "Doubling", Doubling, raising=False)
    config = GymConfig(id=spec.id, wrappers=["__main__.Doubling"], vectorize="subproc", num_envs=1)
    assert evaluate(config)["return_mean"] == 8


@pytest.mark.slow
@pytest.mark.posix
def test_workers_outlast_signals_and_their_simulators_end_with_them():
    def processes(kind):
        return [psutil.Process(int(path.stem)) for path in Path().glob(f"*.{kind}")]

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    with closing(task("Simulated", vectorize="subproc", workers=2).build(2, training=True)) as env:
        env.reset(0)
        workers, simulators = processes("worker"), processes("simulator")
        assert len(workers) == len(simulators) == 2
        for worker in workers:
            for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT, signal.SIGUSR2):
                worker.send_signal(number)
        assert os.getpgrp() not in [os.getpgid(each.pid) for each in simulators]
        assert env.step(torch.zeros(2)).reward.tolist() == [1, 1]
    wait_until(lambda: all(map(has_ended, workers + simulators)), seconds=10)
