import logging
import os
import sys
from importlib import import_module
from typing import NamedTuple

import pytest
import torch

from rl_runner.backends import machine
from tests.helpers import TINY_DRONE, train

# These name Unix's signals as they are imported.
collect_ignore = ["run/test_ranks.py", "run/test_signals.py"] if os.name == "nt" else []


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))
        if item.get_closest_marker("posix") and os.name == "nt":
            item.add_marker(pytest.mark.skip(reason="needs Unix"))


@pytest.fixture(autouse=True)
def _own_folder_and_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(machine, "usable_cores", lambda: 1)  # Other tests are using the rest.
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def drone_run(tmp_path_factory):
    """A finished run of the main job, which no test may change."""
    folder = tmp_path_factory.mktemp("shared") / "run"
    train(f"{TINY_DRONE} out={folder}")
    return folder


class Ending(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def command(monkeypatch, capfd):
    """Run one of our commands in this process, which saves importing torch each time."""
    # A sweep closes every log handler. absl's would then close the stderr that pytest captures.
    monkeypatch.setattr(logging, "shutdown", lambda handlers: None)

    def run(program, *arguments):
        monkeypatch.setattr(sys, "argv", [program, *map(str, arguments)])
        capfd.readouterr()
        code = 0
        try:
            module = program.removeprefix("rl-").replace("eval", "evaluate")
            import_module(f"rl_runner.cli.{module}").main()
        except SystemExit as ending:
            code = ending.code
        return Ending(code, *capfd.readouterr())

    return run
