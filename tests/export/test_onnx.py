"""Exported policies act as the loaded ones do."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import flatdim
from torch.distributions import Distribution

import rl_runner
from rl_runner.export import onnx_model as export
from rl_runner.export.deployed import Deployed, play_episode
from rl_runner.interfaces import Observation, Step
from rl_runner.run.checkpoints.weights import restore_policy
from rl_runner.run.config import SCHEMAS, RunConfig
from rl_runner.run.output.folder import open_checkpoint
from tests.helpers import (
    SMALL_PPO,
    TINY_EXECUTION,
    TINY_FLASH_SAC,
    TINY_SPECTRUM,
    TINY_TRICTRAC,
    toy,
    train,
)
from tests.networks.test_layouts import LAYOUTS

LOPSIDED = toy("Match", action="lopsided", observation="grid")
NESTED = toy("Match", observation="nested", action="multi_discrete")
STOCK = "network.hidden_sizes=[8] algo.normalize_observation=true steps=1"
OFF_POLICY = f"{STOCK} algo.gradient_steps=1 algo.buffer_size=999"
RUNS = [
    f"algo=ppo network=cfc env.interval_jitter=0.5 {SMALL_PPO}",
    f"algo=ppo network=gru {toy('Masked')} {SMALL_PPO}",
    f"algo=ppo network=lstm {NESTED} {SMALL_PPO}",
    f"algo=ppo network.previous_action=true {NESTED} {SMALL_PPO}",
    *(f"algo=ppo {layout} {SMALL_PPO}" for layout in LAYOUTS[:3]),
    f"algo=pqn {toy('Masked')} {SMALL_PPO}",
    f"algo=reppo network=normed_mlp env=pendulum {SMALL_PPO}",
    f"algo=opd network=opd {TINY_EXECUTION}",
    f"algo=maddpg network=mlp {TINY_SPECTRUM}",
    f"algo=sac_discrete network=afterstate {TINY_TRICTRAC}",
    f"algo=sac_discrete network=mlp {NESTED} algo.buffer_size=999 steps=1",
    f"algo=sac_discrete network=lstm {toy('Masked')} algo.buffer_size=999 steps=1",
    f"{TINY_FLASH_SAC} {LOPSIDED}",
    f"{TINY_FLASH_SAC} network=gru network.previous_action=true",
    f"algo=sac {LOPSIDED} {OFF_POLICY}",
    f"algo=td3 {LOPSIDED} {OFF_POLICY}",
    f"algo=ddpg {toy('Match', action='matrix', observation='picture')} {OFF_POLICY}",
    f"algo=dqn {toy('Match', action='offset')} {OFF_POLICY}",
    f"algo=a2c {toy('Match', action='multi_binary')} {STOCK}",
    f"algo=sb3_ppo {LOPSIDED} {STOCK} algo.n_steps=16",
]
FLIGHT = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession("policy.onnx")
state = numpy.zeros((2, session.get_inputs()[1].shape[1]), "f4")
for observation, elapsed, expected in zip(*numpy.load("flight.npz").values()):
    inputs = {"observation": observation, "state": state, "elapsed": elapsed}
    action, state = session.run(["action", "next_state"], inputs)
    assert abs(action - expected).max() < 1e-4
assert "torch" not in sys.modules
"""


def test_every_algorithm_and_network_is_tried():
    tried = {word for run in RUNS for word in run.split()} | {"network=ltc"}
    assert {f"{group}={kind}" for group in ("algo", "network") for kind in SCHEMAS[group]} <= tried


@pytest.mark.slow
@pytest.mark.parametrize("overrides", RUNS, ids=lambda run: "-".join(run.split()[:2]))
def test_it_exports_and_passes_its_own_check(command, overrides):
    Distribution.set_default_validate_args(True)  # as in a new process, whatever ran before
    train(f"{overrides} eval.episodes=0 out=run")
    ending = command("rl-export", "checkpoint=run/checkpoints/last.safetensors", "trust=true")
    assert (ending.code, ending.err) == (0, "")
    session = onnxruntime.InferenceSession("policy.onnx")
    assert (session.get_inputs()[0].name, session.get_outputs()[0].name) == (
        "observation",
        "action",
    )


