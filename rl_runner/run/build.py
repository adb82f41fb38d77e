"""From a config to a ready task and agent. Whatever cannot work is refused here."""

import logging
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box

from rl_runner.errors import UserError
from rl_runner.interfaces import Accepts, Agent, BatchedEnv, Policy, TaskSpec
from rl_runner.run.config import SCHEMAS, RunConfig
from rl_runner.run.folder import open_checkpoint
from rl_runner.run.machine import memory_bytes, using_threads
from rl_runner.run.opponents import FrozenOpponent, seat_opponent
from rl_runner.run.randomness import Stream, derive_seed
from rl_runner.run.weights import load_weights

log = logging.getLogger(__name__)

MOST_UNCHECKED_COPIES = 1024  # more than this are made only once they are known to fit


def build_learner(
    config: RunConfig, device: torch.device, cleanup: ExitStack, from_step: int | None
) -> tuple[BatchedEnv, Agent, FrozenOpponent | None]:
    """`from_step` is None for a new run. `cleanup` is given whatever must be closed."""
    config.env.prepare()
    copies = config.env.num_envs
    env = config.env.build(copies if copies <= MOST_UNCHECKED_COPIES else 1, training=True)
    cleanup.callback(env.close)
    _check_pairing(config, env.spec)
    torch.manual_seed(derive_seed(config.seed, Stream.AGENT))
    with using_threads(1):  # the rounding of orthogonal weights depends on the threads
        policy = config.algo.build_policy(env.spec, config.network)
    _check_memory(config, env.spec, policy, device)
    if env.num_envs != copies:
        env = config.env.build(copies, training=True)
        cleanup.callback(env.close)
    opponent = seat_opponent(config.env, env, policy, config.trust)
    # A task that cannot be saved restarts on resuming, and should not replay its first episodes.
    seed = derive_seed(config.seed, Stream.TRAINING, from_step or 0)
    agent = config.algo.build_agent(policy.to(device), env, seed)
    if config.init_from and from_step is None:
        _take_weights(policy, config.init_from, config)
    if (lender := config.algo.lender()) and from_step is None:
        _borrow(agent, lender)
    return env, agent, opponent


def _action_spaces(spec: TaskSpec) -> list[Any]:
    joint: Any = spec.action_space
    return list(joint.values()) if spec.agents else [joint]


def _objection(accepts: Accepts, spec: TaskSpec) -> str | None:
    if bool(spec.agents) != accepts.multi_agent:
        return "this task has several agents" if spec.agents else "this task has one agent"
    for space in _action_spaces(spec):
        if not isinstance(space, accepts.actions):
            return f"it cannot act in {space}"
    if spec.masked and not accepts.masks:
        return "it would ignore the task's action mask"
    if accepts.needs_privileged and not spec.privileged_size:
        return "the task has no privileged view for a teacher"
    return None


def _check_pairing(config: RunConfig, spec: TaskSpec) -> None:
    algo = config.algo
    if objection := _objection(algo.accepts, spec):
        fitting = [
            f"algo={kind}"
            for kind, schema in SCHEMAS["algo"].items()
            if not _objection(schema.accepts, spec)  # type: ignore[attr-defined]
        ]
        if fitting:
            mend = f"Use {' or '.join(fitting)}"
        elif spec.agents:
            mend = (
                "Several agents need Box actions, as +env.kwargs.continuous_actions=true may give"
            )
        else:
            mend = "Wrap its actions (env.wrappers)"
        raise UserError(f"algo={algo.kind} does not fit the task: {objection}. {mend}.")
    for space in _action_spaces(spec):
        if isinstance(space, Box) and not np.isfinite([space.low, space.high]).all():
            raise UserError(
                f"The action space {space} has no finite bounds. Give it some, in the task or "
                "with a wrapper (env.wrappers)."
            )


def _check_memory(config: RunConfig, spec: TaskSpec, policy: Policy, device: torch.device) -> None:
    needed, keys = config.algo.memory(spec, policy, config.env.num_envs)
    if needed > (available := memory_bytes(device)):
        raise UserError(
            f"This run's experience needs about {needed / 1e9:,.1f} GB of memory, and the "
            f"{device.type.upper()} has {available / 1e9:,.1f} GB. Lower {keys}."
        )


def _take_weights(policy: Policy, source: str, config: RunConfig) -> None:
    path, checkpoint = open_checkpoint(source, prefer="best")
    load_weights(policy, checkpoint, path)
    if checkpoint.config["network"] != config.to_dict()["network"]:
        log.warning("%s was trained with other settings: %s", path, checkpoint.config["network"])


def _borrow(agent: Agent, source: str) -> None:
    path, checkpoint = open_checkpoint(source, prefer="last")
    try:
        agent.borrow(checkpoint.state.get("agent", {}))
    except ValueError as error:
        raise UserError(f"Cannot borrow from {path}: {error}.") from None
