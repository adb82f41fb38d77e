"""REPPO's networks: a tanh-squashed Gaussian actor, and a critic that it can be differentiated by.

Here an action runs from -1 to 1, and has A entries.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn
from torch.nn.functional import silu

from rl_runner.agents.reppo.value_heads import HistogramValue, ScalarValue
from rl_runner.interfaces import CoreConfig, Observation, Policy, TaskSpec
from rl_runner.networks.heads import INITIAL_GAIN, Bounds
from rl_runner.networks.layers import LINEAR_GAIN, Stack, orthogonal_linear
from rl_runner.networks.mlp import MlpConfig
from rl_runner.networks.normed_mlp import NormedMlpConfig
from rl_runner.networks.squashed import Gaussian
from rl_runner.networks.tower import Tower

LARGEST_LOG_STD = 4.0

ValueHead = HistogramValue | ScalarValue


class Critic(nn.Module):
    def __init__(
        self,
        spec: TaskSpec,
        core: CoreConfig,
        privileged: bool,
        value_head: Callable[[CoreConfig, int], ValueHead],
    ) -> None:
        super().__init__()
        encoder = head = core
        if isinstance(core, NormedMlpConfig):
            encoder, head = (replace(core, depth=n) for n in (core.encoder_depth, core.head_depth))
        no_layers = MlpConfig(hidden_sizes=[])
        self.reader = Tower(spec, no_layers, spec.privileged_size if privileged else 0)
        self.encoder = encoder.build(self.reader.core.output_size + flatdim(spec.action_space))
        self.width = width = self.encoder.output_size
        self.to_features = orthogonal_linear(width, width, LINEAR_GAIN)
        self.value = value_head(head, width)
        self.predictor = Stack(head, width, width + 1, LINEAR_GAIN)

    def features(self, observation: Observation, action: Tensor) -> Tensor:
        """φ[B, H], from which both heads read."""
        x = torch.cat([self.reader.read(observation), action], dim=-1)
        return self.to_features(self.encoder.feed_forward(x))

    def q(self, features: Tensor) -> Tensor:
        return self.value(silu(features))

    def value_loss(self, features: Tensor, encoded_returns: Tensor) -> Tensor:
        return self.value.loss(silu(features), encoded_returns)

    def predict(self, features: Tensor) -> Tensor:
        """The next step's features, and this one's reward: [B, H + 1]."""
        return self.predictor(silu(features))


class PathwisePolicy(Policy):
    reward_scale: Tensor  # it sets the critic's units, so the two stay together; 0 until known

    def __init__(
        self, spec: TaskSpec, core: CoreConfig, critic: Critic, min_std: float, duals: list[float]
    ) -> None:
        super().__init__()
        self.state_size, self.min_std = 0, min_std
        self.actor = Tower(spec, core)
        outputs = 2 * flatdim(spec.action_space)
        self.head = orthogonal_linear(self.actor.core.output_size, outputs, INITIAL_GAIN)
        self.bounds = Bounds(spec.action_space)  # type: ignore[arg-type]
        self.log_duals = nn.Parameter(torch.tensor(duals).log())  # temperature, KL multiplier
        self.critic = critic
        self.register_buffer("reward_scale", torch.zeros(()))

    def gaussian(self, observation: Observation) -> Gaussian:
        mean, log_std = self.head(self.actor.feed_forward(observation.features)).chunk(2, dim=-1)
        return Gaussian(mean, log_std.clamp_max(LARGEST_LOG_STD).exp() + self.min_std)

    def choose(self, observation: Observation, deterministic: bool) -> Tensor:
        mean, std = self.gaussian(observation)
        return (mean if deterministic else mean.addcmul(std, torch.randn_like(mean))).tanh()

    def act(
        self, observation: Observation, state: Tensor, first: Tensor, deterministic: bool
    ) -> tuple[Tensor, Tensor]:
        return self.bounds(self.choose(observation, deterministic)), state
