import csv
import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import torch
import yaml
from safetensors.torch import load_file

import rl_runner

REPOSITORY = Path(__file__).resolve().parent.parent
DATA = REPOSITORY / "tests" / "data"

# Four iterations of 128 steps.
SMALL_PPO = "env.num_envs=8 algo.n_steps=16 algo.batch_size=64 algo.n_epochs=2 steps=512"
TINY_DRONE = f"{SMALL_PPO} eval.episodes=2 eval.every=256"
TINY_TRICTRAC = (
    "env=trictrac env.num_envs=64 network.hidden_sizes=[8] algo.learning_starts=300 "
    "algo.batch_size=16 eval.episodes=4 steps=1024"
)
TINY_EXECUTION = f"env=execution {SMALL_PPO} eval.episodes=4"
TINY_SPECTRUM = (
    "env=spectrum env.num_envs=64 env.episode_steps=3 algo.learning_starts=300 "
    "algo.batch_size=16 algo.gradient_steps=1 eval.episodes=2 steps=1024"
)
TINY_FLASH_SAC = (
    "algo=flash_sac env.num_envs=8 algo.train_freq=16 algo.gradient_steps=2 algo.batch_size=16 "
    "algo.learning_starts=200 algo.actor_width=8 algo.critic_width=8 eval.episodes=2 steps=1024"
)


def train(overrides, **keywords):
    return rl_runner.train(f"threads=1 device=cpu {overrides}", **keywords)


def toy(name, **arguments):
    """The overrides that choose one of the tasks in tasks.py."""
    kwargs = " ".join(f"+env.kwargs.{key}={value}" for key, value in arguments.items())
    return f"env=gym env.id=tests.tasks:{name}-v0 {kwargs}"


def start_training(overrides):
    """Start rl-train as the leader of its own process group."""
    program = "from rl_runner.cli.train import main; main()"
    return subprocess.Popen(
        [sys.executable, "-c", program, *shlex.split(overrides)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(REPOSITORY), *sys.path])},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def summary_of(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def config_of(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


def rows_of(folder):
    """metrics.csv without its timings and empty cells."""
    with Path(folder, "metrics.csv").open() as file:
        return [
            {name: float(cell) for name, cell in row.items() if cell and "time/" not in name}
            for row in csv.DictReader(file)
        ]


def tensors_of(folder, which="last"):
    return load_file(Path(folder, "checkpoints", f"{which}.safetensors"))


def assert_same_tensors(these, those):
    assert these.keys() == those.keys()
    assert [name for name in these if not torch.equal(these[name], those[name])] == []


def policy_of(folder, which="last"):
    return {k: v for k, v in tensors_of(folder, which).items() if k.startswith("policy/")}
