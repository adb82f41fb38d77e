"""An actor and a state-value critic, each with its own encoder and core unless one is shared."""

import torch
from torch import Tensor

from rl_runner.interfaces import CoreConfig, Observation, Policy, TaskSpec
from rl_runner.networks.afterstate import AfterstateConfig, AfterstateScores
from rl_runner.networks.heads import INITIAL_GAIN, CategoricalHead, Head, build_head
from rl_runner.networks.layers import orthogonal_linear
from rl_runner.networks.normalizers import RewardScaler
from rl_runner.networks.tower import Tower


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
        self.critic = (
            None if actor_core.whole_network else Tower(spec, critic_core, privileged_size)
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
        y, state = self.actor(observation, joint_state[:, : self.state_size], first)
        distribution = self.head(y, observation.mask)
        if self.critic is not None:
            y, critic_state = self.critic(observation, joint_state[:, self.state_size :], first)
            state = torch.cat([state, critic_state], dim=-1)
        return distribution, self.value_head(y).squeeze(-1), state

    def values(self, observation: Observation, joint_state: Tensor, first: Tensor) -> Tensor:
        """Run the critic alone."""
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

    def trained_parameters(self) -> list[Tensor]:
        """The head's own come first, which is the order of Adam's moments in a checkpoint."""
        return list(dict.fromkeys([*self.head.parameters(recurse=False), *self.parameters()]))
