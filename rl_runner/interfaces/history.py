"""A stack of recent observations, whether the task keeps it or a deployed policy does."""

import torch
from torch import Tensor

from rl_runner.interfaces.agent import Policy
from rl_runner.interfaces.env import Observation, TaskSpec
from rl_runner.spaces import Flattener


def pushed(stack: Tensor, features: Tensor, first: Tensor) -> Tensor:
    """Put features[N, D] last in stack[N, H * D]. Where first[N] is set, they fill all of it."""
    size = features.shape[1]
    filled = torch.cat([features] * (stack.shape[1] // size), dim=1)
    return torch.where(first[:, None], filled, torch.cat([stack[:, size:], features], dim=1))


class WithHistory(Policy):
    """Takes one step's observation, for a policy that was trained on a stack of them.

    Its state is the policy's, then the stack, and then 1 once an episode has begun.
    """

    def __init__(self, policy: Policy, spec: TaskSpec) -> None:
        super().__init__()
        self.policy = policy
        self.sizes = [policy.state_size, Flattener(spec.observation_space).size, 1]
        self.state_size = sum(self.sizes)

    @staticmethod
    def if_needed(policy: Policy, spec: TaskSpec) -> Policy:
        return WithHistory(policy, spec) if spec.history > 1 else policy

    def act(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        own, stack, has_begun = state.split(self.sizes, dim=1)
        stack = pushed(stack, observation.features.float(), first | (has_begun[:, 0] == 0))
        seen = observation._replace(features=stack)
        action, own = self.policy.act(seen, own, first, deterministic)
        return action, torch.cat([own, stack, torch.ones_like(has_begun)], dim=1)

    def remember(self, state: Tensor, action: Tensor) -> Tensor:
        own, *rest = state.split(self.sizes, dim=1)
        return torch.cat([self.policy.remember(own, action), *rest], dim=1)
