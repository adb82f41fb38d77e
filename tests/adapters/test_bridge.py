"""The bridge gives the same numbers in this process and in workers."""

import subprocess
import sys
import threading
from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3.common.vec_env import SubprocVecEnv

from rl_runner import UserError
from rl_runner.adapters.env_group import Recipe
from rl_runner.adapters.gym_batch import GymBatch
from rl_runner.adapters.gym_task import GymConfig
from rl_runner.adapters.seeding import env_seeds

BOTH_WAYS = ["sync", pytest.param("subproc", marks=pytest.mark.slow)]


def batch_of(make, vectorize="sync", num_envs=3, **recipe):
    config = GymConfig(id="unused", num_envs=num_envs, vectorize=vectorize, workers=2)
    return closing(GymBatch(Recipe(make, **recipe), num_envs, config))


@pytest.mark.parametrize("vectorize", BOTH_WAYS)
def test_methods_and_attributes_are_reached_through_wrappers(vectorize):
    class Local(gymnasium.Wrapper):
        def scaled(self, by, name=None):
            return by(self.unwrapped.gravity), name

        def locked(self):
            return threading.Lock()

    with batch_of(
        lambda: gymnasium.Wrapper(Local(gymnasium.make("CartPole-v1"))), vectorize
    ) as env:
        env.set("gravity", 4.0)
        assert env.call("gravity") == [4.0] * 3
        assert env.call("scaled", lambda g: 2 * g, name="a") == [(8.0, "a")] * 3
        with pytest.raises(UserError, match="Did you mean gravity"):
            env.set("gravty", 1.0)
        with pytest.raises(UserError, match="takes no arguments"):
            env.call("gravity", 1.0)
        if vectorize == "subproc":
            with pytest.raises(UserError, match="cannot pass between"):
                env.call("locked")
        assert env.call("gravity") == [4.0] * 3


NOTEBOOK = """
from gymnasium.envs.classic_control import CartPoleEnv
from tests.adapters.test_bridge import batch_of
GREETING = "hello"
class Mine(CartPoleEnv):
    def greet(self):
        return GREETING
with batch_of(Mine, "subproc") as env:
    print(env.call("greet"))
"""


@pytest.mark.slow
def test_a_class_that_no_worker_can_import_reaches_workers():
    done = subprocess.run([sys.executable, "-c", NOTEBOOK], capture_output=True, text=True)
    assert done.stdout == "['hello', 'hello', 'hello']\n", done.stderr


class Counted(gymnasium.Wrapper):
    """Gives every observation in one array, and notes its steps and the actions that it kept."""

    def __init__(self):
        super().__init__(gymnasium.make("Pendulum-v1", max_episode_steps=3))
        self.actions, self.buffer = [], np.zeros(3)

    def reset(self, **arguments):
        self.buffer[:], info = super().reset(**arguments)
        return self.buffer, info | {"privileged": self.buffer[:2]}

    def step(self, action):
        self.actions.append(action)
        self.buffer[:], *rest, info = super().step(action)
        return self.buffer, *rest, info | {"privileged": self.buffer[:2]}


@pytest.mark.parametrize("vectorize", BOTH_WAYS)
def test_steps_are_those_of_bare_envs_and_later_ones_do_not_change_them(vectorize):
    actions = torch.linspace(-1, 1, 7 * 3).view(7, 3, 1)
    with batch_of(Counted, vectorize) as env:
        env.reset(5)
        steps = [env.step(action) for action in actions]
        kept = [own[-7:] for own in env.call("actions")]
    assert np.array_equal(kept, actions.transpose(0, 1))
    for i, seed in enumerate(env_seeds(5, 3)):
        bare = Counted()
        bare.reset(seed=seed % 2**31)
        for step, action in zip(steps, actions.numpy(), strict=True):
            obs, reward, _, truncated, _ = bare.step(action[i])
            assert step.final_observation.features[i].tolist() == obs.tolist()
            assert (step.reward[i], step.truncated[i]) == (np.float32(reward), truncated)
            obs = bare.reset()[0] if truncated else obs
            assert step.observation.features[i].tolist() == obs.tolist()
            assert step.observation.privileged[i].tolist() == obs[:2].tolist()


@pytest.mark.parametrize("vectorize", BOTH_WAYS)
def test_a_paused_env_idles_until_the_next_reset(vectorize):
    with batch_of(Counted, vectorize, training=False) as env:
        env.reset(0)
        env.pause(np.array([True, False, True]))
        for _ in range(2):
            assert (env.step(torch.zeros(3, 1)).reward != 0).tolist() == [False, True, False]
        env.reset(0)
        env.step(torch.zeros(3, 1))
        assert list(map(len, env.call("actions"))) == [1, 3, 1]


@pytest.mark.parametrize(
    ("buffer", "words"),
    [(np.zeros(1), "has the shape"), (np.array(["1", "2", "3"]), "not an array of numbers")],
)
def test_a_flat_observation_is_checked_at_every_step(buffer, words):
    with batch_of(Counted) as env:
        env.reset(0)
        env.set("step", lambda action: (buffer, 0.0, False, False, {"privileged": [0, 0]}))
        with pytest.raises(UserError, match=words):
            env.step(torch.zeros(3, 1))


def test_a_privileged_view_may_not_change_its_size():
    with batch_of(Counted) as env:
        env.reset(0)
        env.set("step", lambda action: (np.zeros(3), 0.0, False, False, {"privileged": [0]}))
        with pytest.raises(UserError, match="had 2 entries at first, and now has 1"):
            env.step(torch.zeros(3, 1))


@pytest.mark.slow
def test_workers_are_sb3s_and_only_the_first_step_is_pickled(monkeypatch):
    with batch_of(Counted, "subproc") as env:
        assert type(env.hosts.pool) is SubprocVecEnv
        env.reset(0)
        env.step(torch.zeros(3, 1))
        monkeypatch.setattr(env.hosts, "call", None)
        assert env.step(torch.zeros(3, 1)).reward.all()


@pytest.mark.slow
def test_a_script_without_a_main_guard_is_told_so(tmp_path):
    (script := tmp_path / "unguarded.py").write_text(NOTEBOOK)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=100)
    assert 'must do so under `if __name__ == "__main__":`' in done.stderr
