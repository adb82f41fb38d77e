"""Moved to rl_runner.run.ranks."""

from rl_runner.run.ranks.followers import *  # noqa: F403
