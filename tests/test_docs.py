import re
import shlex
import sys
from pathlib import Path

import pytest

from docs import generate_keys
from tests.helpers import REPOSITORY, summary_of

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/*.md"))]


def test_the_page_of_keys_is_current():
    assert generate_keys.PAGE.read_text("utf-8") == generate_keys.page(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_walk_through_pqn_quotes_its_present_code():
    source = (REPOSITORY / "rl_runner/agents/pqn.py").read_text("utf-8")
    page = (REPOSITORY / "docs/own-algorithm.md").read_text("utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert blocks
    for excerpt in "\n".join(blocks).split("\n\n"):
        assert "".join(excerpt.split()) in "".join(source.split())


@pytest.mark.slow
def test_the_tutorial_runs_as_written(command, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())  # the current folder is about to join it
    page = (REPOSITORY / "docs/tutorial.md").read_text("utf-8")
    (_, task), *blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    Path("puck.py").write_text(task)
    for language, block in blocks:
        if language == "python":
            exec(block, {})
        for line in block.splitlines() if language == "sh" else ():
            ending = command(*shlex.split(line))
            assert ending.code == 0, ending.err
    assert summary_of("runs/puck")["eval"]["metrics"]["success_rate"] > 0.9
    assert "algo.learning_rate=0.003" in Path("report.html").read_text("utf-8")
