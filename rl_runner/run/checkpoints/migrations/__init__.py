"""Rewrites what an older release stored into today's form. No other package knows of them.

A key that a stored config lacks takes today's default, unless a migration gives it another value.
One does so only where the run could not otherwise open, act as it did, or resume.
"""

from pathlib import Path
from typing import Any

from rl_runner.run.checkpoints.migrations import learner, runs, tasks
from rl_runner.run.checkpoints.migrations.format_1 import from_format_1
from rl_runner.yaml_files import read_yaml


def upgrade(contents: dict[str, Any], version: int) -> None:
    """Rewrite a checkpoint's "config" and "state" in place. Its "spec" is a TaskSpec."""
    if version < 2:
        from_format_1(contents["state"], contents["config"])
    if version < 3:  # The state is first, since its form may depend on keys that are now gone.
        runs.upgrade_state(contents)
        learner.upgrade_state(contents["state"], contents["spec"])
        tasks.upgrade_contents(contents["config"], contents["spec"], contents["state"])
        upgrade_config(contents["config"])


def upgrade_config(config: dict[str, Any]) -> None:
    """Rewrite a config in place. A config.yaml has no version, so today's must pass unchanged."""
    runs.upgrade_config(config)
    learner.upgrade_config(config)
    tasks.upgrade_config(config)


def read_config(path: Path) -> dict[str, Any]:
    """Read the config.yaml of any release's run, in today's form."""
    config = read_yaml(path)
    upgrade_config(config)
    return config
