"""The action heads, against torch.distributions."""

import pytest
import torch
from gymnasium.spaces import Box, MultiDiscrete
from torch.distributions import Categorical, Normal

from rl_runner.networks.heads import CategoricalHead, GaussianHead


def test_the_gaussian_head_is_a_normal_distribution():
    head = GaussianHead(4, Box(-1, 1, (3,)), log_std_init=0.0)
    head.log_std.data = torch.tensor([-1.0, 0.0, 0.5])
    means = torch.randn(5000, 3)
    sample, normal = head.sample(means), Normal(means, head.log_std.exp())
    torch.testing.assert_close(head.log_prob(means, sample), normal.log_prob(sample).sum(-1))
    torch.testing.assert_close(head.entropy(means), normal.entropy().sum(-1).mean())
    torch.testing.assert_close((sample - means).std(0), normal.stddev[0], rtol=0.04, atol=0)


def test_the_categorical_head_is_one_masked_distribution_for_each_choice():
    head = CategoricalHead(4, MultiDiscrete([2, 4]))
    logits, mask = torch.tensor([0.0, 1.0, 2.0, 9.0, 0.0, 1.0]), torch.arange(6) != 3
    head.logits.bias.data = logits
    parameters = head(torch.zeros(8000, 4), mask.expand(8000, 6))
    sample = head.sample(parameters)

    parts = [Categorical(logits=part) for part in logits.where(mask, -torch.inf).split([2, 4])]
    log_prob = sum(part.log_prob(chosen) for part, chosen in zip(parts, sample.T, strict=True))
    torch.testing.assert_close(head.log_prob(parameters, sample), log_prob)
    torch.testing.assert_close(head.entropy(parameters), sum(part.entropy() for part in parts))
    for part, chosen in zip(parts, sample.T, strict=True):
        assert (chosen.bincount() / 8000).tolist() == pytest.approx(part.probs.tolist(), abs=0.02)
    assert (sample[:, 1] != 1).all()
