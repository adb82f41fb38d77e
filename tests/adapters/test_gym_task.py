"""Training on a user's own Gymnasium task."""

import logging
import sys
from contextlib import closing
from pathlib import Path

import pytest
import torch

import rl_runner
from rl_runner.adapters.gym_task import GymConfig
from rl_runner.adapters.seeding import env_seeds
from rl_runner.cli.arguments import plan_training
from tests.helpers import SMALL_PPO, assert_same_tensors, policy_of, rows_of, toy, train

PPO = f"algo=ppo {SMALL_PPO}"
BONUS = '"env.wrappers=[tests.tasks.Bonus,{_target_:tests.tasks.Bonus,amount:10}]"'


@pytest.mark.slow
def test_workers_change_nothing_and_evaluation_sees_the_wrappers():
    task = f"{PPO} {toy('Match', observation='nested', action='lopsided')} {BONUS}"
    here, there = train(task), train(f"{task} env.vectorize=subproc env.workers=3")
    assert_same_tensors(policy_of(here["out"]), policy_of(there["out"]))
    assert 110 < here["eval"]["return_mean"] == there["eval"]["return_mean"] < 111
    assert 110 < rl_runner.evaluate(there["out"], trust=True)["return_mean"] < 111


@pytest.mark.slow
def test_a_module_in_the_current_folder_is_found_by_workers_too(monkeypatch):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    Path("local_task.py").write_text(
        "import gymnasium, tests.tasks\ngymnasium.register('Local-v0', tests.tasks.Steady, 0, 0, 3)"
    )
    summary = train(f"{PPO} env=gym env.id=local_task:Local-v0 env.vectorize=subproc env.workers=1")
    assert summary["eval"]["return_mean"] == 3


@pytest.mark.slow
def test_listed_info_values_become_metrics():
    summary = train(f"{PPO} {toy('Match')} env.info_metrics=[is_success,side]")
    metrics, row = summary["eval"]["metrics"], rows_of(summary["out"])[0]
    assert metrics["success_rate"] == summary["eval"]["return_mean"]
    assert 0 < metrics["side"] < 1
    assert row["rollout/success_rate"] == row["rollout/return_mean"]
    assert train(f"{PPO} {toy('Steady')}")["eval"]["metrics"] == {}


def test_evaluation_cuts_a_task_with_no_time_limit(caplog):
    with caplog.at_level(logging.WARNING):
        summary = train(f"{PPO} {toy('Endless')} eval.max_steps=30 eval.episodes=2")
    assert summary["eval"]["length_mean"] == 30
    assert "were cut there" in caplog.text


def test_evaluation_can_be_turned_off_for_a_simulator_with_one_instance():
    one = f"{PPO} {toy('OnlyOne')} env.num_envs=1 algo.batch_size=16 steps=32"
    summary = train(f"{one} eval.episodes=0")
    assert (summary["status"], summary["eval"]) == ("finished", None)
    assert rl_runner.evaluate(summary["out"], trust=True)["episodes"] == 100
    with pytest.raises(rl_runner.UserError, match=r"already running.*eval\.episodes=0"):
        train(one)


def test_a_time_limit_is_a_truncation_with_its_own_final_observation():
    config = GymConfig(id="CartPole-v1", kwargs={"max_episode_steps": 3})
    with closing(config.build(2, training=True)) as env:
        env.reset(0)
        step = [env.step(torch.ones(2, dtype=torch.long)) for _ in range(3)][-1]
    assert (step.truncated.tolist(), step.terminated.tolist()) == ([True] * 2, [False] * 2)
    assert (step.final_observation.features[:, 1] > 0.5).all()  # pushed right three times
    assert (step.observation.features.abs() < 0.05).all()


def test_neighbouring_seeds_share_no_copy():
    assert not set(env_seeds(0, 64)) & set(env_seeds(1, 64))


@pytest.mark.parametrize(
    ("task", "hidden", "module"),
    [
        ("cartpole", [], "gymnasium"),
        ("cartpole_novel", [1, 3], "gymnasium"),
        ("pendulum", [], "gymnasium"),
        ("pendulum_novel", [2], "gymnasium"),
        ("acrobot", [], "gymnasium"),
        ("lunarlander", [], "Box2D"),
        ("halfcheetah", [], "mujoco"),
        ("hopper", [], "mujoco"),
    ],
)
def test_a_ready_task_hides_just_its_velocities(task, hidden, module):
    pytest.importorskip(module)
    config = plan_training([f"env={task}"], None).config.env
    with closing(config.build(2, training=True)) as env:
        features = env.reset(0).features[:, :6]  # the lander's last two entries are its feet
    assert (features == 0).all(0).nonzero().flatten().tolist() == hidden
