"""An actor and a state-value critic, each with its own encoder and core unless one is shared."""

from torch import Tensor

from rl_runner.interfaces import CoreConfig, Observation, Policy, TaskSpec
from rl_runner.networks.afterstate import AfterstateScores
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
        if actor_core.scores_afterstates:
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
        self.reward_scaler = RewardScaler()  # it sets the critic's units, so the two stay together
        self.state_size = self.actor.core.state_size
        self.joint_state_size = self.state_size + (
            self.critic.core.state_size if self.critic else 0
        )

    def weights_by_side(self) -> tuple[list[Tensor], list[Tensor]]:
        """The actor's and the critic's, with layers in the order that they run."""
        last = [weights for layer in self.head.children() for weights in layer.parameters()]
        return (
            [*self.head.parameters(recurse=False), *self.actor.parameters(), *last],
            [*(self.critic.parameters() if self.critic else ()), *self.value_head.parameters()],
        )

    def act(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        distribution, state = self.distributions(observation.at(None), state, first[None])
        sample = self.head.sample(distribution[0], deterministic)
        return self.head.to_action(sample), state

    def distributions(
        self, observation: Observation, joint_state: Tensor, first: Tensor
    ) -> tuple[Tensor, Tensor]:
        """For a sequence[T, N], return the head's parameters and the actor's last state."""
        y, actor_state = self.actor(observation, joint_state[:, : self.state_size], first)
        return self.head(y, observation.mask), actor_state

    def values(
        self, observation: Observation, joint_state: Tensor, first: Tensor
    ) -> tuple[Tensor, Tensor]:
        tower = self.critic or self.actor
        y, critic_state = tower(observation, joint_state[:, self.state_size :], first)
        return self.value_head(y).squeeze(-1), critic_state

    def shared_pass(
        self, observation: Observation, state: Tensor, first: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Where the two share a core, the head's parameters and the values from one run of it."""
        y, _ = self.actor(observation, state, first)
        return self.head(y, observation.mask), self.value_head(y).squeeze(-1)
