"""The checkpoint file: damage, versions, trust, and the disk that checkpoints use."""

import json
import shutil
import stat
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import rl_runner
from rl_runner import UserError
from rl_runner.run.checkpoints.format import FORMAT_VERSION, Checkpoint
from rl_runner.run.checkpoints.tensor_files import DTYPE_CODES
from rl_runner.run.config import changed
from tests.helpers import DATA, SMALL_PPO, TINY_DRONE, assert_same_tensors, summary_of, toy, train

LAST = Path("run/checkpoints/last.safetensors")
OPENERS = {
    "evaluate": lambda trust: rl_runner.evaluate(LAST, trust=trust, episodes=1),
    "load_policy": lambda trust: rl_runner.load_policy(LAST, trust=trust),
    "resume": lambda trust: train(f"resume=run trust={trust}"),
}
PLAYERS = ("evaluate", "resume")
GYM = {"kind": "gym", "name": "gym", "id": "CartPole-v1", "num_envs": 8}


@pytest.fixture
def run(drone_run):
    return shutil.copytree(drone_run, Path("run"))


@pytest.mark.parametrize("damage", ["tensor", "config", "cut"])
def test_damage_is_found_and_an_older_checkpoint_is_named(run, damage):
    content = bytearray(LAST.read_bytes())
    if damage == "cut":
        del content[-100:]
    else:
        content[-100 if damage == "tensor" else content.index(b"gamma")] ^= 1
    LAST.write_bytes(content)
    with pytest.raises(UserError, match=r"last.safetensors is damaged.* (\S+) is intact") as caught:
        train("resume=run")
    older = str(caught.value).split(" is intact")[0].split()[-1]
    assert train(f"resume={older}")["status"] == "finished"


def test_a_newer_format_is_refused_by_name(run):
    with safe_open(LAST, "pt") as file:
        header = file.metadata() | {"format_version": str(FORMAT_VERSION + 1)}
    save_file(load_file(LAST), "newer.safetensors", header)
    with pytest.raises(UserError, match=f"has checkpoint format {FORMAT_VERSION + 1}.*Upgrade"):
        rl_runner.load_policy("newer.safetensors")


@pytest.mark.parametrize(("keep", "steps"), [(0, []), (3, [256, 384, 512])])
def test_keep_bounds_the_number_of_files(keep, steps):
    train(f"{TINY_DRONE} checkpoint.every=1 checkpoint.keep={keep} out=run")
    names = sorted(path.stem for path in LAST.parent.iterdir())
    assert names == ["best", "last", *(f"step-{step:012d}" for step in steps)]


def plant(section):
    Path("planted.py").write_text("open('imported', 'w')")
    stored = Checkpoint.read(LAST)
    replace(stored, config=stored.config | section).write(LAST)


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize(
    ("section", "named", "run_by"),
    [
        ({"network": {"_target_": "planted.Core"}}, "network._target_=planted.Core", OPENERS),
        ({"env": GYM | {"id": "planted:Task-v0"}}, "env.id=planted:Task-v0", PLAYERS),
        ({"env": GYM | {"wrappers": ["planted.Wrap"]}}, "env.wrappers.0=planted.Wrap", PLAYERS),
        ({"writer": {"_target_": "planted.Writer"}}, "writer._target_=planted.Writer", ["resume"]),
        ({"out": "${oc.env:HOME}"}, "out=${oc.env:HOME}", ["resume"]),
    ],
)
def test_trust_is_asked_for_just_the_code_that_would_run(run, opener, section, named, run_by):
    plant(section)
    if opener in run_by:
        with pytest.raises(UserError, match="add trust=true") as caught:
            OPENERS[opener](trust=False)
        assert named in str(caught.value)
    else:
        assert OPENERS[opener](trust=False) is not None
    assert not Path("imported").exists()


def test_a_task_that_the_user_names_needs_no_trust_but_a_stored_wrapper_still_does():
    train(f"algo=ppo {toy('Match')} {SMALL_PPO} eval.episodes=0 out=run")
    own_task = "env.id=tests.tasks:Chatty-v0"
    assert rl_runner.evaluate(LAST, own_task, episodes=1)["episodes"] == 1
    plant({"env": Checkpoint.read(LAST).config["env"] | {"wrappers": ["planted.Wrap"]}})
    with pytest.raises(UserError, match=r"rl_runner: env.wrappers.0=planted.Wrap\. Opening"):
        rl_runner.evaluate(LAST, own_task, episodes=1)


def test_any_tensor_is_written_as_the_safetensors_library_reads_it(run):
    grid = torch.arange(6.0).view(2, 3)
    tensors = {str(dtype): torch.ones(3, dtype=dtype) for dtype in DTYPE_CODES}
    tensors |= {"grid": grid, "tied": grid, "turned": grid.T, "column": grid[:1, 1]}
    tensors |= {"scalar": torch.tensor(7), "empty": torch.zeros(4, 0)}
    replace(Checkpoint.read(LAST), state=tensors).write(Path("odd.safetensors"))
    for read in (load_file("odd.safetensors"), Checkpoint.read(Path("odd.safetensors")).state):
        assert_same_tensors(read, tensors)
        assert all(read[name].dtype == tensor.dtype for name, tensor in tensors.items())
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (LAST, run / "train.log")}
    assert len(modes) == 1


def test_a_checkpoint_cannot_vouch_for_itself(run):
    stored = Checkpoint.read(LAST)
    config = changed(stored.config, {"trust": True, "writer": {"_target_": "planted.Writer"}})
    replace(stored, config=config).write(LAST)
    with pytest.raises(UserError, match="add trust=true"):
        train("resume=run")


@pytest.mark.parametrize("opener", OPENERS)
def test_trust_is_accepted_for_any_checkpoint(run, opener):
    assert OPENERS[opener](trust=True) is not None


def test_every_format_has_a_stored_run():
    stored = {path.name for path in DATA.glob("format-*")}
    assert stored == {f"format-{version}" for version in range(1, FORMAT_VERSION + 1)}


@pytest.mark.parametrize(
    "source", sorted(DATA.glob("format-*/*/")), ids=lambda path: "/".join(path.parts[-2:])
)
def test_a_run_of_a_released_format_acts_as_it_did_and_resumes(source):
    shutil.copytree(source, "run")
    policy, state = rl_runner.load_policy("run"), None
    for observation, mask, expected in json.loads((source / "expected.json").read_text()):
        action, state = policy.predict(observation, state, action_masks=mask)
        if isinstance(expected, dict):
            action, expected = [action[agent] for agent in expected], list(expected.values())
        np.testing.assert_allclose(action, expected, rtol=1e-4, atol=1e-6)
    longer = summary_of("run")["steps"] + 1
    assert train(f"resume=run steps={longer}")["steps"] >= longer
