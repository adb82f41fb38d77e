"""Spectrum sharing between a semantic agent and a bit agent. docs/spectrum.md states the task."""

from typing import Any


def parallel_env(**settings: Any) -> Any:
    """One cell as a PettingZoo environment. It takes `render_mode` and the task's config keys."""
    from rl_runner.envs.spectrum.parallel import SpectrumEnv  # training has no need of PettingZoo

    return SpectrumEnv(**settings)
