"""Tasks that others wrote are told what is wrong with their masks, numbers or form."""

from contextlib import closing

import numpy as np
import pytest
import torch

import rl_runner
from rl_runner import UserError
from rl_runner.adapters.pettingzoo_task import PettingZooConfig
from tests.adapters.outside import HERE, PPO, collect, odd, task
from tests.helpers import rows_of, train

# Masks


def test_a_mask_in_the_observation_is_used_in_training_evaluation_and_predict():
    summary = train(f"{PPO} {odd('Guarded', 'observation')}")
    assert rows_of(summary["out"])[0]["rollout/return_mean"] == summary["eval"]["score"] == 4
    policy = rl_runner.load_policy(summary["out"], trust=True)
    actions, _ = policy.predict({"action_mask": np.eye(3), "x": [0] * 3}, deterministic=False)
    assert actions.tolist() == [0, 1, 2]
    assert policy.predict({"action_mask": [0, 0, 1], "x": 0})[0] == 2


def test_a_mask_can_be_left_unused():
    summary = train(f"{PPO} {odd('Guarded', 'observation')} env.action_mask=false")
    assert rows_of(summary["out"])[0]["rollout/return_mean"] < 3


@pytest.mark.parametrize(
    ("mode", "words"),
    [
        ("late", "not with reset"),
        ("logits", "Give 1 for"),
        ("misnamed", r"info\['legal_moves'\] looks like an action mask.*env.action_mask=false"),
    ],
)
def test_a_mask_that_cannot_be_used_is_refused(mode, words):
    with pytest.raises(UserError, match=words):
        train(f"{PPO} {odd('Guarded', mode)}")


def test_a_mask_that_first_comes_after_the_trial_ends_the_run():
    with pytest.raises(UserError, match="not with reset"):
        collect(task("Guarded", "later"), steps=4)


def test_an_algorithm_without_masks_never_ignores_one():
    run = train(f"algo=dqn {odd('Guarded')} env.num_envs=2 steps=1 eval.episodes=0")["out"]
    with pytest.raises(UserError, match=r"algo=dqn.*would ignore"):
        rl_runner.evaluate(run, "env.kwargs.mode=info", trust=True)
    with pytest.raises(UserError, match="would ignore action_masks"):
        rl_runner.load_policy(run, trust=True).predict([0.0], action_masks=[1, 0, 0])


# Precision and bounds


@pytest.mark.parametrize(
    ("mode", "words"),
    [
        ("epoch", "The observation varies by"),
        ("reward", "The reward varies by"),
        ("bytes", "It is kept as uint8"),
        ("bounded", "outside the bounds"),
    ],
)
def test_numbers_that_do_not_fit_are_named_once(mode, words, caplog):
    collect(task("Scaled", mode), steps=110)
    assert caplog.text.count(words) == 1


def test_an_offset_that_float32_can_bear_passes_in_silence(caplog):
    assert collect(task("Scaled", "offset"), steps=110)[2] + caplog.text == ""


def test_action_bounds_that_no_policy_can_use():
    def notes(low, high, **settings):
        return collect(task("Scaled", kwargs={"low": low, "high": high}, **settings))[2]

    with pytest.raises(UserError, match="stand in for infinity"):
        train(f"{PPO} {odd('Scaled')} +env.kwargs.low=-3.4e38 +env.kwargs.high=3.4e38")
    assert "over the whole of" in notes(-1e9, 1e9)
    assert "hardly tell" in notes(1e9, 1e9 + 1)
    assert notes(-100, 100) == ""


def test_pictures_of_five_axes_are_said_to_miss_the_cnn():
    assert "which no CNN reads" in collect(task("Scaled", "frames"), steps=4)[2]


def test_init_from_across_action_bounds_warns(caplog):
    bounded = f"{PPO} {odd('Scaled')} steps=1 eval.episodes=0 +env.kwargs.low=-1"
    run = train(f"{bounded} +env.kwargs.high=1")["out"]
    train(f"{bounded} +env.kwargs.high=1 init_from={run}")
    assert "was trained to" not in caplog.text
    train(f"{bounded} +env.kwargs.high=100 init_from={run}")
    assert "was trained to act in Box(-1.0, 1.0" in caplog.text


# The form of reset and step


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (task("OldReset"), r"OldReset\.reset must be declared as"),
        (task("OldForm", "reset"), r"OldForm\.reset must return \(observation, info\)"),
        (task("OldForm", "reset", hidden_entries=[0]), r"OldForm\.reset must return"),
        (task("OldForm", "step"), r"OldForm\.step must return \(observation, reward, terminated"),
        (task("OldForm", "agents"), "use env=pettingzoo"),
        (PettingZooConfig(id=f"{HERE}:Pair", kwargs={"mode": "old_reset"}), r"Pair\.reset must"),
        (PettingZooConfig(id=f"{HERE}:Pair", kwargs={"mode": "old_step"}), r"Pair\.step must"),
    ],
)
def test_the_wrong_form_is_refused_before_training(config, words):
    with pytest.raises(UserError, match=words):
        config.build(1, training=True)


def test_the_old_sign_of_a_time_limit_is_a_truncation():
    with closing(task("OldForm", "limit").build(1, training=True)) as env:
        env.reset(0)
        step = env.step(torch.zeros(1))
    assert (step.terminated.item(), step.truncated.item()) == (False, True)


@pytest.mark.parametrize(
    ("mode", "cut"),
    [
        ("terminated", False),
        ("all", False),
        ("truncated", True),
        ("one_by_one", True),
        ("agents", True),
    ],
)
def test_any_sign_of_a_teams_end_is_enough(mode, cut):
    with closing(PettingZooConfig(id=f"{HERE}:Pair", kwargs={"mode": mode}).build(1, True)) as env:
        env.reset(0)
        steps = [env.step(torch.zeros(1, 2)) for _ in range(6)]
    ends = [(step.terminated.item(), step.truncated.item()) for step in steps]
    assert ends == 2 * [(False, False), (False, False), (not cut, cut)]


def test_the_advice_for_discrete_agents_names_an_algorithm_that_takes_several():
    with pytest.raises(UserError, match="Use algo=mappo"):
        train("algo=pqn env=pettingzoo env.id=tests.teams +env.kwargs.discrete=true")
