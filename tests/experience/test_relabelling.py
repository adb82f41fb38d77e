"""Rewards and endings under a new goal, for the ways in which tasks write their functions."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from rl_runner import UserError
from rl_runner.experience.goals import Goals
from rl_runner.experience.relabelling import Relabeller
from rl_runner.interfaces import TaskSpec


class Task:
    def __init__(self, size=1, **methods):
        goal = Box(-9, 9, (size,))
        self.spec = TaskSpec(Dict(achieved_goal=goal, desired_goal=goal), Discrete(2))
        self.methods = methods

    def ask_first(self, name, calls):
        return [self.methods[name](*args) for args in calls]


def sparse(achieved, desired, _):
    return 1.0 * (np.abs(achieved - desired).sum(-1) < 0.5)


def dense(achieved, desired, _):
    return -np.abs(achieved - desired).sum(-1)


def relabeller(compute_reward=sparse, is_required=False, **methods):
    task = Task(compute_reward=compute_reward, **methods)
    return Relabeller(Goals(task, torch.tensor([[2.0, 0.0]])), is_required)


def show(made, places, rewards, terminated=None):
    """Review real steps that reached `places` on the way to the goal 0."""
    achieved = torch.tensor(places).float()[:, None]
    ended = torch.tensor(terminated or [False] * len(places)).bool()
    made.review(achieved, 0 * achieved, torch.tensor(rewards).float(), ended)


def endings(made, *steps):
    """Each step is (the place reached, the new goal, whether it ended under the old goal 0)."""
    achieved, goal, ended = torch.tensor(steps).float().T[..., None]
    return made.outcome(achieved, 0 * goal, goal, ended[:, 0].bool())[1].tolist()


@pytest.mark.parametrize(
    "methods",
    [
        {},
        {"compute_terminated": sparse},
        {"compute_terminated": lambda achieved, desired, info: info["is_success"]},
        {"compute_terminated": lambda achieved, desired, info: info.get("is_success", False)},
        {"compute_terminated": lambda achieved, desired, info: True},
    ],
    ids=["absent", "from goals", "from info", "from info.get", "from the env's last step"],
)
def test_a_step_ends_at_its_new_goal_and_not_at_its_old_one(methods):
    made = relabeller(**methods)
    show(made, [3, 2, 0.1, 8], [0, 0, 1, 0], [0, 0, 1, 1])
    at_new_goal, on_the_way, at_old_goal, crashed = (3, 3, 0), (3, 5, 0), (0.1, 5, 1), (8, 5, 1)
    assert endings(made, at_new_goal, on_the_way, at_old_goal, crashed) == [
        True,
        False,
        False,
        True,
    ]


def test_a_task_that_goes_on_at_its_goal_does_so_at_a_new_one():
    made = relabeller()
    show(made, [0.1], [1], [1])  # It crashed at the goal, by chance.
    show(made, [3, 0.1, 0.2], [0, 1, 1])
    assert endings(made, (3, 3, 0), (0.1, 5, 1)) == [False, True]


def test_with_a_dense_reward_the_goals_radius_is_learnt():
    made, places = relabeller(dense), [3, 0.6, 0.1, 0.2, 0.3, 0.4, 0.45, 8]
    show(made, places, [-place for place in places], [0, 0, 1, 1, 1, 1, 1, 1])
    assert endings(made, (3, 3.4, 0), (3, 3.6, 0), (0.3, 5, 1), (8, 5, 1)) == [
        True,
        False,
        False,
        True,
    ]


def test_an_ending_far_from_the_goal_moves_with_the_goal():
    made = relabeller(compute_terminated=lambda achieved, goal, _: abs(achieved - goal)[0] > 6)
    show(made, [3, 7], [0, 0], [0, 1])
    assert endings(made, (7, 5, 1), (-3, 5, 0)) == [False, True]


@pytest.mark.parametrize(
    ("places", "rewards", "terminated", "words"),
    [
        (
            [3] * 500 + [0.1] * 5,
            [0] * 500 + [10] * 5,
            None,
            "reward 10, where compute_reward gives 1",
        ),
        ([3] * 500, [0] * 490 + [-5] * 10, None, "reward -5, where compute_reward gives 0"),
        ([3, 0.1, 0.1] * 5, [0, 1, 1] * 5, [0, 0, 1] * 5, "not every time that it is reached"),
    ],
    ids=["scaled", "rare penalty", "must stay at the goal"],
)
def test_what_cannot_be_reproduced_turns_it_off_or_is_refused(places, rewards, terminated, words):
    show(made := relabeller(), places, rewards, terminated)
    assert made.seen.is_off
    with pytest.raises(UserError, match=words):
        show(relabeller(is_required=True), places, rewards, terminated)


def test_noise_at_the_threshold_and_a_glitch_leave_it_on():
    made = relabeller(is_required=True)
    show(made, [0.49, 0.51] * 20 + [3, 3, 3], [0, 1] * 20 + [1e6, np.nan, 0])
    assert not made.seen.is_off


def test_what_was_learnt_is_in_the_state():
    show(made := relabeller(), [3, 0.1], [0, 1], [0, 1])
    (resumed := relabeller()).load_state_dict(made.state_dict())
    assert endings(resumed, (3, 3, 0)) == [True]


@pytest.mark.parametrize(
    ("function", "is_batched"),
    [
        (dense, True),
        (lambda a, d, _: -np.abs(a - d).sum(axis=1), True),
        (lambda a, d, _: -sum(abs(a[i] - d[i]) for i in range(3)), False),
        (lambda a, d, _: -float(np.abs(a - d).sum()), False),
        (lambda a, d, _: -np.abs(a - d).sum() * np.ones(a.shape[:-1]), False),
    ],
    ids=["either", "only batches", "three numbers", "only singles", "mixes the batch"],
)
def test_any_form_of_compute_reward_gives_each_goals_own_reward(function, is_batched):
    goals = Goals(Task(3, compute_reward=function), torch.arange(6.0)[None])
    assert goals.reward(torch.arange(9.0).view(3, 3), torch.zeros(3, 3)).tolist() == [-3, -12, -21]
    assert goals.is_batched == is_batched


@pytest.mark.slow
@pytest.mark.parametrize("name", ["HandManipulatePen-v1", "HandManipulatePenDense-v1"])
def test_the_pen_tasks_are_called_one_goal_at_a_time(name):
    gymnasium.register_envs(pytest.importorskip("gymnasium_robotics"))
    env = gymnasium.make(name)
    seen = env.reset(seed=0)[0]
    features = torch.tensor(np.concatenate([seen["achieved_goal"], seen["desired_goal"]]))[None]
    assert not Goals(Task(7, compute_reward=env.unwrapped.compute_reward), features).is_batched
