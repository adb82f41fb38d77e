"""Making an untrained policy, unless it would be too large to be meant."""

from typing import Any

from torch import Tensor
from torch.nn.modules.module import register_module_parameter_registration_hook

from rl_runner.errors import UserError
from rl_runner.interfaces import Policy, TaskSpec
from rl_runner.run.config import RunConfig

MOST_WEIGHTS = 200_000_000


def build_policy(config: RunConfig, spec: TaskSpec) -> Policy:
    """Weights are counted as they are declared, which is before their memory is touched."""
    too_large = UserError(
        f"network={config.network.kind} would have more than {MOST_WEIGHTS:,} weights on this "
        "task, which is the limit. Lower its sizes."
    )
    count = 0

    def count_weights(_module: Any, _name: str, weights: Tensor) -> None:
        nonlocal count
        count += weights.numel()
        if count > MOST_WEIGHTS:
            raise too_large

    try:
        with register_module_parameter_registration_hook(count_weights):
            return config.algo.build_policy(spec, config.network)
    except (RuntimeError, TypeError) as error:  # PyTorch may refuse even to declare them.
        if "allocate" in str(error) or "verflow" in str(error):
            raise too_large from None
        raise
