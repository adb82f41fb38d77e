"""An outside task that can be saved resumes exactly, with no pickle."""

import shutil
from collections import deque
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from rl_runner import UserError
from rl_runner.adapters import saving
from rl_runner.adapters.gym_task import GymConfig
from tests.adapters.simulators import Countdown
from tests.helpers import SMALL_PPO, assert_same_tensors, policy_of, rows_of, tensors_of, train

KEPT = f"algo=ppo {SMALL_PPO} eval.episodes=0 checkpoint.every=256 checkpoint.keep=9"
HALFWAY = f"checkpoints/step-{256:012d}.safetensors"
MUJOCO = ["Ant-v5", "Humanoid-v5", "HalfCheetah-v5", "Reacher-v5", "Hopper-v5", "Pusher-v5"]
CLASSIC = ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]


class Walk(gymnasium.Env):
    observation_space, action_space, pay = Box(-99, 99, (1,)), Discrete(2), 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.normal(size=1).astype(np.float32)
        return self.x, {}

    def step(self, action):
        self.x = self.x + np.float32(action - 0.5 + 0.1 * np.random.normal())
        return self.x, self.pay * float(self.x[0] > 0), bool(abs(self.x[0]) > 3), False, {}


class SavedWalk(Walk):
    def state_dict(self):
        return {"x": self.x}

    def load_state_dict(self, state):
        self.x = state["x"]


class SavedCountdown(Countdown):
    def state_dict(self):
        return {"obs": self.obs, "episodes": self.episodes, "over": self.over}

    def load_state_dict(self, state):
        vars(self).update(state)


@pytest.mark.parametrize(
    "name", [*CLASSIC, "FrozenLake-v1", *(pytest.param(n, marks=pytest.mark.slow) for n in MUJOCO)]
)
def test_gymnasiums_tasks_go_on_exactly(name):
    if name in MUJOCO:
        pytest.importorskip("mujoco")
    stacked = {"_target_": "gymnasium.wrappers.FrameStackObservation", "stack_size": 2}
    wrappers = [] if "Lake" in name else [stacked, "gymnasium.wrappers.NormalizeReward"]
    config = GymConfig(id=name, kwargs={"max_episode_steps": 13}, wrappers=wrappers)
    with closing(config.build(2, True)) as whole, closing(config.build(2, True)) as resumed:
        space = whole.spec.action_space
        actions = torch.tensor(np.array([[space.sample() for _ in range(2)] for _ in range(40)]))
        whole.reset(1), resumed.reset(2)
        for action in actions[:20]:
            whole.step(action)
        resumed.load_state_dict(whole.state_dict())
        for action in actions[20:]:
            exactly = {"rtol": 0, "atol": 0, "equal_nan": True}
            torch.testing.assert_close(resumed.step(action), whole.step(action), **exactly)


@pytest.mark.parametrize(
    "task",
    [
        "env=cartpole",
        f"env=gym env.id={__name__}:SavedWalk env.stagger=true +env.kwargs.max_episode_steps=50",
        f"env=vector env.id={__name__}:SavedCountdown +env.kwargs.mode=next_step algo.n_steps=16",
        pytest.param("env=pendulum env.vectorize=subproc env.workers=2", marks=pytest.mark.slow),
    ],
)
def test_a_run_resumes_exactly(task):
    train(f"{KEPT} {task} out=whole")
    shutil.copytree("whole", "resumed")
    train(f"resume={sorted(Path('resumed/checkpoints').glob('step-*'))[-2]} trust=true")
    assert_same_tensors(policy_of("whole"), policy_of("resumed"))
    assert rows_of("whole") == rows_of("resumed")
    assert "episodes restart" not in Path("resumed/train.log").read_text()


def test_a_task_that_cannot_be_saved_keeps_its_wrappers_statistics_and_a_callbacks_changes():
    def raise_the_pay(run):
        if run.steps == 128:
            run.env.set("pay", 100.0)

    wrappers = "env.wrappers=[gymnasium.wrappers.NormalizeReward]"
    train(f"{KEPT} env=gym env.id={__name__}:Walk {wrappers} out=run", callback=raise_the_pay)
    train(f"resume=run/{HALFWAY} trust=true")
    assert "give it a state_dict" in Path("run/train.log").read_text()
    assert rows_of("run")[-1]["rollout/return_mean"] > 100
    statistics = saving.from_tensor(tensors_of("run")["wrappers/envs"])
    assert statistics[0][0]["attributes"]["return_rms"]["count"] > 64


def test_a_change_that_no_checkpoint_can_hold_needs_its_callback_again():
    def give(run):
        run.env.set("metadata", {"hook": print})

    train(f"{KEPT} env=cartpole out=run", callback=give)
    with pytest.raises(UserError, match="a callback that sets it again"):
        train(f"resume=run/{HALFWAY}")
    assert train(f"resume=run/{HALFWAY}", callback=give)["status"] == "finished"


def test_values_come_back_with_their_types_and_other_objects_are_named():
    value = {1: (np.float32(0.1), [np.arange(3), None]), "q": deque([1.5], 4), "t": torch.ones(2)}
    assert repr(saving.from_tensor(saving.to_tensor(value))) == repr(value)
    with pytest.raises(UserError, match="cannot hold a set"):
        saving.to_tensor({"seen": {1}})
