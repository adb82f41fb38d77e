import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.buffers import RolloutBuffer

from rl_runner.agents.returns import explained_variance, generalized_advantages


def column(*values):
    return torch.tensor(values)[:, None]


def test_advantages_match_values_worked_by_hand():
    advantages = generalized_advantages(
        reward=column(1.0, 2.0, 3.0, 4.0),
        value=column(1.0, 1.0, 2.0, 2.0),
        next_value=column(1.0, 10.0, 2.0, 99.0),
        terminated=column(False, False, False, True),
        truncated=column(False, True, False, False),
        gamma=0.5,
        gae_lambda=0.5,
    )
    # The errors are 0.5, 6 (bootstrapped from 10), 2 and 2 (not from 99).
    assert advantages.flatten().tolist() == [0.5 + 6 / 4, 6, 2 + 2 / 4, 2]


def test_advantages_match_stable_baselines3():
    reward, value, ended = torch.randn(20, 6), torch.randn(21, 6), torch.rand(20, 6) < 0.2
    space = Box(0, 1, (1,))
    theirs = RolloutBuffer(20, space, space, "cpu", gae_lambda=0.9, gamma=0.97, n_envs=6)
    theirs.rewards[:], theirs.values[:] = reward.numpy(), value[:-1].numpy()
    theirs.episode_starts[1:] = ended[:-1].numpy()
    theirs.compute_returns_and_advantage(value[-1], ended[-1].numpy())

    never = torch.zeros_like(ended)
    ours = generalized_advantages(reward, value[:-1], value[1:], ended, never, 0.97, 0.9)
    np.testing.assert_allclose(ours, theirs.advantages, atol=1e-5)


@pytest.mark.parametrize(("share", "explained"), [(1, 1), (0, 0), (0.5, 0.75), (-1, -3)])
def test_explained_variance(share, explained):
    target = torch.randn(50)
    assert explained_variance(share * target, target).item() == pytest.approx(explained, abs=1e-5)
