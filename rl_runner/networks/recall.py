"""A tower for an off-policy learner, which rebuilds the recurrent state of each sampled step."""

from typing import Any, NamedTuple

import torch
from gymnasium.spaces import Space
from torch import Tensor

from rl_runner.interfaces import CoreConfig, Observation, TaskSpec
from rl_runner.networks.previous_action import ActionFeatures
from rl_runner.networks.tower import Tower


class Past(NamedTuple):
    """S sequences of T steps, in which the B observations of a minibatch lie."""

    observation: Observation  # [T, S]
    first: Tensor  # [T, S]
    action: Tensor  # [T, S, ...] is what was done after each observation.
    slot: Tensor  # [B] is each observation's sequence times T, plus its step.


class RecallingTower(Tower):
    """Its state is that of its core, and then its previous action if it reads that.

    `actions` is the space of the actions that the learner stores. If it `passes_input`, a recurrent
    core's output is followed by what the core read, so the core need only supply the memory.
    """

    def __init__(
        self,
        spec: TaskSpec,
        core: CoreConfig,
        actions: Space[Any],
        privileged: bool = False,
        passes_input: bool = False,
    ) -> None:
        features = ActionFeatures(actions) if core.layout.previous_action else None
        previous_size = features.size if features else 0
        privileged_size = spec.privileged_size if privileged else 0
        super().__init__(spec, core, privileged_size, extra_size=previous_size)
        self.action_features = features
        self.state_size = self.core.state_size + previous_size
        self.passes_input = passes_input and self.core.state_size > 0
        passed_size = self.passes_input * (self.encoder.output_size + privileged_size)
        self.output_size = self.core.output_size + passed_size

    def step(self, observation: Observation, state: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        """Return y[N, output_size] while acting, and the state to give to `remember`."""
        if not self.state_size:
            return self.recall(observation), state
        size, previous = self.core.state_size, None
        if self.action_features:
            previous = (state[:, size:] * (~first).unsqueeze(-1).to(state.dtype))[None]
        y, state = self._run(observation.at(None), state[:, :size], first[None], previous)
        return y[0], state

    def remember(self, state: Tensor, action: Tensor) -> Tensor:
        if self.action_features is None:
            return state
        return torch.cat([state[:, : self.core.state_size], self.action_features(action)], dim=-1)

    def recall(self, observation: Observation, past: Past | None = None) -> Tensor:
        """Return y[B, output_size] for observations sampled from a replay buffer."""
        if past is None:
            return self.core.feed_forward(self.read(observation))
        previous = None
        if self.action_features:
            taken = self.action_features(past.action.flatten(0, 1)).unflatten(0, past.first.shape)
            previous = torch.cat([torch.zeros_like(taken[:1]), taken[:-1]])
            previous = previous * (~past.first).unsqueeze(-1).to(taken.dtype)
        state = torch.zeros(past.first.shape[1], self.core.state_size, device=past.first.device)
        y, _ = self._run(past.observation, state, past.first, previous)
        return y.transpose(0, 1).flatten(0, 1).index_select(0, past.slot)

    def _run(
        self, observation: Observation, state: Tensor, first: Tensor, previous: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        encoded = self.encoder(observation.features)
        y, state = self.after_encoder(encoded, observation, state, first, previous)
        if self.passes_input:
            y = torch.cat([y, self._with_privileged(encoded, observation)], dim=-1)
        return y, state
