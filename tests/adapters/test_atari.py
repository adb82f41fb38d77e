from contextlib import closing

import numpy as np
import pytest
import torch

from rl_runner.adapters.atari import AtariConfig
from rl_runner.errors import UserError
from rl_runner.experience.batch import joined
from rl_runner.experience.episode_stats import EpisodeStats, outcome_columns
from tests.helpers import train

pytest.importorskip("ale_py")


def one_game(training):
    """Play Space Invaders, which has three lives and pays 5 or more, by the same random actions."""
    actions, stats, steps = np.random.default_rng(0), EpisodeStats(1), []
    with closing(AtariConfig(id="SpaceInvaders").build(1, training)) as env:
        assert env.reset(0).features.dtype == torch.uint8
        while not stats.finished:
            steps.append(env.step(torch.from_numpy(actions.integers(6, size=1))))
            stats.add(joined([outcome_columns(steps[-1])], torch.stack))
    rewards = [float(step.reward) for step in steps]
    return stats.take(), rewards, sum(bool(step.terminated) for step in steps)


def test_lives_and_clipping_change_training_but_not_the_score():
    scored, rewards, endings = one_game(training=False)
    assert (scored["return"], scored["length"], endings) == (sum(rewards), len(rewards), 1)
    assert max(rewards) >= 5
    trained, clipped, lives = one_game(training=True)
    assert (trained["return"], trained["length"]) == (scored["return"], scored["length"])
    assert (clipped, lives) == (np.sign(rewards).tolist(), 3)


@pytest.mark.slow
def test_sb3s_atari_wrappers_give_whole_games_too():
    pytest.importorskip("cv2")
    from stable_baselines3.common.env_util import make_atari_env

    from rl_runner.adapters.batch import SimulatorBatch
    from rl_runner.adapters.vector_sb3 import Sb3Simulator

    simulator = Sb3Simulator(make_atari_env("SpaceInvadersNoFrameskip-v4"), ())
    env = SimulatorBatch(simulator, simulator.autoreset_mode, AtariConfig(id="Pong"), training=True)
    stats, steps = EpisodeStats(1), []
    env.reset(0)
    while not stats.finished:
        steps.append(env.step(torch.randint(6, (1,))))
        stats.add(joined([outcome_columns(steps[-1])], torch.stack))
    assert sum(bool(step.terminated) for step in steps) == 3
    assert stats.take()["return"] >= 5 * sum(float(step.reward) for step in steps) > 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("", "needs a game"),
        ("env.id=PongNoFrameskip-v4", r"Did you mean Pong\?"),
        ("env.id=Pong +env.kwargs.reward_clipping=true", "env.clip_rewards"),
        ("env.id=Pong +env.kwargs.frames=2", "Cannot make Pong.*frames"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(UserError, match=message):
        train(f"algo=ppo env=atari {overrides}")
