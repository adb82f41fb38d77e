"""An actor and a critic for each group of agents that share weights.

To PPO this looks like one `ActorCritic`, whose values and log-probabilities have a last axis for
the A agents. Inside a group, its G agents are folded into the batch: [T, N, G] runs as [T, N * G].
"""

import math
from collections.abc import Sequence
from typing import Any, cast

import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn

from rl_runner import spaces
from rl_runner.agents.ppo.policy import Outputs
from rl_runner.backends import ranks
from rl_runner.interfaces import Core, CoreConfig, Encoder, Observation, Policy, TaskSpec
from rl_runner.networks.encoder import AutoConfig
from rl_runner.networks.heads import Head, build_head
from rl_runner.networks.layers import orthogonal_linear
from rl_runner.networks.normalizers import Normalizer, RewardScaler


class Roster:
    """Moves tensors between rows that join all the agents, and a tensor for each group."""

    def __init__(self, groups: Sequence[Sequence[int]]) -> None:
        self.groups = groups
        places = {a: (g, i) for g, group in enumerate(groups) for i, a in enumerate(group)}
        self.places = [places[agent] for agent in sorted(places)]

    def split(self, rows: Tensor, sizes: Sequence[int]) -> list[Tensor]:
        """Map rows[..., total] to a [..., G, size] for each group, given each group's size."""
        if len(self.groups) == 1:
            return [rows.unflatten(-1, (len(self.places), sizes[0]))]
        pieces = rows.split([sizes[group] for group, _ in self.places], dim=-1)
        return [torch.stack([pieces[agent] for agent in group], dim=-2) for group in self.groups]

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        """Undo `split`."""
        if len(self.groups) == 1:
            return parts[0].flatten(-2)
        pieces = [part.unbind(-2) for part in parts]
        return torch.cat([pieces[group][seat] for group, seat in self.places], dim=-1)

    def split_scalars(self, values: Tensor | None) -> list[Any]:
        """Map values[..., A] to a [..., G] for each group."""
        if values is None:
            return [None] * len(self.groups)
        return [part.squeeze(-1) for part in self.split(values, [1] * len(self.groups))]

    def join_scalars(self, parts: Sequence[Tensor]) -> Tensor:
        return self.join([part.unsqueeze(-1) for part in parts])


