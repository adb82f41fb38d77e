"""From a config to a ready task and agent. Whatever cannot work is refused here."""

import logging
from contextlib import ExitStack

import torch

from rl_runner.backends.machine import using_threads
from rl_runner.errors import UserError
from rl_runner.interfaces import Agent, BatchedEnv, Policy, TaskSpec
from rl_runner.run.checkpoints.weights import load_weights
from rl_runner.run.config import RunConfig
from rl_runner.run.memory import check_memory
from rl_runner.run.opponents import FrozenOpponent, seat_opponent
from rl_runner.run.output.folder import open_checkpoint
from rl_runner.run.pairing import check_pairing
from rl_runner.run.randomness import Stream, derive_seed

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
    check_pairing(config, env.spec)
    torch.manual_seed(derive_seed(config.seed, Stream.AGENT))
    with using_threads(1):  # the rounding of orthogonal weights depends on the threads
        policy = config.algo.build_policy(env.spec, config.network)
    check_memory(config, env.spec, policy, device, resuming=from_step is not None)
    if env.num_envs != copies:
        env = config.env.build(copies, training=True)
        cleanup.callback(env.close)
    opponent = seat_opponent(config.env, env, policy, config.trust)
    # A task that cannot be saved restarts on resuming, and should not replay its first episodes.
    seed = derive_seed(config.seed, Stream.TRAINING, from_step or 0)
    agent = config.algo.build_agent(policy.to(device), env, seed)
    if config.init_from and from_step is None:
        _take_weights(policy, config.init_from, config, env.spec)
    if (lender := config.algo.lender()) and from_step is None:
        _borrow(agent, lender)
    return env, agent, opponent


def _take_weights(policy: Policy, source: str, config: RunConfig, spec: TaskSpec) -> None:
    path, checkpoint = open_checkpoint(source, prefer="best")
    load_weights(policy, checkpoint, path, spec)
    if checkpoint.config["network"] != config.to_dict()["network"]:
        log.warning("%s was trained with other settings: %s", path, checkpoint.config["network"])


def _borrow(agent: Agent, source: str) -> None:
    path, checkpoint = open_checkpoint(source, prefer="last")
    try:
        agent.borrow(checkpoint.state.get("agent", {}))
    except ValueError as error:
        raise UserError(f"Cannot borrow from {path}: {error}.") from None
