"""Rewrites what an older release stored into today's form. No other package knows of them."""

from typing import Any

from rl_runner.run.checkpoints.migrations.format_1 import from_format_1


def upgrade(contents: dict[str, Any], version: int) -> None:
    """Rewrite a checkpoint's "config", "spec" and "state" in place. All but tensors is JSON."""
    if version < 2:
        from_format_1(contents["state"], contents["config"])
