"""An actor and a state-value critic, which may share their encoder or their whole network."""

from typing import cast

import torch
from torch import Tensor

from rl_runner.interfaces import CoreConfig, Observation, Policy, TaskSpec
from rl_runner.networks.afterstate import AfterstateConfig, AfterstateScores
from rl_runner.networks.heads import INITIAL_GAIN, CategoricalHead, Head, build_head
from rl_runner.networks.layers import orthogonal_linear
from rl_runner.networks.normalizers import RewardScaler
from rl_runner.networks.tower import AlreadyEncoded, Tower


class ActorCritic(Policy):
    """A joint state[N, joint_state_size] is the actor's state followed by the critic's."""

    def __init__(
        self,
        spec: TaskSpec,
        actor_core: CoreConfig,
        critic_core: CoreConfig,
        privileged_critic: bool,
        log_std_init: float,
    ) -> None:
        super().__init__()
        if isinstance(actor_core, AfterstateConfig):
            self.actor: Tower | AfterstateScores = AfterstateScores(spec, actor_core, INITIAL_GAIN)
            self.head: Head = CategoricalHead(None, spec.action_space)
        else:
            self.actor = Tower(spec, actor_core)
            self.head = build_head(self.actor.core.output_size, spec.action_space, log_std_init)
        self.actor_core = actor_core
        privileged_size = spec.privileged_size if privileged_critic else 0
        # An encoder with no weights only standardises, so there is nothing to gain by sharing it.
        has_weights = isinstance(self.actor, Tower) and bool([*self.actor.encoder.parameters()])
        self.shares_encoder = has_weights and (spec.encoder is None or spec.encoder.shared)
        shared = AlreadyEncoded(self._tower.encoder.output_size) if self.shares_encoder else None
        self.critic = (
            None if actor_core.whole_network else Tower(spec, critic_core, privileged_size, shared)
        )
        self.value_head = orthogonal_linear(
            (self.critic or self.actor).core.output_size, 1, gain=1.0
        )
        self.reward_scaler = RewardScaler()  # It sets the critic's units, so it is saved with it.
        self.state_size = self.actor.core.state_size
        self.joint_state_size = self.state_size + (
            self.critic.core.state_size if self.critic else 0
        )

    def forward(
        self, observation: Observation, joint_state: Tensor, first: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For a sequence[T, N], return the head's parameters, the values and the last state."""
        state = joint_state[:, : self.state_size]
        if self.shares_encoder:
            observation = self._encoded(observation)
            y, state = self._tower.after_encoder(observation.features, observation, state, first)
        else:
            y, state = self.actor(observation, state, first)
        distribution = self.head(y, observation.mask)
        if self.critic is not None:
            y, critic_state = self.critic(observation, joint_state[:, self.state_size :], first)
            state = torch.cat([state, critic_state], dim=-1)
        return distribution, self.value_head(y).squeeze(-1), state

    def values(self, observation: Observation, joint_state: Tensor, first: Tensor) -> Tensor:
        """Run the critic alone."""
        observation = self._encoded(observation) if self.shares_encoder else observation
        y, _ = (self.critic or self.actor)(observation, joint_state[:, self.state_size :], first)
        return self.value_head(y).squeeze(-1)

    def act(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        sample, state = self.choose(observation, state, first, deterministic)
        return self.head.to_action(sample), state

    def choose(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        """Run the actor alone for one step, and return a sample in the head's own units."""
        observation = observation.at(None)
        y, state = self.actor(observation, state, first[None])
        return self.head.sample(self.head(y, observation.mask)[0], deterministic), state

    @property
    def _tower(self) -> Tower:
        return cast(Tower, self.actor)

    def _encoded(self, observation: Observation) -> Observation:
        return observation._replace(features=self._tower.encoder(observation.features))

    def trained_parameters(self) -> list[Tensor]:
        """The head's own come first, which is the order of Adam's moments in a checkpoint."""
        return list(dict.fromkeys([*self.head.parameters(recurse=False), *self.parameters()]))
