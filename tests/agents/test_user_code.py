"""Ordinary research code trains the same weights by default as with algo.fused=false."""

import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from rl_runner import UserError
from rl_runner.agents.ppo.agent import Ppo
from rl_runner.agents.ppo.config import PpoConfig
from rl_runner.backends.runtime import Runtime
from rl_runner.interfaces import Core, CoreConfig
from rl_runner.networks.mlp import FeedForward, MlpConfig
from tests.agents.building import build
from tests.backends.test_stand_in_gpu import RUNS
from tests.helpers import train
from tests.user_parts import Signs

WEIGHT = {"global": 0.0}


@dataclass
class Given(CoreConfig):
    make: object = None

    def build(self, input_size):
        return self.make(input_size)

    @property
    def recurrent(self):
        return False


def layers(*middle):
    return Given(make=lambda size: FeedForward([nn.Linear(size, 8), *(m() for m in middle)], 8))


def trained(fused, kind=Ppo, network=None, between=lambda agent, number: None, envs=8):
    """Return the agent after four iterations. `between` runs before each, as a callback would."""
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(0)
    env, network = Signs(envs, prize=1.0), network or MlpConfig(hidden_sizes=[8])
    config = PpoConfig(n_steps=8, n_minibatches=2, n_epochs=2, critic="same", fused=fused)
    config.fit_sizes(network, envs)
    agent = kind(config, config.build_policy(env.spec, network), env, Runtime(env.device, seed=0))
    for number in range(4):
        between(agent, number)
        agent.iterate(progress=number / 4)
    return agent


def assert_same_weights(is_traced, **case):
    fast, plain = trained(True, **case), trained(False, **case)
    assert ("act" in fast.runtime.report()["fast"]) == is_traced, fast.runtime.report()
    torch.testing.assert_close(
        fast.policy.state_dict(), plain.policy.state_dict(), rtol=1e-3, atol=2e-5
    )
    return fast


def with_term(term, **attributes):
    class Mine(Ppo):
        def actor_loss(self, distribution, batch):
            loss, metrics = super().actor_loss(distribution, batch)
            return loss + term(self, distribution), metrics

    for name, value in attributes.items():
        setattr(Mine, name, value)
    return Mine


def counted(agent, logits):
    agent.calls = getattr(agent, "calls", 0) + 1
    return (agent.calls > 5) * logits.square().mean()


TERMS = {
    "global": lambda _, logits: WEIGHT["global"] * logits.square().mean(),
    "counter": counted,
    "random": lambda _, logits: random.random() * logits.square().mean(),
    "numpy": lambda _, x: (x * torch.from_numpy(np.random.rand(*x.shape)).float()).mean(),
}


