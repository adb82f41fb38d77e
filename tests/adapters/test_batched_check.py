"""A user's own batched task is checked, and gets what it declares."""

from dataclasses import replace

import pytest
import torch
from gymnasium.spaces import Box

from rl_runner import RunError, UserError
from rl_runner.adapters.checks import check_task
from rl_runner.run.config import EvalConfig
from rl_runner.run.evaluation import episodes
from rl_runner.run.randomness import Stream
from tests.adapters.outside import Idle
from tests.user_parts import Signs


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda step: step[:5], "must return a Step"),
        (lambda step: step._replace(reward=step.reward[:, None]), r"reward with the shape \[3\]"),
        (lambda step: step._replace(reward=step.reward.numpy()), "reward as a tensor"),
        (lambda step: step._replace(truncated=step.truncated.long()), r"type torch\.bool"),
        (
            lambda step: step._replace(
                observation=step.observation._replace(mask=torch.ones(3, 2, dtype=torch.bool))
            ),
            "reset must give one too",
        ),
    ],
)
def test_a_batched_task_of_the_wrong_form_is_refused(change, words):
    check_task(env := Signs(3, prize=1), "Signs")
    env.step = lambda action: change(Signs.step(env, action))
    with pytest.raises(UserError, match=words):
        check_task(env, "Signs")


def test_a_batched_tasks_undeclared_mask_and_huge_bounds_are_noticed():
    masked, wide = Signs(3, prize=1), Signs(3, prize=1)
    masked.deal = lambda: Signs.deal(masked)._replace(mask=torch.ones(3, 2, dtype=torch.bool))
    wide.spec = replace(wide.spec, action_space=Box(-1e30, 1e30, ()))
    check_task(masked, "Signs")
    check_task(wide, "Signs")
    assert masked.spec.masked
    assert "stand in for infinity" in wide.objections[0]


def test_a_batched_task_may_not_forbid_every_action():
    env = Signs(3, prize=1)
    env.deal = lambda: Signs.deal(env)._replace(mask=torch.zeros(3, 2, dtype=torch.bool))
    with pytest.raises(RunError, match="no legal action"):
        episodes.play(Idle(), env, EvalConfig(), 0, Stream.SCORING)
