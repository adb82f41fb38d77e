"""Write tiny runs in the installed release's checkpoint format, with the actions that they take.

    python tests/data/store_runs.py [NAME ...]

A run that is already stored is left as it is. Run this once before a new format is released.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import rl_runner
from rl_runner.run.checkpoints.format import FORMAT_VERSION, Checkpoint

COMMON = "threads=1 device=cpu eval.episodes=1 eval.every=0 checkpoint.keep=0 env.num_envs=2"
PPO = "algo=ppo algo.n_steps=4 algo.batch_size=8 steps=32"
MLP = "'network.hidden_sizes=[4]'"
BUFFER = "algo.batch_size=4 algo.learning_starts=480 algo.buffer_size=16 steps=512"
RECIPES = {
    "ppo_ltc": f"{PPO} network=ltc network.units=8 network.motor_units=2 algo.critic=same",
    "ppo_gym": f"{PPO} env=pendulum {MLP}",
    "pqn": "algo=pqn env=cartpole network.width=4 algo.n_steps=4 steps=32",
    "reppo": "algo=reppo network.width=4 algo.bins=9 algo.n_steps=4 algo.n_epochs=1 steps=16",
    "opd": "algo=opd env=execution network.channels=1 network.market_units=2 "
    "network.private_units=2 'network.trunk_sizes=[4]' algo.n_steps=4 algo.n_minibatches=1 "
    "steps=32",
    "flash_sac": "algo=flash_sac env=pendulum algo.actor_width=4 algo.critic_width=4 "
    f"algo.train_freq=4 algo.gradient_steps=2 {BUFFER}",
    "sac": f"algo=sac env=pendulum {MLP} algo.gradient_steps=1 {BUFFER}",
    "sac_discrete": "algo=sac_discrete env=trictrac env.opponent=self 'network.hidden_sizes=[2]' "
    f"{BUFFER}",
    "maddpg": f"algo=co_maddpg env=spectrum env.subcarriers=2 {MLP} 'algo.critic_sizes=[4]' "
    f"algo.gradient_steps=1 {BUFFER}",
}


def plain(value):
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    return np.asarray(value).tolist()


def expected_actions(run):
    """Return [observation, mask, action] for three steps of one episode."""
    policy, state, steps = rl_runner.load_policy(run), None, []
    masked = Checkpoint.read(run / "checkpoints/best.safetensors").spec.masked
    policy.observation_space.seed(0)
    for step in range(3):
        observation = plain(policy.observation_space.sample())
        mask = plain(np.arange(policy.action_space.n) % 3 != step) if masked else None
        action, state = policy.predict(observation, state, action_masks=mask)
        steps.append([observation, mask, plain(action)])
    return steps


def store(name, home):
    rl_runner.train(f"{COMMON} {RECIPES[name]} out={name}")
    run = Path(name)
    (run / "expected.json").write_text(json.dumps(expected_actions(run)))
    for file in run.rglob("*.*"):
        if file.is_file() and str(Path.cwd()).encode() in file.read_bytes():
            raise SystemExit(f"{file} holds a path of this machine.")
    shutil.copytree(run, home / name, ignore=shutil.ignore_patterns(".*"))


if __name__ == "__main__":
    home = Path(__file__).resolve().parent / f"format-{FORMAT_VERSION}"
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name in sys.argv[1:] or RECIPES:
            if not (home / name).exists():
                store(name, home)
