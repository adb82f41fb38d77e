"""The body of a network. In shapes, N counts envs and T counts steps."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from rl_runner.settings import setting


class Core(nn.Module, ABC):
    """The body of a network. Its memory is an argument, which is zero when an episode starts."""

    state_size: int  # This is 0 for a feed-forward network.
    output_size: int
    uses_elapsed = True  # An export asks for `elapsed` if a core with a state sets this.

    @abstractmethod
    def forward(
        self, x: Tensor, state: Tensor, first: Tensor, elapsed: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Map x[T, N, D] and state[N, state_size] to y[T, N, output_size] and the last state.

        The state is zeroed before each step where first[T, N] is set. elapsed[T, N] is as in
        `Observation`.
        """

    def feed_forward(self, x: Tensor) -> Tensor:
        """Map x[N, D] to y[N, output_size], for a core with no state."""
        elapsed = x.new_ones(1, len(x))
        return self(x[None], x.new_zeros(len(x), 0), elapsed.bool(), elapsed)[0][0]


@dataclass(kw_only=True)
class Layout:
    """What surrounds a core, whichever core it is."""

    before: list[int] = setting(
        [], "The widths of layers before the core. All but the last end in tanh.", low=1
    )
    after: list[int] = setting(
        [], "The widths of tanh layers after the core, which also read the observation.", low=1
    )
    previous_action: bool = setting(
        False,
        "The network reads its own last action beside the observation, in algo=ppo, flash_sac and "
        "sac_discrete.",
    )
    shared: bool = setting(
        False, "PPO's actor and critic share one core, and each has its own layers after it."
    )


@dataclass
class CoreConfig(ABC):
    whole_network: ClassVar[bool] = False  # It reads raw features, and serves actor and critic.

    kind: str = setting("", "The schema that this section follows.")

    @abstractmethod
    def build(self, input_size: int) -> Core: ...

    @property
    def recurrent(self) -> bool:
        return True

    @property
    def layout(self) -> Layout:
        return Layout()
