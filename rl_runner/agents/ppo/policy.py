"""An actor and a state-value critic, which may share their encoder, their core or everything."""

from typing import NamedTuple, cast

import torch
from torch import Tensor

from rl_runner.interfaces import CoreConfig, Encoder, Observation, Policy, TaskSpec
from rl_runner.networks.afterstate import AfterstateConfig, AfterstateScores
from rl_runner.networks.heads import INITIAL_GAIN, CategoricalHead, Head, build_head
from rl_runner.networks.layered import tanh_layers
from rl_runner.networks.layers import orthogonal_linear
from rl_runner.networks.normalizers import RewardScaler
from rl_runner.networks.previous_action import ActionFeatures
from rl_runner.networks.tower import AlreadyEncoded, NoFeatures, Tower


class Outputs(NamedTuple):
    distribution: Tensor  # [T, N, K] holds the parameters that the head takes.
    value: Tensor  # [T, N]
    state: Tensor  # [N, joint_state_size] is the state after the last step.
    features: Tensor  # [T, N, feature_size] is what the action head reads.


class ActorCritic(Policy):
    """The actor's state is that of its core, and then its previous action if it reads that.

    A joint state[N, joint_state_size] is the actor's state followed by the critic's.
    """

    def __init__(
        self,
        spec: TaskSpec,
        actor_core: CoreConfig,
        critic_core: CoreConfig,
        privileged_critic: bool,
        log_std_init: float,
        std_type: str = "log",
        critic_observes: bool = True,
    ) -> None:
        """Unless `critic_observes`, a critic that has a privileged view reads nothing else."""
        super().__init__()
        layout, self.actor_core = actor_core.layout, actor_core
        self.action_features = ActionFeatures(spec.action_space) if layout.previous_action else None
        previous_size = self.action_features.size if self.action_features else 0
        self.shares_core, own_widths = layout.shared, layout.after if layout.shared else []
        if isinstance(actor_core, AfterstateConfig):
            self.actor: Tower | AfterstateScores = AfterstateScores(spec, actor_core, INITIAL_GAIN)
        else:
            self.actor = Tower(spec, actor_core, extra_size=previous_size)
        core = self.actor.core
        self.actor_layers = tanh_layers(core.output_size, own_widths)
        self.feature_size = [core.output_size, *own_widths][-1]
        self.head: Head = (
            build_head(self.feature_size, spec.action_space, log_std_init, std_type)
            if isinstance(self.actor, Tower)
            else CategoricalHead(None, spec.action_space)
        )

        # An encoder with no weights only standardises, so there is nothing to gain by sharing it.
        has_weights = isinstance(self.actor, Tower) and bool([*self.actor.encoder.parameters()])
        self.shares_encoder = has_weights and (spec.encoder is None or spec.encoder.shared)
        given: Encoder | None = None
        if self.shares_encoder:
            given = AlreadyEncoded(self._tower.encoder.output_size)
        if self.shares_core:
            given = AlreadyEncoded(core.output_size)
        privileged_size = spec.privileged_size if privileged_critic else 0
        if privileged_size and not (critic_observes or self.shares_core):
            self.shares_encoder, given = False, NoFeatures()
        self.critic: Tower | None = None
        if not actor_core.whole_network:
            extra_size = 0 if self.shares_core else previous_size  # A shared core has read it.
            self.critic = Tower(spec, critic_core, privileged_size, given, extra_size)
        self.value_head = orthogonal_linear(
            (self.critic or self.actor).core.output_size, 1, gain=1.0
        )
        self.reward_scaler = RewardScaler()  # It sets the critic's units, so it is saved with it.

        self.core_size = core.state_size
        critic_size = self.critic.core.state_size if self.critic else 0
        self.state_size = self.core_size + previous_size
        self.joint_state_size = self.state_size + critic_size
        self.has_memory = self.core_size + critic_size > 0

    def forward(
        self,
        observation: Observation,
        joint_state: Tensor,
        first: Tensor,
        samples: Tensor | None = None,
    ) -> Outputs:
        """Run the actor and the critic on a sequence[T, N].

        A sequence of more than one step needs the samples[T, N, K] that were drawn in it.
        """
        previous = self._previous_actions(joint_state, first, samples)
        encoded = self._encode(observation)
        y, state = self._run_actor(encoded, previous, observation, joint_state, first)
        features = self.actor_layers(y)
        distribution = self.head(features, observation.mask)
        if self.critic is not None:
            shared = y if self.shares_core else encoded
            y, critic_state = self._run_critic(shared, previous, observation, joint_state, first)
            state = torch.cat([state, critic_state], dim=-1)
        return Outputs(distribution, self.value_head(y).squeeze(-1), state, features)

    def values(self, observation: Observation, joint_state: Tensor, first: Tensor) -> Tensor:
        """For one step[1, N], run no more than the critic needs."""
        if self.critic is None or self.shares_core:
            return self(observation, joint_state, first).value
        encoded = self._encode(observation) if self.shares_encoder else None
        previous = self._previous_actions(joint_state, first)
        y, _ = self._run_critic(encoded, previous, observation, joint_state, first)
        return self.value_head(y).squeeze(-1)

    def act(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        sample, state = self.choose(observation, state, first, deterministic)
        action = self.head.to_action(sample)
        return action, self.remember(state, action)

    def choose(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        """Run the actor alone for one step, and return a sample in the head's own units."""
        observation, first = observation.at(None), first[None]
        previous = self._previous_actions(state, first)
        y, state = self._run_actor(self._encode(observation), previous, observation, state, first)
        distribution = self.head(self.actor_layers(y), observation.mask)
        return self.head.sample(distribution[0], deterministic), state

    def remember(self, state: Tensor, action: Tensor) -> Tensor:
        """Put the action[N, ...] just taken into a state or a joint state, if it is to be read."""
        if self.action_features is None:
            return state
        before, after = state[:, : self.core_size], state[:, self.state_size :]
        return torch.cat([before, self.action_features(action), after], dim=-1)

    def trained_parameters(self) -> list[Tensor]:
        """The head's own come first, which is the order of Adam's moments in a checkpoint."""
        return list(dict.fromkeys([*self.head.parameters(recurse=False), *self.parameters()]))

    @property
    def _tower(self) -> Tower:
        return cast(Tower, self.actor)

    def _encode(self, observation: Observation) -> Tensor:
        is_tower = isinstance(self.actor, Tower)
        return self._tower.encoder(observation.features) if is_tower else observation.features

    def _previous_actions(
        self, state: Tensor, first: Tensor, samples: Tensor | None = None
    ) -> Tensor | None:
        """Return [T, N, size], which is zero at an episode's first step."""
        if self.action_features is None:
            return None
        previous = state[None, :, self.core_size : self.state_size]
        if samples is not None and len(samples) > 1:
            taken = self.action_features(self.head.to_action(samples[:-1].flatten(0, 1)))
            previous = torch.cat([previous, taken.unflatten(0, samples[:-1].shape[:2])])
        return previous * (~first).unsqueeze(-1).to(previous.dtype)

    def _run_actor(
        self,
        encoded: Tensor,
        previous: Tensor | None,
        observation: Observation,
        state: Tensor,
        first: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The state that it returns holds the old action until `remember` is called."""
        own = state[:, : self.core_size]
        if not isinstance(self.actor, Tower):
            return self.actor(observation, own, first)
        y, own = self.actor.after_encoder(encoded, observation, own, first, previous)
        return y, own if previous is None else torch.cat([own, previous[-1]], dim=-1)

    def _run_critic(
        self,
        shared: Tensor | None,
        previous: Tensor | None,
        observation: Observation,
        joint_state: Tensor,
        first: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """`shared` is the output of the actor's core or encoder, whichever the two share."""
        critic, state = cast(Tower, self.critic), joint_state[:, self.state_size :]
        is_shared = self.shares_core or self.shares_encoder
        x = critic.encoder(shared if is_shared else observation.features)
        return critic.after_encoder(
            x, observation, state, first, None if self.shares_core else previous
        )
