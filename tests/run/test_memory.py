"""A run's estimate of its memory is never below the truth, and is held against the right device."""

import json
import os
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from rl_runner import UserError
from rl_runner.backends import machine
from rl_runner.cli.arguments import plan_training
from rl_runner.interfaces import TaskSpec
from rl_runner.run.memory import check_memory
from tests.helpers import REPOSITORY, TINY_DRONE, train

SHAPE = (84, 84, 3)
PICTURES = "env=gym env.id=tests.run.test_memory:Pictures-v0 env.num_envs=8"
# The pages of a mapped checkpoint count as resident, though the system may drop them at any time.
# So a thread watches the memory that is the process's own.
MEASURE = """
import json, sys, threading, time
import psutil, rl_runner
from rl_runner.run import memory

def own():
    used = psutil.Process().memory_info()
    return used.rss - used.shared

def watch():
    while True:
        found["own"] = max(found["own"], own())
        time.sleep(0.01)

def recording(*arguments):
    needs = estimate(*arguments)
    found.update(estimate=sum(need.size for need in needs), at_start=own())
    return needs

found, estimate, memory.estimate = {"own": 0}, memory.estimate, recording
threading.Thread(target=watch, daemon=True).start()
rl_runner.train(sys.argv[1])
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
print(json.dumps(found | {"resident": 1024 * int(status["VmHWM"].split()[0])}))
"""


class Pictures(gymnasium.Env):
    observation_space, action_space = Box(0, 255, SHAPE, np.uint8), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(SHAPE, np.uint8), {}

    def step(self, action):
        return np.full(SHAPE, 9 * action, np.uint8), float(action), False, False, {}


gymnasium.register("Pictures-v0", Pictures, max_episode_steps=50)


def measure(overrides):
    command = [sys.executable, "-c", MEASURE, f"{overrides} threads=1 device=cpu trust=true"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(REPOSITORY)})
    return json.loads(printed)


@pytest.mark.slow
def test_saving_and_resuming_never_copy_the_replay():
    steps, replay_bytes = 16_000, 16_000 * 2 * np.prod(SHAPE)
    sizes = f"algo.buffer_size={steps} algo.learning_starts={steps} steps={steps}"
    saving = "checkpoint.every=1e9 checkpoint.keep=0 eval.episodes=0"
    first = measure(f"algo=dqn {PICTURES} {sizes} {saving} out=run")
    assert first["resident"] < first["estimate"]
    for found in (first, measure(f"resume=run steps={steps + 1000}")):
        assert 0.9 * replay_bytes < found["own"] - found["at_start"] < 1.4 * replay_bytes


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        f"algo=ppo {PICTURES} algo.n_steps=256 algo.n_epochs=1 steps=4096",
        "algo=ppo env=cartpole network.hidden_sizes=[3000,3000] algo.n_epochs=1 steps=512",
    ],
    ids=["pictures", "wide"],
)
def test_the_estimate_covers_the_peak_of_learning(overrides):
    found = measure(f"{overrides} eval.episodes=1 eval.every=0")
    assert found["resident"] < found["estimate"] < 3 * found["resident"]


@pytest.mark.slow
def test_a_new_run_that_cannot_fit_is_refused_but_a_resumed_one_is_warned(monkeypatch, caplog):
    train(f"{TINY_DRONE} out=run")
    monkeypatch.setattr(machine, "memory_bytes", lambda _device: 10**8)
    with pytest.raises(UserError, match=r"may use 0\.1 GB of RAM"):
        train(TINY_DRONE)
    assert train("resume=run steps=640")["status"] == "finished"
    assert "may use 0.1 GB of RAM" in caplog.text


def check(overrides, monkeypatch, **gigabytes):
    """Check a run on a pretended GPU, which takes no tensor."""
    config = plan_training(overrides.split(), None).config
    spec = TaskSpec(Pictures.observation_space, Pictures.action_space)
    monkeypatch.setattr(machine, "memory_in_use", lambda: 0)
    monkeypatch.setattr(machine, "memory_bytes", lambda device: 1e9 * gigabytes[device.type])
    policy = config.algo.build_policy(spec, config.network)
    check_memory(config, spec, policy, torch.device("cuda"))


def test_a_replay_is_held_against_ram_and_a_rollout_against_the_gpu(monkeypatch):
    replay = f"algo=dqn {PICTURES} algo.buffer_size=200000"
    check(replay, monkeypatch, cpu=64, cuda=2)
    with pytest.raises(UserError, match=r"may use 4.0 GB of RAM. Lower algo.buffer_size"):
        check(replay, monkeypatch, cpu=4, cuda=64)
    rollout = f"algo=ppo {PICTURES} algo.n_steps=2048 algo.batch_size=64"
    check(rollout, monkeypatch, cpu=2, cuda=64)
    with pytest.raises(UserError, match=r"may use 2.0 GB of the GPU. Lower algo.n_steps"):
        check(rollout, monkeypatch, cpu=64, cuda=2)
