"""Spectrum sharing between a semantic agent and a bit agent. docs/spectrum.md states the task."""

from typing import Any


def parallel_env(**settings: Any) -> Any:
    """Make one cell as a PettingZoo environment, from `render_mode` and the task's keys."""
    from rl_runner.envs.spectrum.parallel import SpectrumEnv  # Training needs no PettingZoo.

    return SpectrumEnv(**settings)
