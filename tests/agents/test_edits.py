"""The code that people read is the code that trains: edits change what the default run learns."""

from pathlib import Path

import pytest
import torch

import rl_runner
from rl_runner.agents.ppo import losses
from rl_runner.agents.ppo.agent import Ppo
from rl_runner.backends import guard
from rl_runner.networks.heads import GaussianHead
from rl_runner.networks.ltc import Ltc
from tests.helpers import assert_same_tensors, policy_of, tensors_of, train

# This is the default job, with its own sizes, for two iterations.
SHORT = "steps=1e4 eval.episodes=0"
ALL_FAST = {"actor.core": "LTC kernel", "act": "trace", "loss": "trace"}


def learnt(overrides=""):
    summary = train(f"{SHORT} {overrides}")
    weights = policy_of(summary["out"])
    return torch.cat([v.flatten() for k, v in weights.items() if "actor.core" in k]), summary


@pytest.fixture(scope="module")
def unedited(tmp_path_factory):
    return learnt(f"out={tmp_path_factory.mktemp('unedited')}")


def wrap(monkeypatch, owner, name, change):
    """Change a function as an edit to the package would, which the guard takes for our own."""
    monkeypatch.setattr(guard, "KNOWN_PACKAGES", {*guard.KNOWN_PACKAGES, "tests"})
    monkeypatch.setattr("rl_runner.backends.fused_layer._is_ours", lambda _: True)
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: change(original, *args))


def test_the_default_run_takes_every_fast_path_and_learns_what_plain_pytorch_does(unedited):
    in_pieces = {name.replace("loss", "loss in pieces"): kind for name, kind in ALL_FAST.items()}
    assert unedited[1]["backend"] == {"fast": in_pieces, "plain": {}}
    one_update = "steps=1 algo.n_epochs=1 algo.n_minibatches=1 env.num_envs=32"
    fast, (plain, summary) = learnt(one_update)[0], learnt(f"{one_update} algo.fused=false")
    assert summary["backend"] == {
        "fast": {},
        "plain": dict.fromkeys(ALL_FAST | in_pieces, "algo.fused is false"),
    }
    torch.testing.assert_close(fast, plain, rtol=0, atol=1e-3)


EDITS = {
    "loss": (losses, "clipped_policy_loss", lambda original, *args: -original(*args)),
    "head": (GaussianHead, "forward", lambda original, *args: -original(*args)),
    "forward": (Ltc, "forward", lambda original, core, x, *args: original(core, -x, *args)),
    "solver": (Ltc, "integrate", lambda original, *args: 0.5 * original(*args)),
}


@pytest.mark.slow
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_changes_what_is_learnt(edit, unedited, monkeypatch):
    wrap(monkeypatch, *EDITS[edit])
    weights, summary = learnt("out=run")
    assert (weights - unedited[0]).abs().max() > 0.02
    # Only an edit to the equations that the kernel stands for costs any speed.
    assert summary["backend"]["plain"].keys() == ({"actor.core"} if edit == "solver" else set())
    if edit == "solver":
        assert "differ from the plain code" in summary["backend"]["plain"]["actor.core"]
        assert "The LTC kernel is off" in Path("run/train.log").read_text()


def test_an_edit_to_the_gradient_alone_is_noticed(monkeypatch):
    def cut_off(original, core, inputs, *args):
        return original(core, inputs.detach(), *args)

    wrap(monkeypatch, Ltc, "integrate", cut_off)
    assert "actor.core" in learnt("env.num_envs=8 steps=1")[1]["backend"]["plain"]


def test_a_python_number_that_changes_is_followed_and_the_run_resumes_exactly(monkeypatch):
    def anneal(original, agent, progress):
        agent.bonus = 10 * progress
        return original(agent, progress)

    def add_bonus(original, agent, *args):
        loss, metrics = original(agent, *args)
        return loss - agent.bonus * metrics["entropy"], metrics

    wrap(monkeypatch, Ppo, "schedule", anneal)
    wrap(monkeypatch, Ppo, "actor_loss", add_bonus)
    sizes = "network=mlp env.num_envs=8 steps=1024 checkpoint.every=1 checkpoint.keep=9"
    monkeypatch.setattr(guard, "KNOWN_PACKAGES", guard.KNOWN_PACKAGES - {"tests"})
    assert "Ppo.actor_loss" in learnt(f"{sizes} out=run")[1]["backend"]["plain"]["loss"]
    whole = tensors_of("run")
    assert (
        whole["policy/head.log_std"]
        > tensors_of("run", f"step-{256:012d}")["policy/head.log_std"] + 0.2
    ).all()
    whole = {name: values.clone() for name, values in whole.items()}
    train(f"resume=run/checkpoints/step-{512:012d}.safetensors")
    assert_same_tensors(tensors_of("run"), whole)


def test_a_run_without_fast_paths_is_also_scored_without_them(monkeypatch):
    monkeypatch.setattr("rl_runner.backends.ltc.integrate", lambda *_: pytest.fail("it ran"))
    train("env.num_envs=4 steps=1 eval.episodes=0 algo.fused=false out=run")
    policy = rl_runner.load_policy("run")
    assert policy.predict([0.0] * 12)[0].shape == (4,)
