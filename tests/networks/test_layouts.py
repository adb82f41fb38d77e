"""Layers around a core, the previous action, a shared core, and the liquid networks' wirings."""

from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from ncps.torch import LTC, CfC

import rl_runner
from rl_runner import UserError
from rl_runner.cli.arguments import plan_training
from rl_runner.networks.cfc import CfcConfig
from rl_runner.networks.liquid import WIRINGS
from rl_runner.networks.ltc import LtcConfig
from rl_runner.networks.previous_action import ActionFeatures
from rl_runner.networks.recurrent import GruConfig
from tests.agents.building import build, collect
from tests.helpers import SMALL_PPO, TINY_FLASH_SAC, TINY_SPECTRUM, TINY_TRICTRAC, toy, train

AROUND = "network.before=[8,6] network.after=[7] network.previous_action=true"
FEW_NEURONS = "network.units=14 network.motor_units=4"
LAYOUTS = [
    f"network=ltc {AROUND} network.wiring=full {FEW_NEURONS} algo.critic=same",
    f"preset=shared network.wiring=ncp network.mixed_memory=true {FEW_NEURONS}",
    f"network=cfc network.wiring=auto_ncp network.mixed_memory=true {FEW_NEURONS}",
    f"network=gru {AROUND} network.shared=true",
    f"network=mlp {AROUND}",
]


def sequence(core):
    return torch.randn(6, 3, 5), torch.zeros(3, core.state_size), torch.zeros(6, 3).bool()


@pytest.mark.parametrize("wiring", WIRINGS)
@pytest.mark.parametrize("mixed", [False, True])
def test_a_wired_cfc_is_that_of_ncps(wiring, mixed):
    config = CfcConfig(units=14, motor_units=4, wiring=wiring, mixed_memory=mixed)
    core, theirs = (
        config.build(5),
        CfC(5, config.build_wiring(), batch_first=False, mixed_memory=mixed),
    )
    theirs.rnn_cell.load_state_dict((core.neurons if mixed else core).cell.state_dict())
    if mixed:
        theirs.lstm.load_state_dict(core.lstm.state_dict())
    x, state, first = sequence(core)
    torch.testing.assert_close(core(x, state, first, torch.ones(6, 3))[0], theirs(x)[0][..., :4])


@pytest.mark.parametrize("wiring", WIRINGS)
@pytest.mark.parametrize("mixed", [False, True])
def test_a_wired_ltc_is_that_of_ncps(wiring, mixed, monkeypatch):
    config = LtcConfig(units=14, motor_units=4, wiring=wiring, mixed_memory=mixed)
    theirs = LTC(5, config.build_wiring(), batch_first=False, mixed_memory=mixed)
    monkeypatch.setattr("rl_runner.networks.ltc.LTCCell", lambda *_, **__: theirs.rnn_cell)
    core = config.build(5)
    if mixed:
        theirs.lstm.load_state_dict(core.lstm.state_dict())
    x, state, first = sequence(core)
    ours, _ = core(x, state, first, torch.ones(6, 3))
    torch.testing.assert_close(ours, theirs(x)[0], rtol=1e-4, atol=1e-4)


def test_the_layers_after_a_core_read_its_output_and_the_input():
    core = GruConfig(units=4, before=[8, 6], after=[7]).build(5)
    x, state, first = sequence(core)
    one, two = core.before[0], core.before[2]
    y, _ = core.core(two(one(x).tanh()), state, first, torch.ones(6, 3))
    expected = core.after[0](torch.cat([y, x], -1)).tanh()
    torch.testing.assert_close(core(x, state, first, torch.ones(6, 3))[0], expected)


def test_an_action_is_shown_scaled_or_one_hot():
    lopsided = Box(np.float32([0, -4]), np.float32([10, 0]))
    assert ActionFeatures(lopsided)(torch.tensor([[10.0, -3]])).tolist() == [[1, -0.5]]
    assert ActionFeatures(Discrete(3, start=5))(torch.tensor([6])).tolist() == [[0, 1, 0]]
    mixed = ActionFeatures(Dict(a=MultiBinary(1), b=lopsided))
    assert mixed(torch.tensor([[1.0, 5, 0]])).tolist() == [[0, 1, 0, 1]]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_learning_sees_the_log_probs_and_values_that_acting_did(layout):
    sizes = "env.num_envs=64 algo.n_steps=32 algo.sequence_length=8 algo.fused=false"
    agent = build(f"algo=ppo {layout} {sizes}")
    with torch.no_grad():
        agent.policy.head.mean.weight.normal_(0, 0.2)  # Now a wrong input would show.
    rollout = collect(agent)
    batch = rollout.batch(next(iter(rollout.minibatches(2048, length=8))))
    samples = batch.extras["sample"]
    distribution, value, *_ = agent.policy(batch.observation, batch.state, batch.first, samples)
    log_prob = agent.policy.head.log_prob(distribution, samples)
    assert batch.first[1:].any()
    torch.testing.assert_close(log_prob, batch.extras["log_prob"], rtol=0, atol=1e-4)
    torch.testing.assert_close(value, batch.extras["value"], rtol=0, atol=1e-4)


