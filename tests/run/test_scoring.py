"""What rl-eval accepts, refuses and shows."""

import json
import shutil
from pathlib import Path

import pytest

import rl_runner
from rl_runner import UserError
from rl_runner.cli import evaluate
from rl_runner.run.evaluation.scoring import ScoringConfig, score_checkpoint
from rl_runner.run.output.files import check_not_input
from tests.helpers import train
from tests.run.odd_task import ODD


def test_any_number_of_envs_can_play_whatever_the_training_batch_was():
    train(f"{ODD} out=run")
    assert rl_runner.evaluate("run", "env.num_envs=1", episodes=3, trust=True)["score"] == 4
    with pytest.raises(UserError, match=r"env\.num_envs must be at least 1"):
        rl_runner.evaluate("run", "env.num_envs=0", trust=True)


def test_too_many_episodes_are_refused_with_the_limit(command, drone_run):
    ending = command("rl-eval", f"checkpoint={drone_run}", "episodes=1e12")
    assert ending.code == 2
    assert "at most 1000000" in ending.err.replace(",", "")


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("run/metrics.csv", "the log of the run"),
        ("other/checkpoints/../metrics.csv", "the log of the run"),
        ("link.csv", "the log of the run"),
        ("prices.csv", "env.kwargs.prices=prices.csv"),
        ("newer.csv", "env.kwargs.prices=newer.csv"),
    ],
)
def test_an_output_never_replaces_a_log_or_an_input(output, words):
    train(f"{ODD} +env.kwargs.prices=prices.csv out=run")
    shutil.copytree("run", "other")
    Path("link.csv").symlink_to("run/metrics.csv")
    for name in ("prices.csv", "newer.csv"):
        Path(name).write_text("1,2\n")
    before, asked = Path(output).read_bytes(), "env.kwargs.prices=newer.csv episodes=1 trust=true"
    with pytest.raises(UserError, match=words):
        rl_runner.evaluate("run", asked, csv=output)
    assert Path(output).read_bytes() == before
    for _ in range(2):  # A table of episodes may lie in the run's folder, and be written again.
        rl_runner.evaluate("run", asked, csv="run/episodes.csv")


def test_no_table_is_put_among_a_tasks_data():
    Path("bars").mkdir()
    config = {"env": {"data": "bars", "split": "test"}}
    with pytest.raises(UserError, match=r"env\.data=bars"):
        check_not_input("csv", Path("bars/2024/episodes.csv"), config)
    Path("test").mkdir()
    check_not_input("csv", Path("test/episodes.csv"), config)
    check_not_input("video", Path("bars/film.gif"), config)


def test_progress_counts_every_players_episodes_and_leaves_the_score_alone(drone_run):
    request, seen = ScoringConfig(checkpoint=str(drone_run), episodes=3), []
    result = score_checkpoint(request, lambda played, total: seen.append((played, total)))
    total = 3 * (1 + len(result.get("baselines", {})))
    assert (seen[0], seen[-1]) == ((0, total), (total, total))
    assert seen == sorted(seen)
    assert result == score_checkpoint(request)


def test_progress_goes_to_standard_error(command, monkeypatch):
    train(f"{ODD} out=run")
    monkeypatch.setattr(evaluate, "SECONDS_BETWEEN_LINES", 0)
    ending = command("rl-eval", "checkpoint=run", "episodes=10", "trust=true", "format=json")
    assert json.loads(ending.out)["episodes"] == 10
    assert "Played 8 of 10 episodes.\n" in ending.err
    assert ending.err.endswith("Played 10 of 10 episodes.\n")
