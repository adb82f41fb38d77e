"""A run that does not learn names the cause, on a task or with a setting that has that fault."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from tests.helpers import train

SHORT = (
    "algo=ppo preset=none env.num_envs=16 algo.n_steps=16 algo.n_epochs=2 steps=6400 "
    "eval.episodes=0 algo.lr_schedule=constant"
)


class Guess(gymnasium.Env):
    """Answer a coin in one step. The task can hide the coin, or pay nothing."""

    observation_space = Box(-1, 1, (1,))

    def __init__(self, shows="coin", pays="answer", continuous=False):
        self.shows, self.pays = shows, pays
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.coin, self.noise = self.np_random.integers(2, size=2)
        self.seen = np.float32([{"coin": self.coin, "noise": self.noise, "zero": 0}[self.shows]])
        return self.seen, {}

    def step(self, action):
        rewards = {"answer": (np.sum(action) > 0) == self.coin, "coin": self.coin, "nothing": 0}
        return self.seen, float(rewards[self.pays]), True, False, {}


@pytest.mark.parametrize(
    ("task", "settings", "expected"),
    [
        ({}, "", []),
        ({"pays": "nothing"}, "", ["constant_reward"]),
        ({"shows": "zero"}, "", ["constant_observation"]),
        ({"shows": "noise"}, "", ["unexplained_variance"]),
        ({"pays": "coin", "continuous": True}, "algo.log_std_init=3", ["actions_at_bounds"]),
        (
            {"pays": "coin", "continuous": True},
            "algo.log_std_init=-5 algo.learning_rate=1e-4",
            ["collapsed_entropy"],
        ),
        ({"pays": "coin"}, "algo.ent_coef=0 algo.learning_rate=0.3", ["collapsed_entropy"]),
        (
            {"pays": "coin", "continuous": True},
            "algo.log_std_init=-3 algo.learning_rate=0.02",
            ["large_kl"],
        ),
    ],
)
@pytest.mark.slow
def test_each_cause_is_named_once(task, settings, expected):
    summary = train(f"{SHORT} {settings}", env=lambda: Guess(**task))
    assert set(expected) <= summary["diagnosis"].keys()
    assert bool(expected) == bool(summary["diagnosis"])
    log = Path(summary["out"], "train.log").read_text()
    assert [log.count(summary["diagnosis"][name][-40:]) for name in expected] == [1] * len(expected)


@pytest.mark.parametrize("algo", ["sac_discrete algo.gradient_steps=1 algo.train_freq=8", "a2c"])
def test_other_learners_name_a_reward_that_never_varies(algo):
    settings = f"algo={algo} env.num_envs=16 steps=6400 eval.episodes=0"
    summary = train(settings, env=lambda: Guess(pays="nothing"))
    assert list(summary["diagnosis"]) == ["constant_reward"]


@pytest.mark.slow
def test_a_solved_task_whose_reward_is_always_one_is_left_alone_when_resumed():
    first = train("algo=ppo env=cartpole_native")
    longer = train(f"resume={first['out']} steps={2 * first['steps']}")
    assert (longer["eval"]["score"], first["diagnosis"], longer["diagnosis"]) == (500, {}, {})


@pytest.mark.slow
@pytest.mark.parametrize(
    "pair",
    [
        "algo=ppo_ltc env=drone3d",
        "algo=ppo env=pendulum",
        "algo=pqn env=cartpole",
        "algo=reppo env=pendulum",
        "algo=co_maddpg env=spectrum",
    ],
)
def test_a_whole_run_of_a_preset_has_no_diagnosis_and_no_spike(pair):
    """These are the quickest presets. `make scores` shows the same for the longer ones."""
    summary = train(f"{pair} eval.episodes=0")
    assert (summary["diagnosis"], summary["spikes"]) == ({}, 0)
