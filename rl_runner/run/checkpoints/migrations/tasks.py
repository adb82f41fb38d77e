"""Brings a task's keys and state from formats 1 and 2 to format 3."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Dict

from rl_runner.adapters.groups import PRIVILEGED_NAMES
from rl_runner.envs.drone.state import DRONE
from rl_runner.envs.execution.config import ANY_DATE
from rl_runner.envs.records import to_state
from rl_runner.interfaces import State, TaskSpec
from rl_runner.spaces import DISCRETE_SPACES


def upgrade_config(config: dict[str, Any]) -> None:
    env = config.get("env", {})
    env.pop("legacy", None)
    if env.get("kind") == "pettingzoo":
        env.setdefault("use_state", False)  # It shapes the critic.
    if env.get("kind") == "execution" and "trained_until" not in env:
        # The first reader of minute bars could find other days than today's does.
        env["trained_until"] = ANY_DATE if env.pop("reader", 1) == 1 else None


def upgrade_contents(config: dict[str, Any], spec: TaskSpec, state: State) -> None:
    """A policy keeps reading what it was trained to read."""
    env, space = config["env"], spec.observation_space
    if env.get("kind") in ("gym", "vector", "envpool"):
        if isinstance(spec.action_space, DISCRETE_SPACES):  # More forms of mask are now found.
            env["action_mask"] = spec.masked
        if isinstance(space, Dict) and space.keys() & PRIVILEGED_NAMES:
            env["groups"] = {"actor": list(space)}
    if env.get("kind") in ("drone3d", "drone_track") and "agent" in state:
        collector = state["agent"].get("learner", state["agent"]).get("collector")
        if collector:
            _add_drone_fields(collector["simulator"], len(collector["first"]))


def _add_drone_fields(drones: State, count: int) -> None:
    """Format 1's drones had fewer fields. Zeros in the new ones leave their flight as it was."""
    if (rows := drones.get("snapshots")) is not None:
        drones["snapshots"] = torch.nn.functional.pad(rows, (0, DRONE.itemsize - rows.shape[1]))
    else:
        drones |= to_state(np.zeros(count, DRONE)) | drones
