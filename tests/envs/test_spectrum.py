"""The spectrum task, against worked values and reference figures."""

import numpy as np
import pytest
import torch
from pettingzoo.test import parallel_api_test, parallel_seed_test

from rl_runner import UserError
from rl_runner.envs.spectrum import parallel_env, radio
from rl_runner.envs.spectrum.batch import SpectrumBatch
from rl_runner.envs.spectrum.settings import SpectrumSettings


def plain_cell(**settings):
    """Both losses are 115 dB, with no fading and the usual traffic."""
    env = SpectrumBatch(SpectrumSettings(**settings), 1)
    env.channel = radio.Channel(
        torch.full((1, 2), 115.0), torch.ones(1, 2, 3, 16), torch.ones(1, 2)
    )
    return env


@pytest.mark.parametrize(
    ("action", "counts", "figures"),
    [
        ([0.5] * 6, [8, 8], (0.7952, 0.2060, 0.7428)),
        ([1, 0.25, 0.25, 0.6, 0.5, 0.75], [10, 6], (0.8130, 0.7807, 0.9996)),
        ([0, 1, 0.5, 1, 0, 0.5], [0, 16], (0, 0, 1)),
    ],
)
def test_worked_values(action, counts, figures):
    env = plain_cell()
    step = env.step(torch.tensor([action]).float())
    assert env.granted.held[0].sum(1).tolist() == counts
    measured = [step.metrics[name].item() for name in ("semantic_qoe", "bit_qoe", "fairness")]
    assert measured == pytest.approx(figures, abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "share"),
    [({}, 0), ({"fixed_lambda": 1.0}, 1), ({"lambda_rule": "dynamic"}, 0.880797)],
)
def test_rewards_mix_by_lambda(settings, share):
    step = plain_cell(**settings).step(torch.full((1, 6), 0.5))
    own, system = np.array([0.7952, 0.2060]), 0.5006
    expected = share * system + (1 - share) * (0.8 * own + 0.2 * system)
    assert step.reward[0].numpy() == pytest.approx(expected, abs=1e-4)
    assert step.observation.features[0, [19, 39]].tolist() == pytest.approx([system] * 2, abs=1e-4)


def test_subcarriers_go_to_the_group_that_they_favour_and_never_to_both():
    env = SpectrumBatch(SpectrumSettings(), 500)
    held = radio.grant(env.channel, torch.rand(500, 2, 2)).held
    ratio = env.channel.gain[:, 0].mean(1) / env.channel.gain[:, 1].mean(1)
    assert not held.all(1).any()
    assert (ratio.where(held[:, 0], torch.inf).amin(1) > ratio.where(held[:, 1], 0).amax(1)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("random", (0.301, 0.332, 0.271, 0.576)),
        ("equal_split", (0.472, 0.558, 0.386, 0.646)),
        ("best_constant", (0.669, 0.609, 0.729, 0.816)),
        ("rule", (0.778, 0.758, 0.797, 0.902)),
        ("optimum", (0.836, 0.794, 0.878, 0.937)),
    ],
)
def test_baselines_match_the_reference_figures(name, figures):
    env = SpectrumBatch(SpectrumSettings(), 5000 if name == "optimum" else 100_000)
    observation = env.reset(1)
    metrics = env.step(env.baselines()[name](observation)).metrics
    means = [values.mean().item() for values in metrics.values()]
    # The reference has sampling error of its own, which is larger for one group than for both.
    assert means[0] == pytest.approx(figures[0], abs=0.01)
    assert means[1:4] == pytest.approx(figures[1:], abs=0.015)


def test_an_episode_is_cut_at_its_limit_whatever_the_actions():
    these, those = (SpectrumBatch(SpectrumSettings(), 2) for _ in range(2))
    for number in range(1, 26):
        step, other = these.step(torch.rand(2, 6)), those.step(torch.rand(2, 6))
        assert step.truncated.tolist() == [number == 25] * 2
        assert not step.terminated.any()
        assert torch.equal(step.observation.features[:, :19], other.observation.features[:, :19])
    assert step.observation.features[0, 19] == 0.5 != step.final_observation.features[0, 19]


def test_it_is_a_pettingzoo_environment():
    parallel_api_test(parallel_env(subcarriers=5, users=2), num_cycles=60)
    parallel_seed_test(parallel_env, num_cycles=30)
    env = parallel_env(render_mode="rgb_array")
    env.reset(seed=0)
    *_, infos = env.step({"semantic": [0.25, 0.5, 0.5], "bit": [0.75, 0.5, 0.5]})
    assert (infos["semantic"]["subcarriers"], infos["bit"]["power"]) == (4, 0.5)
    bars = env.render()[200]
    orange, blue = ((bars == rgb).all(1).sum() for rgb in ((255, 140, 0), (70, 130, 180)))
    assert blue / orange == pytest.approx(3, abs=0.1)
    for wrong in ([0.5, 0.5], [0.5, 0.5, np.nan]):
        with pytest.raises(UserError, match="three finite numbers"):
            env.step({"semantic": wrong, "bit": [0.5] * 3})
