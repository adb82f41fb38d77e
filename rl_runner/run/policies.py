"""Making an untrained policy, unless it would be too large to be meant."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.parameter import is_lazy

from rl_runner.errors import UserError
from rl_runner.interfaces import Encoder, Policy, TaskSpec
from rl_runner.networks.tower import Tower
from rl_runner.run.config import RunConfig
from rl_runner.run.custom import CustomCoreConfig

MOST_WEIGHTS = 200_000_000


def build_policy(config: RunConfig, spec: TaskSpec) -> Policy:
    """Weights are counted as they are declared, which is before their memory is touched."""
    too_large = UserError(
        f"network={config.network.kind} would have more than {MOST_WEIGHTS:,} weights on this "
        f"task with encoder={config.encoder.kind}, which is the limit. Lower their sizes."
    )
    count = 0
    _check_layout(config)

    def count_weights(_module: Any, _name: str, weights: Tensor) -> None:
        nonlocal count
        count += 0 if is_lazy(weights) else weights.numel()
        if count > MOST_WEIGHTS:
            raise too_large

    try:
        with register_module_parameter_registration_hook(count_weights):
            policy = config.algo.build_policy(replace(spec, encoder=config.encoder), config.network)
    except (RuntimeError, TypeError) as error:  # PyTorch may refuse even to declare them.
        if "allocate" in str(error) or "verflow" in str(error):
            raise too_large from None
        raise
    _check_encoder_is_read(config, policy)
    return policy


def _check_layout(config: RunConfig) -> None:
    for key in ("previous_action", "shared"):
        if getattr(config.network.layout, key) and not getattr(config.algo.accepts, key):
            raise UserError(
                f"algo={config.algo.kind} cannot use network.{key}=true. Leave it out, or use "
                "algo=ppo."
            )


def _check_encoder_is_read(config: RunConfig, policy: Policy) -> None:
    has_encoder = any(isinstance(module, Encoder) for module in policy.modules())
    if config.encoder.kind not in ("auto", "flat", "strided") and not has_encoder:
        raise UserError(
            f"algo={config.algo.kind} with network={config.network.kind} reads observations as "
            f"flat vectors, so it cannot use encoder={config.encoder.kind}. Leave the encoder out."
        )


def check_core(config: RunConfig, policy: Policy) -> None:
    """Refuse a user's recurrent core whose memory would run on from one episode to the next."""
    if not isinstance(network := config.network, CustomCoreConfig):
        return
    towers = (part for part in policy.modules() if isinstance(part, Tower) and part.core.state_size)
    if (tower := next(towers, None)) is None:
        return
    core, first = deepcopy(tower.core).eval(), torch.tensor([[False, True], [True, False]])

    def after_a_restart(past: float) -> Tensor:
        """One env restarts at the first of two steps, and the other at the second."""
        x = torch.full((2, 2, tower.input_size), 0.5)
        x[0, 0] = past
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            return core(x, torch.full((2, core.state_size), past), first, torch.ones(2, 2))[0][1]

    if not torch.allclose(after_a_restart(0.0), after_a_restart(0.7), atol=1e-5, equal_nan=True):
        raise UserError(
            f"{network._target_} keeps its memory from one episode to the next. Its forward must "
            "zero the state before each step where `first` is set, as in "
            "state = state * ~first[t, :, None]."
        )
