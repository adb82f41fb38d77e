"""The examples of "Coming from SB3" and of "Python" run as they are written."""

import re
from pathlib import Path

import pytest

from tests.helpers import REPOSITORY, rows_of, summary_of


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
