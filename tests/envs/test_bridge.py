"""The bridge gives the same numbers in this process and in workers."""

import subprocess
import sys
import threading
from contextlib import closing

import gymnasium
import pytest

from rl_runner import UserError
from rl_runner.envs.adapters.gym_batch import GymBatch
from rl_runner.envs.adapters.gym_group import Recipe
from rl_runner.envs.adapters.gym_task import GymConfig

BOTH_WAYS = ["sync", pytest.param("subproc", marks=pytest.mark.slow)]


def batch_of(make, vectorize="sync", num_envs=3, **recipe):
    config = GymConfig(id="unused", num_envs=num_envs, vectorize=vectorize, workers=2)
    return closing(GymBatch(Recipe(make, legacy=False, **recipe), num_envs, config))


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
from tests.envs.test_bridge import batch_of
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
