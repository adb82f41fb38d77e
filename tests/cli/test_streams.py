"""Whatever becomes of the terminal, the run goes on."""

import os
import sys

import pytest

from rl_runner.cli import train
from tests.helpers import TINY_DRONE, summary_of


def run_with(stream, monkeypatch, out):
    with stream, monkeypatch.context() as patch:
        patch.setattr(sys, "argv", ["rl-train", *TINY_DRONE.split(), f"out={out}"])
        patch.setattr(sys, "stdout", stream)
        patch.setattr(sys, "stderr", stream)
        train.main()
    assert summary_of(out)["status"] == "finished"


@pytest.mark.parametrize("connect", ["pipe", pytest.param("openpty", marks=pytest.mark.posix)])
def test_a_run_outlives_its_reader(monkeypatch, connect):
    monkeypatch.setenv("FORCE_COLOR", "1")
    reader, writer = getattr(os, connect)()
    os.close(reader)
    run_with(os.fdopen(writer, "w"), monkeypatch, "run")


def test_what_the_terminal_cannot_encode_is_escaped(monkeypatch, tmp_path):
    run_with((tmp_path / "log").open("w", encoding="cp1252"), monkeypatch, "实验")
    assert r"\u5b9e\u9a8c" in (tmp_path / "log").read_text("cp1252")
