"""Relabelled goals and rewards, against values worked by hand."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from rl_runner import UserError
from rl_runner.experience.goals import Goals
from rl_runner.experience.hindsight import HindsightReplay
from rl_runner.experience.relabelling import Relabeller
from rl_runner.experience.replay import Usage
from rl_runner.interfaces import TaskSpec
from tests.experience.scripted import fill
from tests.helpers import TINY_FLASH_SAC, summary_of, train

OLD_GOAL = 1000
PLACE = Box(-np.inf, np.inf, (1,))


class Line:
    """A step achieves its observation. The reward is minus the distance that is left."""

    spec = TaskSpec(Dict(achieved_goal=PLACE, desired_goal=PLACE), Discrete(1000))

    def __init__(self, ends_at_goal):
        self.compute_reward = lambda achieved, desired, _: -abs(achieved - desired)[:, 0]
        self.compute_terminated = lambda achieved, goal, _: ends_at_goal and achieved == goal

    def ask_first(self, name, calls):
        return [getattr(self, name)(*args) for args in calls]


class Trusting(Relabeller):
    """The scripted rewards are not the task's, so they are not compared with it."""

    def review(self, *steps):
        pass


def relabelled(*scripts, capacity=100, n_steps=1, share=1, ends_at_goal=False, goal=OLD_GOAL):
    """Count each (step, goal, reward, discount) that is drawn."""
    goals, usage = Goals(Line(ends_at_goal), torch.zeros(1, 2)), Usage(gamma=0.5, n_steps=n_steps)
    replay = HindsightReplay(
        Line.spec,
        capacity,
        len(scripts),
        False,
        usage,
        relabeller=Trusting(goals, True),
        share=share,
    )
    fill(replay, *scripts, show=lambda number: [number, goal])
    batch = replay.batch(replay.sample(6000))
    step, goal = batch.observation.features.T
    assert torch.equal(batch.next_obs.features[:, 1], goal)
    return Counter(map(tuple, torch.stack([step, goal, batch.reward, batch.discount], 1).tolist()))


def test_a_goal_is_one_that_the_same_episode_reached_later():
    counts = relabelled("..|.x.")
    assert counts.keys() == {
        *((0, 1, 0, 0.5), (0, 2, -1, 0.5), (0, 2.5, -1.5, 0.5)),
        *((1, 2, 0, 0.5), (1, 2.5, -0.5, 0.5), (2, 2.5, 0, 0.5)),
        *((3, 4, 0, 0.5), (3, 4.5, -0.5, 0.5), (4, 4.5, 0, 0), (5, 6, 0, 0.5)),
    }
    assert [n for key, n in counts.items() if key[0] == 0] == pytest.approx([333] * 3, abs=70)


def test_goals_cross_the_rings_seam_and_keep_to_their_own_env():
    pairs = {key[:2] for key in relabelled("......", "...|..", capacity=6)}
    first = {(3, 4), (3, 5), (3, 6), (4, 5), (4, 6), (5, 6)}
    assert pairs == first | {(103, 103.5), (104, 105), (104, 106), (105, 106)}


def test_each_of_several_joined_steps_is_rewarded_for_the_new_goal():
    of_first = {key[1:] for key in relabelled("..|", n_steps=2) if key[0] == 0}
    assert of_first == {(1, 0 - 1 / 2, 0.25), (2, -1 + 0, 0.25), (2.5, -1.5 - 0.5 / 2, 0.25)}


def test_a_task_that_ends_at_its_goal_ends_at_a_new_one():
    of_first = {key[1:] for key in relabelled("..|", n_steps=2, ends_at_goal=True) if key[0] == 0}
    assert of_first == {(1, 0, 0), (2, -1, 0), (2.5, -1.75, 0.25)}


