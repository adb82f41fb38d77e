import shlex

import pytest

from rl_runner.cli import sweep_job


@pytest.fixture
def sweep(command, monkeypatch):
    """Jobs train in this process, which is quicker, and lets a test reach into them."""
    monkeypatch.setattr(sweep_job, "in_job_process", lambda work, _folder: work())
    return lambda overrides: command("rl-train", "--multirun", *shlex.split(overrides))
