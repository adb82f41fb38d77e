"""Moved to rl_runner.run.ranks."""

from rl_runner.run.ranks.launch import *  # noqa: F403
