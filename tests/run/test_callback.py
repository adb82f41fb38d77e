from pathlib import Path

import numpy as np
import pytest

import rl_runner
from rl_runner import RunError, UserError
from tests.cli.test_handed_env import Wage, train
from tests.helpers import rows_of, summary_of


def test_it_sees_each_row_and_may_add_to_it():
    seen = []

    def watch(run):
        run.metrics["own/half"] = np.float32(run.steps / 2)
        seen.append({"step": run.steps, **run.metrics})

    rows = rows_of(train(env=Wage, callback=watch)["out"])
    assert [(row["step"], row["own/half"]) for row in rows] == [(16, 8), (32, 16)]
    assert rows == [{k: v for k, v in row.items() if "time/" not in k} for row in seen]


def test_it_reaches_the_training_envs_and_no_others():
    def raise_wage(run):
        run.env.call("set_wage", run.env.call("wage")[1] + 1)

    summary = train({"env.kwargs.length": 4, "steps": 48}, env=Wage, callback=raise_wage)
    assert [row["rollout/return_mean"] for row in rows_of(summary["out"])] == [4, 8, 12]
    assert summary["eval"]["score"] == 4


def test_a_stopped_run_is_scored_on_its_latest_policy_and_can_go_on():
    summary = train({"steps": 64}, env=Wage, callback=lambda run: run.steps == 32 and run.stop())
    assert (summary["status"], summary["stopped_by"]) == ("finished", "callback")
    assert summary["steps"] == summary["best_steps"] == 32
    assert ["eval/score" in row for row in rows_of(summary["out"])] == [False, True]
    summary = rl_runner.train({"resume": summary["out"]}, env=Wage)
    assert (summary["steps"], summary["stopped_by"]) == (64, None)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda run: 1 / 0, r"raised ZeroDivisionError \(test_callback.py, line \d+\): division"),
        (lambda run: run.env.call("set_wag", 1), "Did you mean set_wage"),
        (lambda run: run.metrics.update(mood="good"), "A metric is one number"),
    ],
)
def test_a_fault_in_it_loses_no_step(mistake, message):
    settings = {"steps": 64, "checkpoint.every": 1000, "out": "run"}
    with pytest.raises(RunError, match=f"after step 32. .*{message}.*resume"):
        train(settings, env=Wage, callback=lambda run: run.steps == 32 and mistake(run))
    assert summary_of("run")["status"] == "failed"
    steps = []
    rl_runner.train({"resume": "run"}, env=Wage, callback=lambda run: steps.append(run.steps))
    assert steps == [48, 64]
    assert [row["step"] for row in rows_of("run")] == [16, 32, 48, 64]


@pytest.mark.parametrize("callback", [[print], lambda: None, lambda local, wide: None])
def test_what_cannot_be_called_with_a_run_is_refused(callback):
    with pytest.raises(UserError, match="a function of one argument"):
        train(env=Wage, callback=callback)
    assert not Path("outputs").exists()
