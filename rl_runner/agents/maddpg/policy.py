"""A deterministic actor and an action-value critic for each of several agents.

In shapes, D joins every agent's features and A every agent's action. Here an action is a share of
its range, from 0 to 1.
"""

import copy
from typing import Any

import torch
from gymnasium.spaces import flatdim, flatten_space
from torch import Tensor, nn

from rl_runner.interfaces import CoreConfig, Observation, Policy, TaskSpec
from rl_runner.networks.heads import INITIAL_GAIN, Bounds
from rl_runner.networks.layers import Stack
from rl_runner.networks.normalizers import Normalizer


class Member(nn.Module):
    """One agent's two networks. Its actor reads only its own view, and so does a local critic."""

    def __init__(
        self, spec: TaskSpec, index: int, actor: CoreConfig, critic: CoreConfig, joint: bool
    ) -> None:
        super().__init__()
        views, actions = sizes_by_agent(spec)
        self.index, self.read = index, slice(None) if joint else slice(index, index + 1)
        self.name = spec.agents[index]
        self.actor = Stack(actor, views[index], actions[index], INITIAL_GAIN)
        self.critic = Stack(critic, sum(views[self.read] + actions[self.read]), 1, gain=1.0)

    def logits(self, views: list[Tensor]) -> Tensor:
        """Return the action before its sigmoid."""
        return self.actor(views[self.index])

    def value(self, views: list[Tensor], actions: list[Tensor]) -> Tensor:
        """Map a view[B, ...] and an action[B, ...] for each agent to this agent's Q[B]."""
        return self.critic(torch.cat(views[self.read] + actions[self.read], dim=-1)).squeeze(-1)


class TeamPolicy(Policy):
    def __init__(self, spec: TaskSpec, actor: CoreConfig, critic: CoreConfig, joint: bool) -> None:
        super().__init__()
        self.state_size = 0
        self.view_sizes, self.action_sizes = sizes_by_agent(spec)
        # Each entry has its own statistics, so nothing passes from one agent to another.
        self.normalizer = Normalizer(sum(self.view_sizes))
        self.bounds = Bounds(flatten_space(spec.action_space))  # type: ignore[arg-type]
        members = [Member(spec, i, actor, critic, joint) for i in range(len(spec.agents))]
        self.members: Any = nn.ModuleList(members)
        self.targets: Any = copy.deepcopy(self.members)

    def act(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        return self.to_action(self.shares(observation)), state

    def views(self, observation: Observation) -> list[Tensor]:
        return list(self.normalizer(observation.features).split(self.view_sizes, dim=-1))

    def shares(self, observation: Observation) -> Tensor:
        """Return [N, A]."""
        views = self.views(observation)
        return torch.cat([member.logits(views) for member in self.members], dim=-1).sigmoid()

    def to_action(self, shares: Tensor) -> Tensor:
        return self.bounds(2 * shares - 1)


def sizes_by_agent(spec: TaskSpec) -> tuple[list[int], list[int]]:
    """Return the size of each agent's view, and of each one's action."""
    views, actions = (
        [flatdim(space[agent]) for agent in spec.agents]  # type: ignore[index]
        for space in (spec.observation_space, spec.action_space)
    )
    return views, actions
