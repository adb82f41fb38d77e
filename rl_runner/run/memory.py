"""Refusing a run that would not fit in the memory that its job may use."""

import logging
from typing import NamedTuple

import torch
from gymnasium.spaces import flatdim

from rl_runner.backends import machine, ranks
from rl_runner.errors import UserError
from rl_runner.interfaces import Policy, TaskSpec
from rl_runner.run.config import RunConfig
from rl_runner.spaces import Flattener

log = logging.getLogger(__name__)

HOST = torch.device("cpu")
# These allowances are generous, and tests/run/test_memory.py holds them against real peaks.
LATER_CODE_BYTES = 400 * 10**6  # Compilers and optimisers are loaded after the check.
WEIGHT_COPIES = 8  # Gradients, moments, an optimiser's temporaries and the best policy take these.
FEATURE_COPIES = 6  # Observations become floats, and a normaliser's statistics are doubles.
PICTURE_COPIES = 3  # A whole rollout of bytes never has such statistics taken at once.
ACTIVATION_COPIES = 4  # A layer keeps its output and its activation, and each gets a gradient.


class Need(NamedTuple):
    size: int  # It is in bytes.
    device: torch.device
    keys: str  # Lowering these keys would make it smaller.


def check_memory(
    config: RunConfig, spec: TaskSpec, policy: Policy, device: torch.device, resuming: bool = False
) -> None:
    """A resumed run is only warned, since the estimate is high and the run has fitted before."""
    needs = estimate(config, spec, policy, device)
    for place in dict.fromkeys([HOST, device]):
        here = [need for need in needs if need.device == place]
        needed, available = sum(need.size for need in here), machine.memory_bytes(place)
        if needed > available:
            largest = max(here, key=lambda need: need.size)
            message = (
                f"This run needs about {needed / 1e9:,.1f} GB of memory, and may use "
                f"{available / 1e9:,.1f} GB of {'RAM' if place == HOST else 'the GPU'}. "
                f"Lower {largest.keys}, or give the job more memory."
            )
            if not resuming:
                raise UserError(message)
            log.warning("%s", message)


def estimate(config: RunConfig, spec: TaskSpec, policy: Policy, device: torch.device) -> list[Need]:
    """List what a rank holds at its peak. Saving and loading a checkpoint add nothing to it."""
    algo, num_envs = config.algo, config.env.num_envs // ranks.count()
    stored, keys = algo.memory(spec, policy, num_envs)

    # A whole rollout passes through the normaliser and the critic, and a minibatch through all.
    length = "train_freq" if hasattr(algo, "train_freq") else "n_steps"
    rollout = num_envs * getattr(algo, length, 1)
    batch = (getattr(algo, "batch_size", None) or 0) // ranks.count() or rollout
    widths = [len(weights) for weights in policy.parameters() if weights.ndim > 1]
    features = FEATURE_COPIES * (flatdim(spec.observation_space) + spec.privileged_size)
    agents = len(spec.agents) or 1  # Each may pass through shared layers with all that is seen.
    is_bytes = Flattener(spec.observation_space).dtype.itemsize == 1
    at_once = features * PICTURE_COPIES // FEATURE_COPIES if is_bytes else features
    rollout_floats = rollout * agents * (at_once + 2 * max(widths, default=0))
    batch_floats = batch * agents * (features + ACTIVATION_COPIES * sum(widths))
    weight_bytes = sum(weights.nbytes for weights in policy.parameters())
    return [
        Need(machine.memory_in_use() + LATER_CODE_BYTES, HOST, "env.num_envs"),
        Need(stored, HOST if algo.stores_on_host else device, keys),
        Need(WEIGHT_COPIES * weight_bytes, device, "the network's sizes"),
        Need(4 * rollout_floats, device, f"algo.{length} or env.num_envs"),
        Need(4 * batch_floats, device, "algo.batch_size or the network's sizes"),
    ]
