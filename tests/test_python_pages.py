"""The examples of "Coming from SB3", "Python" and "Extending PPO" run as they are written."""

import re
import sys
from pathlib import Path

import pytest

from tests.helpers import REPOSITORY, config_of, rows_of, summary_of, train


def blocks_of(page):
    text = (REPOSITORY / "docs" / page).read_text("utf-8")
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def test_no_job_takes_more_lines_here_than_in_sb3():
    lines = [len(block.splitlines()) for block in blocks_of("from-sb3.md")]
    pairs = list(zip(lines[::2], lines[1::2], strict=True))
    assert len(pairs) == 1 + 10  # The imports come first.
    assert all(ours <= theirs for theirs, ours in pairs)


@pytest.mark.slow
def test_our_side_of_coming_from_sb3():
    names = {}
    for block in blocks_of("from-sb3.md")[1::2]:
        exec(block, names)
    assert names["mean"] > 100  # A random policy returns about 22.
    assert names["action"] in (0, 1)
    assert [summary_of(run)["status"] for run in Path("outputs").iterdir()] == ["finished"] * 2
    assert summary_of("best")["stopped_by"] == "stop.score"
    assert summary_of("first")["steps"] >= 14_000
    assert all(abs(row["pole/angle"]) < 0.21 for row in rows_of("angle"))
    gravity = [row["curriculum/gravity"] for row in rows_of("heavier")]
    assert (gravity[0], gravity[-1]) == (5, 9.8)
    episodes = sum(row["rollout/episodes"] for row in rows_of("filmed"))
    assert len(Path("filmed/training_episodes.csv").read_text().splitlines()) == 1 + episodes
    assert list(Path("filmed/videos").glob("*.gif"))


@pytest.mark.slow
def test_the_python_page():
    names = {}
    for block in blocks_of("python.md"):
        exec(block, names)
    assert rows_of(names["summary"]["out"])[-1]["task/length"] == pytest.approx(0.7)


@pytest.mark.slow
def test_the_subclass_of_ppo_learns_its_auxiliary_loss_on_the_fast_path(command, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())  # The current folder is about to join it.
    page = (REPOSITORY / "docs/extending-ppo.md").read_text("utf-8")
    source, settings, commands = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    Path("reward_ppo.py").write_text(source)
    Path("my_conf/algo").mkdir(parents=True)
    Path("my_conf/algo/reward_ppo.yaml").write_text(settings)
    training, scoring = commands.splitlines()
    for line in (f"{training} steps=3e4", scoring, "rl-export checkpoint=runs/aux trust=true"):
        ending = command(*line.split())
        assert ending.code == 0, ending.err
    first, *_, last = (row["train/reward_error"] for row in rows_of("runs/aux"))
    assert last < first / 2
    assert summary_of("runs/aux")["backend"]["plain"] == {}
    stock = train("algo=ppo env=pendulum steps=1 eval.episodes=0")["out"]
    own, usual = (config_of(run)["algo"] for run in ("runs/aux", stock))
    assert (own["gamma"], own["n_steps"]) == (usual["gamma"], usual["n_steps"])
    assert own["gamma"] != 0.99  # So the preset was applied.
