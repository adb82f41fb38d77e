"""Tasks that others wrote give the right numbers."""

import random
from contextlib import closing

import numpy as np
import pytest
import torch

from rl_runner import UserError
from tests.adapters import odd_tasks
from tests.adapters.outside import (
    ATARI,
    HERE,
    PPO,
    RECORDER,
    collect,
    evaluate,
    odd,
    task,
)
from tests.helpers import assert_same_tensors, policy_of, train

# Means


@pytest.mark.parametrize("mode", ["absent", "none"])
@pytest.mark.parametrize("limit", [{}, {"max_episode_steps": 3}], ids=["cut", "time_limit"])
def test_an_episode_that_tells_of_no_success_has_failed(mode, limit):
    config = task("Winning", mode, kwargs=limit, info_metrics=["is_success", "prize", "steps"])
    result = evaluate(config, episodes=40, max_steps=3)
    metrics, share_won = result["metrics"], result["return_mean"]
    assert 0 < metrics["success_rate"] == share_won < 0.5
    assert (metrics["prize"], metrics["prize_episodes"]) == (5, 40 * share_won)
    assert metrics["steps"] == result["length_mean"]
    assert "steps_episodes" not in metrics


def test_training_counts_failures_even_in_an_iteration_with_no_success():
    config = task("Winning", kwargs={"max_episode_steps": 3})
    played, metrics, _ = collect(config)
    assert 0 < metrics["success_rate"] == played["return"].mean() < 1
    with closing(config.build(1, training=True)) as env:
        env.summarize({"success_rate": np.ones(1)})
        assert env.summarize({"success_rate": np.full(2, np.nan)})["success_rate"] == 0


def test_a_key_that_never_comes_is_named(caplog):
    assert evaluate(task("Plain"))["metrics"] == {}
    assert not caplog.text
    assert evaluate(task("Plain", info_metrics=["sucess"]))["metrics"]["sucess"] is None
    assert "holds sucess, but none of 8 episodes" in caplog.text


# Randomness


def global_draws():
    return random.random(), np.random.random(), torch.rand(()).item()


def seed_the_caller():
    random.seed(5)
    np.random.seed(5)
    torch.manual_seed(5)


@pytest.mark.parametrize("generator", ["numpy", "python", "torch", "space"])
def test_an_evaluation_repeats_and_leaves_the_callers_generators_alone(generator):
    config = task("Drawing", generator)
    seed_the_caller()
    undisturbed = global_draws()
    seed_the_caller()
    first = evaluate(config)
    assert global_draws() == undisturbed
    assert first == evaluate(config) != evaluate(config, seed=2) | {"seed": 1}


@pytest.mark.slow
@pytest.mark.parametrize("generator", ["numpy", "python", "torch"])
def test_workers_have_streams_of_their_own_that_repeat(generator):
    config = task("Drawing", generator, vectorize="subproc")
    first, again, other = (collect(config, 8, seed)[0]["return"].tolist() for seed in (0, 0, 1))
    assert first == again
    assert len({*first, *other}) == 16


@pytest.mark.parametrize("generator", ["numpy", "torch"])
def test_training_repeats_however_often_it_evaluates(generator):
    seed_the_caller()
    undisturbed = global_draws()[:2]
    seed_the_caller()
    evaluated = train(f"{PPO} {odd('Drawing', generator)} eval.every=128")
    assert global_draws()[:2] == undisturbed
    alone = train(f"{PPO} {odd('Drawing', generator)} eval.episodes=0")
    assert_same_tensors(policy_of(evaluated["out"]), policy_of(alone["out"]))


def test_a_task_that_ignores_its_seed_is_named():
    assert "Drawing played two different episodes" in collect(task("Drawing", "unseeded"))[2]
    assert collect(task("Drawing", "numpy"))[2] == ""


def test_seeds_fit_a_c_int():
    def past_a_c_int(config):
        with closing(config.build(16, training=True)) as env:
            return env.reset(0).features[:, 0].bool().tolist()

    assert not any(past_a_c_int(task("SmallSeed")))


# Wrappers


def test_a_wrapper_that_learns_statistics_is_refused_or_named():
    with pytest.raises(UserError, match=r"NormalizeObservation.*algo\.normalize_observation"):
        train(f"{PPO} {odd('Plain')} env.wrappers=[gymnasium.wrappers.NormalizeObservation]")
    assert "a wrapper learns statistics" in collect(task("Plain", wrappers=[f"{HERE}.Centring"]))[2]


@pytest.mark.parametrize(
    "wrappers",
    [
        ["gymnasium.wrappers.NormalizeReward"],
        [f"{ATARI}.EpisodicLifeEnv", f"{ATARI}.ClipRewardEnv"],
        ["stable_baselines3.common.monitor.Monitor", f"{HERE}.OneLife", "tests.tasks.Bonus"],
        [RECORDER, "tests.tasks.Bonus"],
        [f"{ATARI}.ClipRewardEnv", RECORDER],
        [{"_target_": "tests.tasks.Bonus", "amount": 3, "training_only": True}],
        [{"_target_": f"{HERE}.OneLife", "training_only": True}],
    ],
    ids=str,
)
def test_the_score_is_the_games_own(wrappers):
    config = task("Arcade", wrappers=wrappers)
    played, _, notes = collect(config)
    assert (set(played["return"]), set(played["length"])) == ({120}, {12})
    assert "two different episodes" not in notes
    result = evaluate(config)
    assert (result["episodes"], result["return_mean"], result["length_mean"]) == (8, 120, 12)
    cut = evaluate(config, max_steps=4)
    assert (cut["episodes"], cut["return_mean"], cut["return_std"]) == (8, 40, 0)


def test_the_learner_still_gets_what_a_training_wrapper_gives():
    config = task("Arcade", wrappers=[{"_target_": "tests.tasks.Bonus", "training_only": True}])
    for training, reward in ((True, 110), (False, 10)):
        with closing(config.build(1, training)) as env:
            env.reset(0)
            assert env.step(torch.zeros(1)).reward.item() == reward


def test_a_time_limit_outside_the_recorder_still_ends_an_episode():
    limit = {"_target_": "gymnasium.wrappers.TimeLimit", "max_episode_steps": 5}
    assert set(collect(task("Arcade", wrappers=[RECORDER, limit]))[0]["return"]) == {50}


def test_a_tasks_own_report_of_an_episode_is_honoured():
    result = evaluate(task("Arcade", "reports"))
    assert (result["return_mean"], result["length_mean"]) == (7000, 48)


def test_a_wrapper_that_restarts_the_game_at_a_lost_life_is_named(monkeypatch):
    monkeypatch.setattr(odd_tasks.OneLife, "terminal_on_life_loss", True, raising=False)
    assert "be for one life" in collect(task("Arcade", wrappers=[f"{HERE}.OneLife"]))[2]


def test_a_wrapper_that_evaluation_needs_cannot_be_for_training_only():
    wrapper = {"_target_": "gymnasium.wrappers.TimeAwareObservation", "training_only": True}
    with pytest.raises(UserError, match="changes the task's spaces"):
        collect(task("Plain", kwargs={"max_episode_steps": 9}, wrappers=[wrapper]))
