"""MiniGrid and MinAtar, by their ids alone."""

import gymnasium
import pytest
from gymnasium.spaces import MultiDiscrete

import rl_runner
from rl_runner.adapters.gym_task import GymConfig
from tests.helpers import SMALL_PPO, train


def test_a_mission_is_kept_only_if_it_varies():
    pytest.importorskip("minigrid")
    fixed = GymConfig(id="MiniGrid-DoorKey-5x5-v0").make_one()
    assert set(fixed.reset(seed=0)[0]) == {"direction", "image"}
    for task_id in ("MiniGrid-Fetch-5x5-N2-v0", "BabyAI-GoToLocal-v0"):
        env = GymConfig(id=task_id).make_one()
        assert isinstance(env.observation_space["mission"], MultiDiscrete)
        assert len({tuple(env.reset(seed=seed)[0]["mission"]) for seed in range(5)}) > 1


@pytest.mark.slow
@pytest.mark.parametrize("family", ["minigrid", "minatar"])
def test_a_policy_trains_and_then_reads_the_bare_task(family):
    pytest.importorskip(family)
    train(f"algo=ppo env={family} {SMALL_PPO} eval.episodes=1 eval.every=0 out=run")
    env = gymnasium.make({"minigrid": "MiniGrid-DoorKey-5x5-v0"}.get(family, "MinAtar/Breakout-v1"))
    action, _ = rl_runner.load_policy("run").predict(env.reset(seed=0)[0])
    assert env.action_space.contains(action)
    assert rl_runner.evaluate("run", episodes=1)["episodes"] == 1
