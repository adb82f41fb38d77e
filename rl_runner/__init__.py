"""A fast reinforcement-learning trainer. docs/python.md describes the public names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

from rl_runner.errors import Interrupted, RunError, UserError
from rl_runner.version import __version__

if TYPE_CHECKING:
    from rl_runner.cli.api import evaluate, train
    from rl_runner.run.checkpoints.trained_policy import load_policy

__all__ = [
    "Interrupted",
    "RunError",
    "UserError",
    "__version__",
    "evaluate",
    "load_policy",
    "train",
]

# These import torch, which takes seconds that `--help` should not wait for.
_HOMES = {
    "train": "rl_runner.cli.api",
    "evaluate": "rl_runner.cli.api",
    "load_policy": "rl_runner.run.checkpoints.trained_policy",
}

gymnasium.register("rl_runner/Drone3D-v0", "rl_runner.envs.drone.gym_env:DroneEnv")
gymnasium.register("rl_runner/DroneTrack-v0", "rl_runner.envs.drone.gym_env:TrackingEnv")
gymnasium.register("rl_runner/Trictrac-v0", "rl_runner.envs.trictrac.gym_env:TrictracEnv")
gymnasium.register("rl_runner/Execution-v0", "rl_runner.envs.execution.gym_env:ExecutionEnv")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
