"""What a board game may offer beyond any task. Only the parts that use it know of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from rl_runner.interfaces.env import BatchedEnv, Observation, TaskSpec
from rl_runner.interfaces.state import State

SELF_PLAY = "self"


class Positions(NamedTuple):
    """What a board game can tell from its features alone.

    Features for each legal action are made when they are needed, since storing them, padded to the
    number of actions, would take gigabytes.
    """

    afterstate_size: int
    compact: Callable[[Tensor], Tensor]  # It maps features[N, D] to a few bytes each.
    expand: Callable[[Tensor], Tensor]  # It maps those back.
    # It maps (features[N, D], rows[K], actions[K]) to where each leads, as [K, afterstate_size].
    afterstates: Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class BoardSpec(TaskSpec):
    positions: Positions = field(kw_only=True)

    def pack(self, features: Tensor) -> Tensor:
        return self.positions.compact(features)

    def unpack(self, packed: Tensor) -> Tensor:
        return self.positions.expand(packed)


class Opponent(ABC):
    """The other player of a two-player task."""

    @abstractmethod
    def __call__(self, observation: Observation, envs: Tensor, first: Tensor) -> Tensor:
        """Return its action[K] in each of envs[K]. first[K] marks its first move of a game."""

    def before_iteration(self, steps: int) -> None:  # noqa: B027 (optional)
        """Training calls this with the steps that it has taken so far."""

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:  # noqa: B027 (optional)
        """Restore what `state_dict` gave."""


class Rival(NamedTuple):
    """A trained opponent that a two-player task needs."""

    source: str  # This is a checkpoint's path, or SELF_PLAY for frozen copies of the learner.
    pool_size: int
    pool_every: int  # This counts steps.


class TwoPlayerEnv(BatchedEnv):
    """If it names a `rival`, it must be given that `opponent` before its first reset."""

    rival: Rival | None = None
    opponent: Opponent | None = None

    def before_iteration(self, steps: int) -> None:
        if self.opponent:
            self.opponent.before_iteration(steps)
