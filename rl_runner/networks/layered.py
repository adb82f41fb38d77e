"""The layers around a core, which `network.before` and `network.after` ask for."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from rl_runner.interfaces import Core, CoreConfig, Layout
from rl_runner.networks.layers import orthogonal_linear


@dataclass
class LayeredConfig(Layout, CoreConfig):
    """A core's config that has the keys of a `Layout` beside its own."""

    @abstractmethod
    def build_core(self, input_size: int) -> Core:
        """Make the core alone."""

    def build(self, input_size: int) -> Core:
        return with_layers(self, self.build_core, input_size)

    @property
    def layout(self) -> Layout:
        return self


def with_layers(layout: Layout, build_core: Callable[[int], Core], input_size: int) -> Core:
    if not layout.before and not layout.after:
        return build_core(input_size)
    return Layered(layout, build_core, input_size)


def tanh_layers(input_size: int, widths: list[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([input_size, *widths]):
        layers += [orthogonal_linear(inputs, outputs, gain=1.0), nn.Tanh()]
    return nn.Sequential(*layers)


class Layered(Core):
    """The layers after the core also read the input, so the core need only supply the memory.

    A shared core stops short of those layers, because actor and critic each have their own.
    """

    def __init__(self, layout: Layout, build_core: Callable[[int], Core], input_size: int) -> None:
        super().__init__()
        self.before = tanh_layers(input_size, layout.before)[:-1]  # A core squashes its own input.
        self.core = build_core([input_size, *layout.before][-1])
        self.passes_input = bool(layout.after)
        joined_size = self.core.output_size + self.passes_input * input_size
        after = [] if layout.shared else layout.after
        self.after = tanh_layers(joined_size, after)
        self.output_size = [joined_size, *after][-1]
        self.state_size, self.uses_elapsed = self.core.state_size, self.core.uses_elapsed

    def forward(
        self, x: Tensor, state: Tensor, first: Tensor, elapsed: Tensor
    ) -> tuple[Tensor, Tensor]:
        y, state = self.core(self.before(x), state, first, elapsed)
        return self.after(torch.cat([y, x], dim=-1) if self.passes_input else y), state
