"""An actor and a state-value critic, each with its own encoder and core."""

import torch
from torch import Tensor, nn

from rl_runner.interfaces import CoreConfig, Observation, Policy, TaskSpec
from rl_runner.networks.encoder import Encoder
from rl_runner.networks.heads import build_head
from rl_runner.networks.layers import orthogonal_linear
from rl_runner.networks.normalizers import Normalizer, RewardScaler


class Tower(nn.Module):
    """An encoder, then a core. With a `privileged_size`, the core reads that view as well."""

    def __init__(self, spec: TaskSpec, core: CoreConfig, privileged_size: int = 0) -> None:
        super().__init__()
        self.encoder = Encoder(spec.observation_space)
        self.privileged = Normalizer(privileged_size) if privileged_size else None
        self.core = core.build(self.encoder.output_size + privileged_size)

    def forward(
        self, observation: Observation, state: Tensor, first: Tensor
    ) -> tuple[Tensor, Tensor]:
        x = self.encoder(observation.features)
        if self.privileged is not None:
            x = torch.cat([x, self.privileged(observation.privileged)], dim=-1)
        elapsed = x.new_ones(first.shape) if observation.elapsed is None else observation.elapsed
        return self.core(x, state, first, elapsed)

    def update_statistics(self, observation: Observation) -> None:
        self.encoder.update(observation.features)
        if self.privileged is not None and observation.privileged is not None:
            self.privileged.update(observation.privileged)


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
        self.actor = Tower(spec, actor_core)
        self.head = build_head(self.actor.core.output_size, spec.action_space, log_std_init)
        self.critic = Tower(spec, critic_core, spec.privileged_size if privileged_critic else 0)
        self.value_head = orthogonal_linear(self.critic.core.output_size, 1, gain=1.0)
        self.reward_scaler = RewardScaler()  # it sets the critic's units, so the two stay together
        self.state_size = self.actor.core.state_size
        self.joint_state_size = self.state_size + self.critic.core.state_size

    def act(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        y, state = self.actor(observation.at(None), state, first[None])
        sample = self.head.sample(self.head(y[0], observation.mask), deterministic)
        return self.head.to_action(sample), state

    def forward(
        self, observation: Observation, joint_state: Tensor, first: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For a sequence[T, N], return the distributions, values[T, N] and the last joint state."""
        y, actor_state = self.actor(observation, joint_state[:, : self.state_size], first)
        values, critic_state = self.values(observation, joint_state, first)
        return self.head(y, observation.mask), values, torch.cat([actor_state, critic_state], -1)

    def values(
        self, observation: Observation, joint_state: Tensor, first: Tensor
    ) -> tuple[Tensor, Tensor]:
        y, critic_state = self.critic(observation, joint_state[:, self.state_size :], first)
        return self.value_head(y).squeeze(-1), critic_state

    def update_statistics(self, observation: Observation) -> None:
        self.actor.update_statistics(observation)
        self.critic.update_statistics(observation)