@pytest.mark.parametrize("name", TERMS)
def test_a_loss_that_depends_on_python_runs_as_written(name):
    agent = assert_same_weights(
        False, kind=with_term(TERMS[name]), between=lambda _, n: WEIGHT.update({"global": n // 2})
    )
    assert "Mine.actor_loss" in agent.runtime.report()["plain"]["loss"]
    assert "`capturable = True`" in agent.runtime.report()["plain"]["act"]


def coupled(_, logits):
    return (logits.exp().flatten(0, 1).mean(0)[0, 0] - 0.9).square()


def test_one_line_brings_the_speed_back_and_a_subclass_does_not_inherit_it():
    claimed = with_term(coupled, capturable=True)
    assert_same_weights(True, kind=claimed, between=lambda agent, n: setattr(agent, "unread", n))

    class Scheduling(claimed):
        def schedule(self, progress):
            self.config.ent_coef = progress
            return super().schedule(progress)

    class Overriding(claimed):
        def loss(self, batch):
            return super().loss(batch)

    assert_same_weights(True, kind=Scheduling)
    assert_same_weights(False, kind=Overriding)


def test_only_a_class_that_says_so_itself_has_its_minibatches_cut_into_pieces():
    agent = assert_same_weights(True, kind=with_term(coupled, capturable=True), envs=256)
    assert "per_sample" in agent.runtime.report()["plain"]["loss in pieces"]
    mean = with_term(lambda _, x: x.square().mean(), capturable=True, per_sample=True)
    assert (
        "loss in pieces" in assert_same_weights(True, kind=mean, envs=256).runtime.report()["fast"]
    )


class Gated(Core):
    gate, state_size, output_size = 0.0, 0, 8

    def __init__(self, size):
        super().__init__()
        self.a, self.b = nn.Linear(size, 8), nn.Linear(size, 8)

    def forward(self, x, state, first, elapsed):
        return self.a(x).tanh() + Gated.gate * self.b(x).tanh(), state


@pytest.mark.parametrize("claims", [False, True])
def test_a_class_attribute_that_a_callback_sets_is_followed(claims, monkeypatch):
    monkeypatch.setattr(Gated, "capturable", claims, raising=False)
    assert_same_weights(
        claims,
        network=Given(make=Gated),
        between=lambda _, number: monkeypatch.setattr(Gated, "gate", number / 3),
    )


def first_layer(agent):
    return next(layer for layer in agent.policy.actor.modules() if isinstance(layer, nn.Linear))


def add_hook(agent, number):
    if number == 2:
        first_layer(agent).register_forward_hook(lambda _, __, y: y * random.random())


def add_grad_hook(agent, number):
    if number == 2:
        first_layer(agent).weight.register_hook(lambda grad: grad * random.gauss(0, 1))


def shrink(agent, _number):
    for part in agent.policy.parameters():
        part.data = 0.8 * part.data


@pytest.mark.parametrize(
    ("between", "is_traced"), [(add_hook, False), (add_grad_hook, False), (shrink, True)]
)
def test_changes_to_the_layers_take_effect(between, is_traced):
    agent = assert_same_weights(is_traced, between=between)
    before = first_layer(agent).weight.clone()
    agent.iterate(progress=0.0)
    assert not torch.equal(first_layer(agent).weight, before)


@pytest.mark.parametrize("frozen_at", [0, 2])
def test_a_frozen_layer_stays_frozen(frozen_at):
    def freeze(agent, number):
        if number == frozen_at:
            agent.kept = first_layer(agent).requires_grad_(False).weight.clone()

    agent = assert_same_weights(True, between=freeze)
    assert torch.equal(first_layer(agent).weight, agent.kept)


class RowNorm(nn.BatchNorm1d):
    capturable = True

    def forward(self, x):
        return super().forward(x.flatten(0, -2)).view_as(x)


def spectral():
    layer = nn.Linear(8, 8)
    layer.weight.data *= 20
    return nn.utils.parametrizations.spectral_norm(layer)


def test_stock_layers_use_training_mode_in_a_loss_and_eval_mode_in_acting():
    agent = assert_same_weights(True, network=layers(lambda: nn.Dropout(0.5)))
    without = trained(True, network=layers(nn.Identity))
    assert not torch.allclose(first_layer(agent).weight, first_layer(without).weight, atol=1e-4)
    values = [agent.act(*agent.collector.playing).extras["value"] for _ in range(2)]
    assert torch.equal(*values)

    agent = assert_same_weights(True, network=layers(nn.Tanh, lambda: RowNorm(8)))
    norm = next(layer for layer in agent.policy.actor.modules() if isinstance(layer, RowNorm))
    assert norm.num_batches_tracked == 16
    assert (norm.running_var < 0.9).all()

    agent = assert_same_weights(True, network=layers(spectral))
    weight = [m for m in agent.policy.actor.modules() if isinstance(m, nn.Linear)][1].weight
    assert torch.linalg.matrix_norm(weight, ord=2).item() == pytest.approx(1, abs=0.01)


class Forgetful(Core):
    state_size = output_size = 4

    def __init__(self, input_size, looks_at):
        super().__init__()
        self.cell, self.looks_at = nn.GRUCell(input_size, 4), looks_at

    def forward(self, x, state, first, elapsed):
        outputs = []
        for t, row in enumerate(x):
            state = self.cell(row, state * ~first[t, :, None] if t < self.looks_at else state)
            outputs.append(state)
        return torch.stack(outputs), state


@pytest.mark.parametrize("looks_at", [0, 1])
def test_a_core_that_ignores_the_start_of_an_episode_is_named(looks_at):
    Path("conf/network").mkdir(parents=True)
    Path("conf/network/mine.yaml").write_text(f"_target_: {__name__}.Forgetful\nlooks_at: 99")
    job = "algo=ppo env=cartpole network=mine env.num_envs=2 steps=1 eval.episodes=0"
    with pytest.raises(UserError, match="Forgetful keeps its memory"):
        train(f"{job} network.looks_at={looks_at}", config_dir="conf")
    log = Path(train(f"{job} algo.n_epochs=1", config_dir="conf")["out"], "train.log").read_text()
    assert log.count("WARNING The plain PyTorch code runs, because Forgetful.forward") == 1


@pytest.mark.parametrize(
    "algo", ["ppo", "pqn", "opd", "reppo", "sac_discrete", "flash_sac", "maddpg"]
)
def test_none_of_our_own_algorithms_is_taken_for_a_users(algo):
    agent = build(f"algo={algo} {RUNS[algo]}")
    paths = agent.runtime.paths
    assert paths
    assert [path.refusal for path in paths.values() if path.refusal] == []
