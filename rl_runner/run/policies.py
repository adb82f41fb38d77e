"""Making an untrained policy, unless it would be too large to be meant."""

from dataclasses import replace
from typing import Any

from torch import Tensor
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.parameter import is_lazy

from rl_runner.errors import UserError
from rl_runner.interfaces import Encoder, Policy, TaskSpec
from rl_runner.run.config import RunConfig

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
