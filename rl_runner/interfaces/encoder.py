"""What turns an observation into features, before any core."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from gymnasium import Space
from torch import Tensor, nn

from rl_runner.settings import setting


class Encoder(nn.Module, ABC):
    output_size: int

    @abstractmethod
    def forward(self, features: Tensor) -> Tensor:
        """Map flat raw features[..., D], which may be bytes, to floats[..., output_size]."""

    def update(self, features: Tensor) -> None:
        """Take features[..., D] into any running statistics."""


@dataclass
class EncoderConfig(ABC):
    kind: str = setting("", "The schema that this section follows.")
    shared: bool = setting(
        True, "PPO's actor and critic read one encoder if true, and have one each if false."
    )

    @abstractmethod
    def build(self, space: Space[Any]) -> Encoder: ...