class AgentCore(nn.Module):
    """One core for G agents, each with its own memory. It is told which of them it is serving."""

    identity: Tensor

    def __init__(self, core: CoreConfig, input_size: int, count: int) -> None:
        super().__init__()
        identity = torch.eye(count)[:, : count if count > 1 else 0]
        self.register_buffer("identity", identity, persistent=False)
        self.core: Core = core.build(input_size + identity.shape[1])

    def forward(
        self,
        x: Tensor,
        state: Tensor,
        first: Tensor,
        in_play: Tensor | None,
        elapsed: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Map x[T, N, G, D] and state[N, G, S] to y[T, N, G, output_size] and the last state."""
        shape = x.shape[:-1]
        if self.identity.numel():
            x = torch.cat([x, self.identity.expand(*shape, -1)], dim=-1)
        if not self.core.state_size:
            return self.core.feed_forward(x.flatten(0, 2)).unflatten(0, shape), state
        first = first.unsqueeze(-1).expand(shape)
        if in_play is not None:  # An agent starts afresh after each step that it sat out.
            first = torch.cat([first[:1], first[1:] | ~in_play[:-1]])
        elapsed = x.new_ones(shape) if elapsed is None else elapsed.unsqueeze(-1).expand(shape)
        y, state = self.core(
            x.flatten(1, 2), state.flatten(0, 1), first.flatten(1), elapsed.flatten(1)
        )
        state = state.unflatten(0, shape[1:])
        return y.unflatten(1, shape[1:]), _unless_out(
            state, None if in_play is None else in_play[-1]
        )


class TeamEncoder(nn.Module):
    """An encoder for each group. An agent that is out of play is encoded as zeros."""

    def __init__(self, spec: TaskSpec, roster: Roster) -> None:
        super().__init__()
        views = _by_group(spec, spec.observation_space, roster)
        self.roster, self.view_sizes = roster, [flatdim(view) for view in views]
        encoders: list[Encoder] = [(spec.encoder or AutoConfig()).build(view) for view in views]
        self.encoders: Any = nn.ModuleList(encoders)
        self.output_sizes = [encoder.output_size for encoder in encoders]

    def forward(self, observation: Observation) -> list[Tensor]:
        return [
            _unless_out(encoder(view), in_play) for encoder, view, in_play in self._own(observation)
        ]

    def update(self, observation: Observation) -> None:
        for encoder, view, in_play in self._own(observation):
            seen = view if in_play is None else view[in_play]
            if ranks.anywhere(seen.numel() > 0):
                encoder.update(seen)

    def _own(self, observation: Observation) -> Any:
        views = self.roster.split(observation.features, self.view_sizes)
        return zip(
            self.encoders, views, self.roster.split_scalars(observation.in_play), strict=True
        )


class TeamHead(nn.Module):
    """A head for each group. Parameters, samples and actions are rows that join the agents' own."""

    def __init__(
        self, spec: TaskSpec, roster: Roster, input_sizes: list[int], log_std_init: float
    ) -> None:
        super().__init__()
        moves = _by_group(spec, spec.action_space, roster)
        pairs = list(zip(input_sizes, moves, strict=True))
        heads: list[Head] = [build_head(size, move, log_std_init) for size, move in pairs]
        examples = [heads[i](torch.zeros(1, size), None) for i, size in enumerate(input_sizes)]
        self.roster, self.heads = roster, nn.ModuleList(heads)
        self.shapes = [example.shape[1:] for example in examples]
        samples = [head.sample(own, True) for head, own in zip(heads, examples, strict=True)]
        self.sample_sizes = [sample.shape[1] for sample in samples]
        self.sample_dtypes = [sample.dtype for sample in samples]
        self.mask_sizes = [spaces.mask_size(move) for move in moves]

    def forward(self, ys: list[Tensor], mask: Tensor | None) -> Tensor:
        masks = [None] * len(ys) if mask is None else self.roster.split(mask, self.mask_sizes)
        parts = zip(self.heads, ys, masks, strict=True)
        return self.roster.join([head(y, own).flatten(y.dim() - 1) for head, y, own in parts])

    def sample(self, parameters: Tensor, deterministic: bool = False) -> Tensor:
        parts = self._with_heads(parameters)
        return self.roster.join([head.sample(own, deterministic).float() for head, own in parts])

    def log_prob(self, parameters: Tensor, sample: Tensor) -> Tensor:
        """Return [..., A]."""
        parts = zip(self._with_heads(parameters), self._samples(sample), strict=True)
        return self.roster.join_scalars([head.log_prob(own, drawn) for (head, own), drawn in parts])

    def entropy(self, parameters: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return the mean over the batch and the agents."""
        shares = [len(group) / len(self.roster.places) for group in self.roster.groups]
        parts = zip(
            self._with_heads(parameters), self.roster.split_scalars(weights), shares, strict=True
        )
        return torch.stack([head.entropy(own, w) * share for (head, own), w, share in parts]).sum()

    def to_action(self, sample: Tensor) -> Tensor:
        parts: Any = zip(self.heads, self._samples(sample), strict=True)
        return self.roster.join(
            [head.to_action(own.flatten(0, 1)).reshape(own.shape).float() for head, own in parts]
        )

    def _with_heads(self, parameters: Tensor) -> list[tuple[Any, Tensor]]:
        pieces = self.roster.split(parameters, [math.prod(shape) for shape in self.shapes])
        parts = zip(self.heads, pieces, self.shapes, strict=True)
        return [(head, own.unflatten(-1, shape)) for head, own, shape in parts]

    def _samples(self, sample: Tensor) -> list[Tensor]:
        parts = zip(self.roster.split(sample, self.sample_sizes), self.sample_dtypes, strict=True)
        return [own.to(dtype) for own, dtype in parts]


class TeamRewardScaler(nn.Module):
    """Each group has its own scale, since rivals or roles may earn in quite different units."""

    def __init__(self, roster: Roster) -> None:
        super().__init__()
        self.roster = roster
        self.scalers: Any = nn.ModuleList(RewardScaler() for _ in roster.groups)

    def forward(self, reward: Tensor) -> Tensor:
        parts = zip(self.scalers, self.roster.split_scalars(reward), strict=True)
        return self.roster.join_scalars([scaler(own) for scaler, own in parts])

    def update(
        self, reward: Tensor, ended: Tensor, running: Tensor, gamma: float, counted: Tensor | None
    ) -> Tensor:
        split = map(self.roster.split_scalars, (reward, ended, running, counted))
        parts = zip(self.scalers, *split, strict=True)
        return self.roster.join_scalars(
            [scaler.update(*own, gamma, in_play) for scaler, *own, in_play in parts]
        )


class TeamActorCritic(Policy):
    """An actor reads only its own agent's observation, and so does a critic that is not `joint`.

    A joint critic also reads the task's state, if `privileged_size` is not 0, or else every agent's
    encoded observation. Either way it sees which agents are in play.
    """

    def __init__(
        self,
        spec: TaskSpec,
        groups: Sequence[Sequence[int]],
        actor_core: CoreConfig,
        critic_core: CoreConfig,
        joint: bool,
        privileged_size: int,
        log_std_init: float,
    ) -> None:
        super().__init__()
        self.roster, self.is_joint = Roster(groups), joint
        self.encoder = TeamEncoder(spec, self.roster)
        is_shared = spec.encoder is None or spec.encoder.shared or not [*self.encoder.parameters()]
        self.critic_encoder = None if is_shared else TeamEncoder(spec, self.roster)
        self.privileged = Normalizer(privileged_size) if joint and privileged_size else None
        own = list(zip(self.encoder.output_sizes, map(len, groups), strict=True))
        shared = privileged_size or sum(size * count for size, count in own)
        shared = shared + len(spec.agents) if joint else 0
        actors = [AgentCore(actor_core, size, count) for size, count in own]
        critics = [AgentCore(critic_core, size + shared, count) for size, count in own]
        self.actors: Any = nn.ModuleList(actors)
        self.critics: Any = nn.ModuleList(critics)
        widths = [actor.core.output_size for actor in actors]
        self.head = TeamHead(spec, self.roster, widths, log_std_init)
        self.value_heads: Any = nn.ModuleList(
            orthogonal_linear(critic.core.output_size, 1, gain=1.0) for critic in critics
        )
        self.reward_scaler = TeamRewardScaler(self.roster)
        self.state_size, critics_size = (
            sum(own.core.state_size * len(group) for own, group in zip(cores, groups, strict=True))
            for cores in (actors, critics)
        )
        self.joint_state_size = self.state_size + critics_size
        self.has_memory = self.joint_state_size > 0

    def forward(
        self,
        observation: Observation,
        joint_state: Tensor,
        first: Tensor,
        _samples: Tensor | None = None,
    ) -> Outputs:
        """Values are [T, N, A]. Features are a list, with a tensor[T, N, G, D] for each group."""
        encoded, state = self.encoder(observation), joint_state[:, : self.state_size]
        ys, state = self._run(self.actors, encoded, observation, state, first)
        encoded = self.critic_encoder(observation) if self.critic_encoder else encoded
        values, critic_state = self._critique(encoded, observation, joint_state, first)
        state = torch.cat([state, critic_state], dim=-1)
        return Outputs(self.head(ys, observation.mask), values, state, cast(Tensor, ys))

    def values(self, observation: Observation, joint_state: Tensor, first: Tensor) -> Tensor:
        """Run the critics alone."""
        encoded = (self.critic_encoder or self.encoder)(observation)
        return self._critique(encoded, observation, joint_state, first)[0]

    def act(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        observation = observation.at(None)
        ys, state = self._run(
            self.actors, self.encoder(observation), observation, state, first[None]
        )
        sample = self.head.sample(self.head(ys, observation.mask)[0], deterministic)
        return self.head.to_action(sample), state

    def remember(self, state: Tensor, action: Tensor) -> Tensor:
        """A team's state holds no action."""
        return state

    def update_statistics(self, observation: Observation) -> None:
        for encoder in filter(None, (self.encoder, self.critic_encoder)):
            encoder.update(observation)
        if self.privileged is not None and observation.privileged is not None:
            self.privileged.update(observation.privileged)

    def trained_parameters(self) -> list[Tensor]:
        return list(self.parameters())

    def _critique(
        self, encoded: list[Tensor], observation: Observation, joint_state: Tensor, first: Tensor
    ) -> tuple[Tensor, Tensor]:
        if self.is_joint:
            shared = self._shared_view(encoded, observation).unsqueeze(-2)
            encoded = [torch.cat([x, shared.expand(*x.shape[:-1], -1)], dim=-1) for x in encoded]
        state = joint_state[:, self.state_size :]
        ys, state = self._run(self.critics, encoded, observation, state, first)
        values = [head(y) for head, y in zip(self.value_heads, ys, strict=True)]
        return self.roster.join(values), state

    def _shared_view(self, encoded: list[Tensor], observation: Observation) -> Tensor:
        if self.privileged is None:
            view = self.roster.join(encoded)
        else:
            view = self.privileged(observation.privileged)
        if observation.in_play is None:
            return torch.cat([view, view.new_zeros(*view.shape[:-1], len(self.roster.places))], -1)
        return torch.cat([view, (~observation.in_play).float()], dim=-1)

    def _run(
        self, cores: Any, xs: list[Tensor], observation: Observation, state: Tensor, first: Tensor
    ) -> tuple[list[Tensor], Tensor]:
        sizes = [own.core.state_size for own in cores]
        states = self.roster.split(state, sizes) if any(sizes) else [state] * len(sizes)
        parts = zip(cores, xs, states, self.roster.split_scalars(observation.in_play), strict=True)
        outputs = [core(x, own, first, here, observation.elapsed) for core, x, own, here in parts]
        ys, last_states = zip(*outputs, strict=True)
        return list(ys), self.roster.join(last_states) if any(sizes) else state


def _by_group(spec: TaskSpec, joint_space: Any, roster: Roster) -> list[Any]:
    return [joint_space[spec.agents[group[0]]] for group in roster.groups]


def _unless_out(values: Tensor, in_play: Tensor | None) -> Tensor:
    return values if in_play is None else values * in_play.unsqueeze(-1)