@pytest.mark.parametrize("shared", [False, True])
def test_the_critic_trains_the_actors_core_only_if_they_share_it(shared):
    agent = build(f"algo=ppo network=gru network.shared={shared} algo.critic=same {SMALL_PPO}")
    batch = (rollout := collect(agent)).batch(next(iter(rollout.minibatches(64, length=16))))
    agent.policy.zero_grad()
    agent.policy(batch.observation, batch.state, batch.first)[1].sum().backward()
    grads = [weights.grad for weights in agent.policy.actor.core.parameters()]
    assert any(grad is not None and grad.any() for grad in grads) == shared
    assert (agent.policy.joint_state_size == 48) == shared


@pytest.mark.parametrize(("previous", "low", "high"), [(True, 1, 1), (False, 0.35, 0.65)])
def test_an_mlp_can_carry_a_cue_only_in_its_previous_action(previous, low, high):
    keys = "algo.n_steps=16 algo.learning_rate=0.01 eval.every=0 eval.episodes=100 steps=8192"
    summary = train(f"algo=ppo {toy('Cue', length=2)} network.previous_action={previous} {keys}")
    assert low <= summary["eval"]["return_mean"] <= high


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_runs_on_the_fast_path(layout):
    backend = train(f"algo=ppo {layout} {SMALL_PPO} eval.episodes=0")["backend"]
    assert (backend["plain"], backend["fast"].keys() >= {"act", "loss"}) == ({}, True)


def test_the_previous_action_travels_in_the_state_of_predict():
    train(f"algo=ppo env=cartpole network.previous_action=true {SMALL_PPO} out=run")
    action, state = rl_runner.load_policy("run").predict(np.zeros(4, np.float32))
    assert np.ravel(state).tolist() == np.eye(2)[action].tolist()


def test_the_shared_preset_lies_over_the_tuned_one():
    shared, tuned = (
        plan_training([*keys, "algo=ppo", "env=cartpole"], None).config
        for keys in (["preset=shared"], [])
    )
    assert (shared.network.kind, shared.network.shared) == ("ltc", True)
    assert (shared.steps, shared.algo.gamma) == (tuned.steps, tuned.algo.gamma)


@pytest.mark.parametrize(
    "overrides",
    [
        f"algo=reppo env=pendulum {SMALL_PPO}",
        f"algo=pqn env=cartpole {SMALL_PPO}",
        f"algo=maddpg {TINY_SPECTRUM}",
        f"algo=mappo env=spectrum {SMALL_PPO}",
        f"algo=sac_discrete {TINY_TRICTRAC}",
        TINY_FLASH_SAC,
        "algo=a2c env=cartpole steps=1",
    ],
    ids=lambda overrides: overrides.split()[0],
)
@pytest.mark.slow
def test_other_algorithms_take_the_layers_and_refuse_the_rest_by_name(overrides):
    for key in ("shared",) if "sac" in overrides else ("previous_action", "shared"):
        with pytest.raises(UserError, match=f"cannot use network.{key}=true"):
            train(f"{overrides} network.{key}=true")
    assert not Path("outputs").exists()
    summary = train(f"{overrides} network.before=[5] network.after=[7] eval.episodes=0")
    shapes = [w.shape for w in rl_runner.load_policy(summary["out"])._policy.parameters()]
    assert {(5,), (7,)} <= set(shapes)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("network.wiring=ncp network.motor_units=40", "Use at most 39 motor units"),
        ("network.wiring=full network.units=8", "Use at most 8 motor units"),
        ("network.wiring=ncp network.fanout=7", "fanout=7 is more than network.command_units=6"),
    ],
)
def test_a_wiring_that_cannot_be_made_is_refused(keys, words):
    with pytest.raises(UserError, match=words):
        train(f"algo=ppo_ltc {keys}")
