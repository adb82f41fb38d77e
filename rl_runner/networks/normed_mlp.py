"""`network=normed_mlp`: blocks of a linear layer, a norm and an activation."""

from dataclasses import dataclass

from torch import nn

from rl_runner.interfaces import Core
from rl_runner.networks.layered import LayeredConfig
from rl_runner.networks.mlp import ACTIVATIONS, FeedForward
from rl_runner.settings import setting

DEEPEST = 1000
NORMS = {"rms": nn.RMSNorm, "layer": nn.LayerNorm, "none": nn.Identity}


@dataclass
class NormedMlpConfig(LayeredConfig):
    width: int = setting(64, "The width of each block.", low=1)
    depth: int = setting(
        2, "The number of blocks. In REPPO, those of the actor.", low=1, high=DEEPEST
    )
    encoder_depth: int = setting(
        1, "The blocks in the encoder of REPPO's critic.", low=1, high=DEEPEST
    )
    head_depth: int = setting(1, "The blocks in each head of REPPO's critic.", low=1, high=DEEPEST)
    activation: str = setting(
        "silu", "The activation that ends each block.", choices=tuple(ACTIVATIONS)
    )
    norm: str = setting("rms", "The norm before each activation.", choices=tuple(NORMS))

    def build_core(self, input_size: int) -> Core:
        layers = []
        for inputs in [input_size] + [self.width] * (self.depth - 1):
            norm, activation = NORMS[self.norm](self.width), ACTIVATIONS[self.activation]()
            layers += [nn.Linear(inputs, self.width), norm, activation]
        return FeedForward(layers, self.width)

    @property
    def recurrent(self) -> bool:
        return False
