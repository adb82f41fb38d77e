"""An actor-critic in the form that PPO's compiled kernels take: views of one flat weight vector."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array
from torch import nn

from rl_runner.backends import ltc_cpu, mlp_cpu, ppo_cpu, ppo_ltc_cpu
from rl_runner.backends.ppo_ltc_cpu import Sequences
from rl_runner.backends.standardize import standardize
from rl_runner.networks.actor_critic import ActorCritic
from rl_runner.networks.heads import CategoricalHead, GaussianHead
from rl_runner.networks.ltc import Ltc
from rl_runner.networks.mlp import FeedForward
from rl_runner.networks.normalizers import Normalizer
from rl_runner.networks.tower import Tower

WIDEST = 128  # wider layers outgrow the CPU's first cache, and PyTorch is then faster


def has_kernels(policy: ActorCritic) -> bool:
    """An MLP or LTC actor and an MLP critic, on vectors, for a Box or for one choice."""
    towers: list[Any] = [policy.actor, policy.critic]
    if not all(isinstance(t, Tower) and not list(t.encoder.parameters()) for t in towers):
        return False
    if isinstance(policy.head, CategoricalHead) and len(policy.head.columns) > 1:
        return False
    linear = [layer for layer in policy.modules() if isinstance(layer, nn.Linear)]
    actor, critic = (tower.core for tower in towers)
    small = max(max(layer.weight.shape) for layer in linear) <= WIDEST
    return small and (type(actor) is Ltc or _is_plain_mlp(actor)) and _is_plain_mlp(critic)


def _is_plain_mlp(core: nn.Module) -> bool:
    kinds = {type(layer) for layer in core.layers} if type(core) is FeedForward else {None}
    return kinds <= {nn.Linear, nn.ReLU} or kinds <= {nn.Linear, nn.Tanh}


def _mlp(core: Any, last: Any, weights: Array) -> mlp_cpu.Mlp:
    linear = [*core.layers[::2], last]
    sizes = np.array([linear[0].in_features, *(layer.out_features for layer in linear)])
    return mlp_cpu.Mlp(weights, sizes, any(type(layer) is nn.ReLU for layer in core.layers))


class CompiledActorCritic:
    """`weights` joins those of `ActorCritic.weights_by_side`, and changes in place."""

    def __init__(self, policy: Any, weights: Array) -> None:
        head, gaussian = policy.head, isinstance(policy.head, GaussianHead)
        spreads = len(head.log_std) if gaussian else 0
        actor_size = sum(own.numel() for own in policy.weights_by_side()[0])
        self.parts = slice(spreads), slice(spreads, actor_size), slice(actor_size, None)
        self.log_std, actor, critic = (weights[part] for part in self.parts)
        core, last = policy.actor.core, head.mean if gaussian else head.logits
        self.actor = (
            LtcActor(core, last, actor) if type(core) is Ltc else MlpActor(core, last, actor)
        )
        self.critic = _mlp(policy.critic.core, policy.value_head, critic)
        self.actor_reader, self.critic_reader = Reader(policy.actor), Reader(policy.critic)

    def refresh(self) -> None:
        """Take in whatever else a checkpoint or an update of the statistics may have changed."""
        self.actor_reader.refresh()
        self.critic_reader.refresh()
        if isinstance(self.actor, LtcActor):
            self.actor.rewire()
        self.actor.refresh()


class Reader:
    """A tower's `read`."""

    def __init__(self, tower: Tower) -> None:
        self.privileged = tower.privileged is not None
        self.normalizers = [part for part in tower.modules() if isinstance(part, Normalizer)]

    def refresh(self) -> None:
        parts = [
            torch.stack([n.shift, n.scale, n.limit.expand_as(n.shift)]) for n in self.normalizers
        ]
        self.statistics = torch.cat(parts, dim=1).numpy()

    def __call__(self, features: Any, privileged: Any) -> Array:
        x = np.concatenate([features, privileged], axis=1) if self.privileged else features
        if x.shape[1] != self.statistics.shape[1]:  # the kernels check no index
            raise ValueError(
                f"The task gave {x.shape[1]} features, not {self.statistics.shape[1]}."
            )
        return standardize(np.ascontiguousarray(x, np.float32), self.statistics)


class MlpActor:
    def __init__(self, core: nn.Module, last: nn.Linear, weights: Array) -> None:
        self.mlp = _mlp(core, last, weights)

    def refresh(self) -> None:
        """Called after the weights change."""

    def act(self, seen: Sequences) -> tuple[Array, Array]:
        """The head's outputs[N, A], and the next state."""
        return mlp_cpu.forward(self.mlp, seen.x), seen.state

    def gradient(self, seen: Sequences, rows: Array, *others: Any) -> None:
        ppo_cpu.actor_gradient(self.mlp, seen.x, rows.ravel(), *others)

    def unconstrain(self, d_weights: Array) -> None:
        """Turn what `gradient` wrote into the gradient of the weights themselves."""


class LtcActor:
    def __init__(self, core: Ltc, last: nn.Linear, weights: Array) -> None:
        self.core, self.weights, units = core, weights, core.state_size
        sensory, recurrent = len(core.sensory.source), len(core.recurrent.source)
        self.shapes = [
            *((2, len(core.input_scale)), (2, core.output_size)),
            *((3, units), (4, sensory), (4, recurrent)),
            *(tuple(last.weight.shape), (last.out_features,)),
        ]
        self.values, self.positive = np.empty_like(weights), np.zeros(len(weights), bool)
        _, _, neurons, *synapses, _, _ = self._split(self.positive)
        neurons[:2] = synapses[0][0] = synapses[1][0] = True  # these pass through a softplus
        self.tables = self._split(self.values)

    def rewire(self) -> None:
        units = range(self.core.state_size + 1)
        self.wiring = [
            (synapses.source.numpy(), synapses.target.numpy().searchsorted(units))
            for synapses in (self.core.sensory, self.core.recurrent)
        ]

    def refresh(self) -> None:
        self.values[:] = self.weights
        np.logaddexp(self.weights, 0, out=self.values, where=self.positive)
        sensing, moving, neurons, *synapses, weight, bias = self.tables
        sensory, recurrent = (
            ltc_cpu.Synapses(table.T.copy(), *wiring)
            for table, wiring in zip(synapses, self.wiring, strict=True)
        )
        circuit = ltc_cpu.Circuit(neurons.T.copy(), sensory, recurrent)
        self.actor = ppo_ltc_cpu.Actor(circuit, self.core.unfolds, sensing, moving, weight, bias)

    def act(self, seen: Sequences) -> tuple[Array, Array]:
        return ppo_ltc_cpu.act(self.actor, seen)

    def gradient(self, seen: Sequences, rows: Array, *others: Any) -> None:
        ppo_ltc_cpu.gradient(self.actor, seen, rows, *others)

    def unconstrain(self, d_weights: Array) -> None:
        d_weights[self.positive] *= -np.expm1(-self.values[self.positive])  # the softplus's slope

    def _split(self, flat: Array) -> list[Array]:
        pieces = np.split(flat, np.cumsum([np.prod(shape) for shape in self.shapes])[:-1])
        return [piece.reshape(shape) for piece, shape in zip(pieces, self.shapes, strict=True)]
