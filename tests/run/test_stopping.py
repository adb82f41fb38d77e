import pytest

import rl_runner
from tests.helpers import SMALL_PPO, rows_of, train

CARTPOLE = f"algo=ppo env=cartpole {SMALL_PPO} steps=1280 eval.episodes=2 eval.every=256"


def test_a_run_that_takes_all_its_steps_was_stopped_by_nothing(tmp_path):
    summary = train(f"{CARTPOLE} steps=256 stop.score=501 out={tmp_path}")
    assert (summary["steps"], summary["stopped_by"]) == (256, None)


def test_a_score_ends_the_run_at_the_evaluation_that_reaches_it(tmp_path):
    summary = train(f"{CARTPOLE} stop.score=5 out={tmp_path}")
    assert (summary["status"], summary["stopped_by"]) == ("finished", "stop.score")
    assert summary["steps"] == summary["eval_steps"] == 256


def test_a_run_out_of_time_is_scored_and_goes_on_once_the_limit_is_lifted(tmp_path, caplog):
    summary = train(f"{CARTPOLE} steps=256 stop.seconds=1e-9 out={tmp_path}")
    assert (summary["steps"], summary["stopped_by"]) == (128, "stop.seconds")
    assert summary["eval_steps"] == 128
    assert train(f"resume={tmp_path}")["steps"] == 128
    assert "already met stop.seconds" in caplog.text
    summary = train(f"resume={tmp_path} stop.seconds=null")
    assert (summary["steps"], summary["stopped_by"]) == (256, None)


def test_episodes_are_counted_across_a_resume(tmp_path):
    train(f"{CARTPOLE} stop.episodes=8 out={tmp_path}")
    assert train(f"resume={tmp_path} stop.episodes=24")["stopped_by"] == "stop.episodes"
    counts = [row["rollout/episodes"] for row in rows_of(tmp_path)]
    assert sum(counts[:-1]) < 24 <= sum(counts)


@pytest.mark.parametrize("key", ["eval.episodes", "eval.every"])
def test_a_score_needs_evaluations(key):
    with pytest.raises(rl_runner.UserError, match=r"stop\.score is checked at each evaluation"):
        train(f"{CARTPOLE} stop.score=5 {key}=0")
