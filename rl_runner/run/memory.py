"""Whether a run fits in the memory that its job may use."""

import torch

from rl_runner.backends.machine import memory_bytes
from rl_runner.errors import UserError
from rl_runner.interfaces import Policy, TaskSpec
from rl_runner.run.config import RunConfig


def check_memory(config: RunConfig, spec: TaskSpec, policy: Policy, device: torch.device) -> None:
    needed, keys = config.algo.memory(spec, policy, config.env.num_envs)
    if needed > (available := memory_bytes(device)):
        raise UserError(
            f"This run's experience needs about {needed / 1e9:,.1f} GB of memory, and the "
            f"{device.type.upper()} has {available / 1e9:,.1f} GB. Lower {keys}."
        )
