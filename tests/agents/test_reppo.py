"""REPPO's mathematics against worked values, and tasks whose answers are known."""

import copy
from pathlib import Path

import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution, kl_divergence

from rl_runner.adapters.gym_task import GymConfig
from rl_runner.agents.reppo.config import ReppoConfig
from rl_runner.agents.reppo.losses import limited_loss
from rl_runner.agents.reppo.policy import Gaussian
from rl_runner.agents.reppo.value_heads import HistogramValue, hl_gauss
from rl_runner.agents.returns import lambda_returns
from rl_runner.envs.drone.config import DroneConfig
from rl_runner.networks.normed_mlp import NormedMlpConfig
from tests.agents.building import agent_for, collect, update
from tests.helpers import assert_same_tensors, rows_of, toy, train

QUICK = "algo=reppo algo.n_steps=8 algo.n_minibatches=1 algo.learning_rate=5e-3 eval.every=0"


def test_hl_gauss_matches_worked_values():
    encoded = hl_gauss(torch.tensor([0.0, 9]), torch.linspace(-2, 2, 5))
    expected = [[0.0223, 0.2299, 0.4954, 0.2299, 0.0223], [0, 0.0006, 0.0299, 0.3073, 0.6622]]
    torch.testing.assert_close(encoded, torch.tensor(expected), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [
        (None, None, (6.28125, 11.125, 16.5, 24)),
        (1, None, (4, 2, 16.5, 24)),
        (1, 1, (4, 2, 16.5, 24)),
        (None, 1, (6.5, 12, 16.5, 24)),
        (3, None, (5.96875, 9.875, 11.5, 4)),
    ],
)
def test_returns_match_worked_values(terminated, truncated, expected):
    reward = torch.tensor([[1.0], [2], [3], [4]])
    ends = [torch.tensor([[t == at] for t in range(4)]) for at in (terminated, truncated)]
    assert lambda_returns(reward, 10 * reward, *ends, 0.5, 0.5).flatten().tolist() == list(expected)


def test_the_log_probability_is_pytorchs_and_stays_finite_when_saturated():
    mean, std = torch.randn(50, 3).double(), torch.rand(50, 3).double() + 0.1
    action, log_prob = Gaussian(mean, std).squashed_sample()
    reference = TransformedDistribution(Normal(mean, std), TanhTransform())
    torch.testing.assert_close(log_prob, reference.log_prob(action).sum(-1))
    far = torch.tensor([[500.0, -500]], requires_grad=True)
    action, log_prob = Gaussian(far, torch.ones(1, 2)).squashed_sample()
    assert action.tolist() == [[1, -1]]
    assert torch.autograd.grad(log_prob, far)[0].tolist() == [[2, -2]]
    assert log_prob.isfinite()


def test_the_kl_is_the_mean_log_ratio_of_its_draws():
    old, new = (Gaussian(torch.randn(5, 2), torch.rand(5, 2) + 0.5) for _ in range(2))
    torch.manual_seed(1)
    draws = old.mean + old.std * torch.randn(16, 5, 2)
    expected = (Normal(*old).log_prob(draws) - Normal(*new).log_prob(draws)).mean(0).sum(-1)
    torch.manual_seed(1)
    torch.testing.assert_close(old.sampled_kl(new, 16), expected)
    exact = kl_divergence(Normal(*old), Normal(*new)).sum(-1)
    torch.testing.assert_close(old.sampled_kl(new, 50_000), exact, rtol=0.03, atol=0.03)


@pytest.mark.parametrize(("form", "expected"), [("clipped", 2.5), ("full", 4.25), ("value", 2)])
def test_the_three_forms_of_the_limit(form, expected):
    objective, kl = torch.tensor([1.0, 3]), torch.tensor([0.05, 0.4])
    assert limited_loss(objective, kl, 10, form, limit=0.1).item() == pytest.approx(expected)


