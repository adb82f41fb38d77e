"""The stack of recent observations that `env.history` gives an actor."""

from dataclasses import replace

import torch
from gymnasium.spaces import Tuple
from torch import Tensor

from rl_runner.errors import UserError
from rl_runner.interfaces import Observation, State, Step, TaskSpec
from rl_runner.interfaces.history import pushed
from rl_runner.spaces import leaves


class History:
    """An episode's first observation also stands for those before it. A `length` of 1 is none."""

    stack: Tensor  # [N, length * D] has the oldest observation first.

    def __init__(self, length: int) -> None:
        self.length = length

    def extend(self, spec: TaskSpec) -> TaskSpec:
        if self.length == 1:
            return spec
        if any(len(leaf.shape) > 2 for _, leaf in leaves(spec.observation_space)):
            raise UserError(
                "env.history stacks vectors, and this task gives pictures. Stack those with "
                "gymnasium.wrappers.FrameStackObservation in env.wrappers."
            )
        space = Tuple([spec.observation_space] * self.length)
        return replace(spec, observation_space=space, history=self.length)

    def begin(self, first: Observation) -> Observation:
        if self.length == 1:
            return first
        self.stack = first.features.repeat(1, self.length)
        return first._replace(features=self.stack)

    def follow(self, step: Step, has_final: bool) -> Step:
        """Unless it `has_final`, the step's final observation is the one before its action."""
        if self.length == 1:
            return step
        ended, before = step.terminated | step.truncated, self.stack
        self.stack = pushed(before, step.observation.features, ended)
        final = torch.where(ended[:, None], before, self.stack)
        if has_final:
            final = pushed(before, step.final_observation.features, torch.zeros_like(ended))
        return step._replace(
            observation=step.observation._replace(features=self.stack),
            final_observation=step.final_observation._replace(features=final),
        )

    def state_dict(self) -> State:
        return {"history": self.stack} if self.length > 1 else {}

    def load_state_dict(self, state: State) -> None:
        if self.length > 1:
            self.stack = state["history"].to(self.stack, copy=True)
