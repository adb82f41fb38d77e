"""`network=normed_mlp`: blocks of a linear layer, a norm and an activation."""

from dataclasses import dataclass

from torch import nn

from rl_runner.interfaces import Core, CoreConfig
from rl_runner.networks.mlp import ACTIVATIONS, FeedForward
from rl_runner.settings import setting

NORMS = {"rms": nn.RMSNorm, "layer": nn.LayerNorm, "none": nn.Identity}


@dataclass
class NormedMlpConfig(CoreConfig):
    width: int = setting(64, "Of each block.", low=1)
    depth: int = setting(2, "Blocks; in REPPO, the actor's.", low=1)
    encoder_depth: int = setting(1, "Blocks in the encoder of REPPO's critic.", low=1)
    head_depth: int = setting(1, "Blocks in each head of REPPO's critic.", low=1)
    activation: str = setting("silu", "Applied last in each block.", choices=tuple(ACTIVATIONS))
    norm: str = setting("rms", "Applied before it.", choices=tuple(NORMS))

    def build(self, input_size: int) -> Core:
        layers = []
        for inputs in [input_size] + [self.width] * (self.depth - 1):
            norm, activation = NORMS[self.norm](self.width), ACTIVATIONS[self.activation]()
            layers += [nn.Linear(inputs, self.width), norm, activation]
        return FeedForward(layers, self.width)

    @property
    def recurrent(self) -> bool:
        return False
