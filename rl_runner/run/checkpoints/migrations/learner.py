"""Brings an agent's keys and state from formats 1 and 2 to format 3."""

from typing import Any

import numpy as np
from torch import Tensor

from rl_runner.experience.packing import Packer
from rl_runner.interfaces import State, TaskSpec
from rl_runner.spaces import Flattener


def upgrade_config(config: dict[str, Any]) -> None:
    """These keys shape the networks and the replay buffer."""
    algo = config.get("algo", {})
    if algo.get("kind") == "sac_discrete":
        algo.setdefault("privileged_critic", False)
        algo.setdefault("hindsight", False)
    if algo.get("kind") == "opd" and "teacher_network" not in algo:
        algo |= {"teacher_network": {"kind": "same"}, "imitation_loss": "likelihood"}
        algo |= {"distillation_fade": None, "imitation_share": 0.0}


def upgrade_state(state: State, spec: TaskSpec) -> None:
    if "agent" not in state:
        return
    state["runtime"] = {}  # The fast paths now decide by other rules.
    clock = state["clock"]
    counters = {"episodes": 0, "training_seconds": clock["timed_seconds"], "startup_seconds": 0.0}
    counters["evaluation_steps"] = 0
    state["clock"] = counters | clock | {"glitches": {"invalid_steps": 0, "spikes": 0}}
    if "teacher" in state["agent"]:
        state["agent"] |= {"teacher_run": None, "has_critic": None}
    for own in (state, *state.get("ranks", {}).values()):
        own["runtime"] = {}
        agent = own["agent"].get("learner", own["agent"])
        if "collector" in agent:  # A user's agent need not be built on a driver.
            _upgrade_driver(agent, spec)


def _upgrade_driver(agent: State, spec: TaskSpec) -> None:
    agent |= {"spike_limits": {}, "minibatches": 0, "pays_absent_agents": False}
    agent["warm_start"] = {"is_frozen": False, "rises_from": None}
    if "replay" in agent:
        flags = {"has_learnt": False, "joins_steps": False, "demonstrations": None}
        agent |= flags | agent
    if "columns" in (replay := agent.get("replay") or {}):
        replay |= {"idle_count": 0, "review": None} | replay
        _as_bytes(replay, spec)


def _as_bytes(replay: State, spec: TaskSpec) -> None:
    """Format 1 held floats for a Box of bools, and for a picture beside a vector."""
    packer = Packer(spec.observation_space)
    if packer.is_needed or Flattener(spec.observation_space).dtype == np.uint8:
        for table in (replay["columns"], replay["finals"]):
            features = table.get("features")
            if isinstance(features, Tensor) and features.is_floating_point():
                table["features"] = packer.pack(features).byte()