@pytest.mark.parametrize(("old_goal", "ends"), [(1.5, False), (OLD_GOAL, True)])
def test_an_ending_stands_unless_the_old_goal_caused_it(old_goal, ends):
    goals = Goals(Line(ends_at_goal=True), torch.zeros(1, 2))
    replay = HindsightReplay(Line.spec, 9, 1, relabeller=Trusting(goals, True), share=1)
    fill(replay, ".x", show=lambda number: [number, old_goal])
    reward, terminated = replay._relabel(torch.tensor([[1]]), torch.tensor([[7.0]]))
    assert (reward.item(), terminated.item()) == (-5.5, ends)


def test_the_other_steps_keep_their_own_goal_and_reward():
    kept = {key: n for key, n in relabelled("..|", share=0.8).items() if key[1] == OLD_GOAL}
    assert kept.keys() == {(t, OLD_GOAL, t + 1, 0.5) for t in range(3)}
    assert sum(kept.values()) == pytest.approx(1200, abs=100)


def goal_task(name):
    return f"env=gym env.id=tests.goal_tasks:{name}-v0"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (goal_task("NoReward"), "has an attribute 'compute_reward'.*algo.hindsight=false"),
        (goal_task("NeedsInfo"), "compute_reward.* empty info"),
        ("env=pendulum", "needs a Dict observation"),
        (f"{goal_task('Reach')} network=gru", "no memory"),
        (f"{goal_task('Reach')} env.history=2", "it needs env.history=1"),
    ],
)
def test_a_task_that_hindsight_cannot_use_is_refused(settings, words):
    with pytest.raises(UserError, match=words):
        train(f"{TINY_FLASH_SAC} {settings} algo.hindsight=true out=run")
    assert not Path("run").exists()


def test_steps_keep_their_real_goals_and_rewards_if_the_rewards_cannot_be_reproduced():
    relabeller = Relabeller(Goals(Line(False), torch.zeros(1, 2)), is_required=False)
    replay = HindsightReplay(Line.spec, 9, 1, relabeller=relabeller, share=1)
    batch = replay.batch(fill(replay, "......", show=lambda number: [number, 50]).sample(99))
    step, goal = batch.observation.features.T
    assert torch.equal(batch.reward, step + 1)
    assert set(goal.tolist()) == {50}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (goal_task("Pays"), "Hindsight is off, because a real step had the reward -0.1"),
        (goal_task("NoReward"), "Hindsight is off, because the task's compute_reward"),
        (f"{goal_task('Reach')} network=gru", "Hindsight is off"),
        pytest.param(
            f"{goal_task('Reach')} env.vectorize=subproc env.workers=2",
            "uses hindsight",
            marks=pytest.mark.slow,
        ),
    ],
)
@pytest.mark.slow
def test_a_run_says_what_it_does_with_goals_and_resumes(settings, words):
    train(f"{TINY_FLASH_SAC} {settings} steps=512 out=run")
    assert words in Path("run/train.log").read_text()
    train("resume=run steps=1024 trust=true")
    assert summary_of("run")["steps"] == 1024


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        f"algo=flash_sac {goal_task('Reach')} algo.critic_width=64 steps=6000",
        f"algo=sac_discrete {goal_task('Bits')} algo.gradient_steps=4 steps=8000",
    ],
    ids=["reach", "bits"],
)
def test_hindsight_learns_what_is_not_learnt_without_it(settings):
    quick = f"{settings} algo.gamma=0.8 algo.learning_starts=500 eval.every=0 eval.episodes=40"
    with_it, without = (
        train(f"{quick} algo.hindsight={choice}")["eval"]["metrics"]["success_rate"]
        for choice in ("true", "false")
    )
    assert with_it > 0.85
    assert without < 0.5


@pytest.mark.parametrize(
    ("task", "metric"),
    [("env=point_maze", "success"), ("env=gym env.id=FetchReach-v4", "success_rate")],
)
@pytest.mark.slow
def test_a_robotics_task_needs_only_its_id(task, metric):
    pytest.importorskip("gymnasium_robotics")
    train(f"{TINY_FLASH_SAC} {task} steps=512 eval.episodes=1 out=run")
    assert metric in summary_of("run")["eval"]["metrics"]
    log = Path("run/train.log").read_text()
    assert "uses hindsight" in log
    assert "Hindsight is off" not in log
    assert "one goal at a time" not in log
