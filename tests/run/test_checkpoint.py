"""The checkpoint file: damage, versions, trust, and the disk that checkpoints use."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import rl_runner
from rl_runner import UserError
from rl_runner.run.checkpoints.format import FORMAT_VERSION, Checkpoint
from rl_runner.run.config import changed
from tests.helpers import DATA, TINY_DRONE, summary_of, train

LAST = Path("run/checkpoints/last.safetensors")
OPENERS = {
    "evaluate": lambda trust: rl_runner.evaluate(LAST, trust=trust, episodes=1),
    "load_policy": lambda trust: rl_runner.load_policy(LAST, trust=trust),
    "resume": lambda trust: train(f"resume=run trust={trust}"),
}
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
        content[-100 if damage == "tensor" else content.index(b"0.97") + 3] ^= 1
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


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize(
    ("section", "named"),
    [
        ({"env": GYM | {"id": "planted:Task-v0"}}, "env.id=planted:Task-v0"),
        ({"env": GYM | {"wrappers": ["planted.Wrapper"]}}, "env.wrappers.0=planted.Wrapper"),
        ({"network": {"_target_": "planted.Core"}}, "network._target_=planted.Core"),
        ({"writer": {"_target_": "planted.Writer"}}, "writer._target_=planted.Writer"),
        ({"out": "${oc.env:HOME}"}, "out=${oc.env:HOME}"),
    ],
)
def test_a_checkpoint_that_names_outside_code_is_not_opened(run, opener, section, named):
    Path("planted.py").write_text("open('imported', 'w')")
    stored = Checkpoint.read(LAST)
    LAST.write_bytes(Checkpoint(**vars(stored) | {"config": stored.config | section}).to_bytes())
    with pytest.raises(UserError, match="add trust=true") as caught:
        OPENERS[opener](trust=False)
    assert named in str(caught.value)
    assert not Path("imported").exists()


def test_a_checkpoint_cannot_vouch_for_itself(run):
    stored = Checkpoint.read(LAST)
    config = changed(stored.config, {"trust": True, "writer": {"_target_": "planted.Writer"}})
    LAST.write_bytes(Checkpoint(**vars(stored) | {"config": config}).to_bytes())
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