@pytest.mark.slow
def test_the_ltc_flies_two_drones_with_no_torch(command, drone_run):
    assert "elapsed float32[N]" in command("rl-export", f"checkpoint={drone_run}").out
    policy, state, flight = rl_runner.load_policy(drone_run), None, []
    envs = gymnasium.make_vec("rl_runner/Drone3D-v0", 2, interval_jitter=0.5)
    observation, info = envs.reset(seed=0)
    for _ in range(100):
        action, state = policy.predict(observation, state, elapsed=info["elapsed"])
        flight.append((observation, np.float32(info["elapsed"]), action))
        observation, *_, info = envs.step(action)
    np.savez("flight.npz", *map(np.array, zip(*flight, strict=True)))
    subprocess.run([sys.executable, "-c", FLIGHT], check=True)
    assert sys.prefix.encode() not in Path("policy.onnx").read_bytes()


@pytest.mark.slow
def test_the_metadata_is_json_and_neither_a_writer_nor_a_change_of_folder_matters(
    command, monkeypatch
):
    writer = "+writer._target_=tests.user_parts.JsonLines +writer.name=log.jsonl"
    train(f"algo=ppo env=cartpole {SMALL_PPO} {writer} eval.episodes=0 out=run")
    monkeypatch.setattr(CartPoleEnv, "close", lambda _: os.chdir(tempfile.mkdtemp(dir=".")))
    assert command("rl-export", "checkpoint=run").code == 0
    metadata = onnxruntime.InferenceSession("policy.onnx").get_modelmeta().custom_metadata_map
    space = json.loads(metadata["observation_space"], parse_constant=pytest.fail)
    assert [bound is None for bound in space["low"]] == [False, True, False, True]


def test_a_task_gets_actions_on_its_own_device(drone_run):
    class OnAnotherDevice:
        """The meta device stands in for a GPU."""

        device, num_envs = torch.device("meta"), 1

        def reset(self, seed):
            return Observation(torch.zeros(1, flatdim(checkpoint.spec.observation_space)))

        def step(self, action):
            devices.append(action.device)
            seen, ended = self.reset(0), torch.ones(1, dtype=torch.bool)
            return Step(seen, torch.zeros(1), ended, ~ended, seen)

    (path, checkpoint), devices = open_checkpoint(drone_run, prefer="best"), []
    policy = restore_policy(RunConfig.from_dict(checkpoint.config), checkpoint, path)
    play_episode(Deployed(policy, checkpoint.spec), OnAnotherDevice())
    assert devices == [OnAnotherDevice.device]


@pytest.mark.slow
def test_a_model_that_disagrees_is_not_written(command, monkeypatch):
    train(f"algo=ppo env=pendulum {SMALL_PPO} eval.episodes=1 eval.every=0 out=run")
    convert = export._convert

    def convert_another(deployed, *others):
        deployed.policy.head.mean.bias.add_(1e-3)
        return convert(deployed, *others)

    monkeypatch.setattr(export, "_convert", convert_another)
    ending = command("rl-export", "checkpoint=run")
    assert (ending.code, list(Path().glob("*onnx*"))) == (1, [])
    assert "the action is off by 0.002" in ending.err


@pytest.mark.slow
def test_what_cannot_be_exported_gets_one_message(command, monkeypatch):
    core = "+network._target_=tests.user_parts.Branching +network.feed_forward=true"
    train(f"algo=ppo {toy('Match')} {core} {SMALL_PPO} out=run")

    def refusal(*arguments):
        ending = command("rl-export", "checkpoint=run", *arguments)
        assert (ending.code, ending.err.count("\n"), list(Path().glob("*onnx*"))) == (2, 1, [])
        return ending.err

    assert "add trust=true" in refusal()
    assert "cannot be exported" in refusal("trust=true")
    assert "must name a .onnx or .c file" in refusal("out=policy.pt")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert 'pip install ".[export]"' in refusal()


@pytest.mark.slow
def test_a_core_that_fixes_the_batch_size_is_told_the_mend(command):
    core = "+network._target_=tests.user_parts.Counting +network.feed_forward=true"
    train(f"algo=ppo {toy('Match')} {core} {SMALL_PPO} out=run")
    ending = command("rl-export", "checkpoint=run", "trust=true")
    assert (ending.code, list(Path().glob("*onnx*"))) == (2, [])
    assert "write x.shape[0]" in ending.err