def test_the_range_starts_at_zero_value_and_widens_without_moving_what_was_learnt():
    head, x = HistogramValue(NormedMlpConfig(), 3, bins=51, ends=None), torch.randn(64, 3)
    returns = -5 + 3 * x[:, 0].tanh()
    head.prepare(returns, returns[0])
    assert head(x).abs().max() < (head.centres[1] - head.centres[0]) / 2
    optimizer = torch.optim.Adam(head.parameters(), 0.02)
    for _ in range(100):
        optimizer.zero_grad()
        head.loss(x, head.encode(returns)).backward()
        optimizer.step()
    learnt, state = head(x), copy.deepcopy(head.state_dict())
    assert (learnt - returns).abs().mean() < 0.1
    head.prepare(returns / 2, returns[0])
    assert_same_tensors(head.state_dict(), state)
    metrics = head.prepare(2 * returns, returns[0])
    assert metrics["vmin"] < 2 * returns.min()
    assert (metrics["vmax"], metrics["clamped_share"]) == (state["centres"][-1], 0)
    assert (head(x) - learnt).abs().mean() < 0.25 * (head.centres[1] - head.centres[0])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_each_step_leaves_the_other_network_unchanged(device):
    config, env = ReppoConfig(target_entropy=5, n_steps=4), DroneConfig().build(8, training=True)
    agent = agent_for(config, env, NormedMlpConfig(), device)
    with torch.no_grad():
        agent.rollout.attach(agent.targets(collect(agent))[0])
    policy, steps = agent.policy, agent.updater.steps
    for step, moves_critic in zip(steps, (True, False), strict=True):
        before, agent.updater.steps = copy.deepcopy(dict(policy.named_parameters())), [step]
        update(agent, torch.arange(32, device=device), learning_rate=0.01)
        for name, weights in policy.named_parameters():
            assert torch.equal(weights, before[name]) != (name.startswith("critic") == moves_critic)
    # The entropy is short of its target, and the KL is inside its limit.
    assert (policy.log_duals - before["log_duals"]).sign().tolist() == [1, -1]


def test_the_entropy_bonus_is_the_next_states_and_a_termination_has_none():
    config = ReppoConfig(
        gamma=0.5, gae_lambda=0, ent_coef=2.0, critic="scalar", reward_scale=3.0, n_steps=2
    )
    env = DroneConfig().build(512, training=True)
    agent = agent_for(config, env, NormedMlpConfig())
    policy = agent.policy
    for layer, bias in (
        (policy.critic.value.layers.last, [10.0]),
        (policy.head, [0.0] * 4 + [-30.0] * 4),
    ):
        layer.weight.data.zero_()
        layer.bias.data = torch.tensor(bias)
    rollout = collect(agent)
    rollout["terminated"][0] = True
    ended, going = agent.targets(rollout)[0]["encoded_return"] - 3 * rollout["reward"]
    entropy = 4 * (Normal(0, 0.1).entropy().item() - 0.01)  # of the floor, less the tanh's share
    assert not ended.any()
    assert going.mean().item() == pytest.approx(0.5 * (10 + 2 * entropy), abs=0.2)


@pytest.mark.parametrize(
    ("worth", "settings"),
    [
        (1e-6, ""),
        (1e4, "algo.kl_form=full"),
        (1, "algo.critic=scalar algo.aux_coef=0 network.norm=none"),
    ],
)
def test_it_learns_at_any_scale_of_reward(worth, settings):
    task = toy("Match", action="lopsided", worth=worth)
    # A constant action earns at most 0.7.
    assert train(f"{QUICK} {task} {settings} steps=2560")["eval"]["return_mean"] > 0.85 * worth


def test_values_run_on_past_the_time_limit():
    task = f"{toy('Steady', continuous='true')} algo.gamma=0.85 algo.ent_coef=1e-6"
    first, *_, last = rows_of(train(f"{QUICK} {task} algo.lr_schedule=constant steps=3072")["out"])
    # Rewards are scaled to a half. If the limit of five steps ended them, this would be near 1.2.
    assert first["train/vmax"] > last["train/return"] == pytest.approx(0.5 / 0.15, abs=0.2)
    assert last["train/clamped_share"] == 0


def test_a_wrong_range_is_logged_and_warned_of():
    folder = train(f"{QUICK} env=pendulum algo.vmin=0 algo.vmax=150 steps=256 eval.episodes=0")[
        "out"
    ]
    assert rows_of(folder)[0]["train/clamped_share"] > 0.9
    assert Path(folder, "train.log").read_text().count("targets lie outside algo.vmin=0") == 1


def test_staggering_spreads_the_time_limits_and_hides_the_short_episodes():
    env = GymConfig(id="tests.tasks:Steady-v0", stagger=True).build(32, training=True)
    env.reset(0)
    steps = [env.step(torch.zeros(32)) for _ in range(10)]
    assert all(0 < step.truncated.sum() < 32 for step in steps)
    assert [sum(s.partial.sum() for s in half) for half in (steps[:5], steps[5:])] == [32, 0]
