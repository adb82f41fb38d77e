"""FlashSAC's networks: a tanh-squashed Gaussian actor, and twin categorical critics.

Here an action runs from -1 to 1, and has A entries. A critic's distribution has K bins.
"""

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from gymnasium.spaces import Box, flatdim
from torch import Tensor, nn

from rl_runner.agents.flash_sac.trunk import Trunk
from rl_runner.interfaces import CoreConfig, Observation, Policy, TaskSpec
from rl_runner.networks.heads import Bounds
from rl_runner.networks.normalizers import BoundedRewardScaler
from rl_runner.networks.recall import RecallingTower
from rl_runner.networks.squashed import Gaussian

VALUE_LIMIT = 5.0  # Rewards are scaled so that values lie between this and its negative.
LARGEST_LOG_STD = 2.0


def _tower(spec: TaskSpec, core: CoreConfig, privileged: bool) -> RecallingTower:
    actions = Box(-1, 1, (flatdim(spec.action_space),))
    return RecallingTower(spec, core, actions, privileged, passes_input=True)


class Actor(nn.Module):
    def __init__(
        self, spec: TaskSpec, core: CoreConfig, trunk: Callable[..., Trunk], least_log_std: float
    ) -> None:
        super().__init__()
        self.least_log_std = least_log_std
        self.tower = _tower(spec, core, privileged=False)
        self.trunk = trunk(self.tower.output_size, 2 * flatdim(spec.action_space))

    def forward(self, y: Tensor) -> Gaussian:
        """Map the tower's y[B, H] to a distribution."""
        mean, spread = self.trunk(y).chunk(2, dim=-1)
        log_std = self.least_log_std + (LARGEST_LOG_STD - self.least_log_std) * spread.sigmoid()
        return Gaussian(mean, log_std.exp())


class Critics(nn.Module):
    """The twins read one tower, since a memory or a CNN would cost more than both of them."""

    def __init__(
        self, spec: TaskSpec, core: CoreConfig, trunk: Callable[..., Trunk], privileged: bool
    ) -> None:
        super().__init__()
        self.tower = _tower(spec, core, privileged)
        inputs = self.tower.output_size + flatdim(spec.action_space)
        self.twins: Any = nn.ModuleList([trunk(inputs), trunk(inputs)])

    def forward(self, y: Tensor, action: Tensor) -> Tensor:
        """Map the tower's y[B, H] and action[B, A] to logits[2, B, K]."""
        x = torch.cat([y, action], dim=-1)
        return torch.stack([twin(x) for twin in self.twins])


class FlashPolicy(Policy):
    bins: Tensor  # [K] is the value that each bin stands for.

    def __init__(self, spec: TaskSpec, actor: Actor, critics: Critics, temperature: float) -> None:
        super().__init__()
        self.actor, self.critics, self.state_size = actor, critics, actor.tower.state_size
        self.targets = copy.deepcopy(critics).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(temperature)))
        self.bounds = Bounds(spec.action_space)  # type: ignore[arg-type]
        self.reward_scaler = BoundedRewardScaler(VALUE_LIMIT)  # It sets the critics' units.
        bins = torch.linspace(-VALUE_LIMIT, VALUE_LIMIT, critics.twins[0].head.out_features)
        self.register_buffer("bins", bins, persistent=False)

    def q(self, logits: Tensor) -> Tensor:
        """Map logits[..., K] to their distribution's mean[...]."""
        return (logits.softmax(-1) * self.bins).sum(-1)

    def choose(
        self, observation: Observation, state: Tensor, first: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the action[N, A] for some standard noise[N, A], and the next state."""
        y, state = self.actor.tower.step(observation, state, first)
        mean, std = self.actor(y)
        action = (mean if noise is None else mean.addcmul(std, noise)).tanh()
        return action, self.actor.tower.remember(state, action)

    def act(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        shape = first.shape[0], self.bounds.middle.numel()
        noise = None if deterministic else torch.randn(shape, device=first.device)
        action, state = self.choose(observation, state, first, noise)
        return self.bounds(action), state

    def remember(self, state: Tensor, action: Tensor) -> Tensor:
        return self.actor.tower.remember(state, self.bounds.to_unit(action))
