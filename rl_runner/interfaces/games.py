"""What a board game may offer beyond any task. Only the parts that use it know of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

from torch import Tensor

from rl_runner.errors import UserError, suggest
from rl_runner.interfaces.env import BatchedEnv, Observation, TaskSpec
from rl_runner.interfaces.state import State, Stateful
from rl_runner.settings import setting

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
        """A minibatch of sequences gives packed[T, B, P], which a game sees as one batch."""
        features = self.positions.expand(packed.flatten(0, -2))
        return features.unflatten(0, packed.shape[:-1])


class Opponent(ABC):
    """The other player of a two-player task."""

    @abstractmethod
    def __call__(self, observation: Observation, envs: Tensor, first: Tensor) -> Tensor:
        """Return its action[K] in each of envs[K]. first[K] marks its first move of a game."""

    def before_iteration(self, steps: int) -> None:  # noqa: B027 (optional)
        """Training calls this with the steps that it has taken so far."""

    def lasting_parts(self) -> Mapping[str, Stateful]:
        """Return what to save of it, by name, where the games in play cannot be saved."""
        return {}

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:  # noqa: B027 (optional)
        """Restore what `state_dict` gave."""


class Rival(NamedTuple):
    """A trained opponent that a two-player task needs."""

    source: str  # This is a checkpoint's path, or SELF_PLAY for frozen copies of the learner.
    pool_size: int
    pool_every: int  # This counts steps.
    pool_draw: str = "game"
    against_earlier: bool = True
    deterministic: bool = True  # It takes its likeliest move, and does not sample one.
    game: str | None = None  # A checkpoint must have this `game_name`, if both have one.


@dataclass
class SelfPlayConfig:
    """The keys that every two-player task has, beside its `opponent`."""

    built_in: ClassVar[tuple[str, ...]]  # These name the opponents that the task plays itself.

    pool_size: int = setting(
        8, "Self-play keeps this many frozen copies of the learner.", low=1, training_only=True
    )
    pool_every: int = setting(
        20_000, "Self-play freezes a new copy after this many steps.", low=1, training_only=True
    )
    pool_draw: str = setting(
        "game",
        "Self-play draws one of its copies for each game, or one for all games at each iteration.",
        choices=("game", "iteration"),
        training_only=True,
    )
    against_earlier: bool = setting(
        True,
        "Self-play chooses its best checkpoint against earlier ones, as well as against `random`.",
        training_only=True,
    )

    def game_name(self) -> str | None:
        """Tell this game from others that have the same spaces, if anything can."""
        return None

    def rival(self, opponent: str, deterministic: bool) -> Rival | None:
        """Return the trained opponent that a name stands for, or None for a built-in one."""
        if opponent in self.built_in:
            return None
        if opponent != SELF_PLAY and not (opponent and Path(opponent).expanduser().exists()):
            names = (*self.built_in, SELF_PLAY)
            raise UserError(
                f"env.opponent={opponent} is none of {', '.join(names)}, and there is no run "
                f"folder or checkpoint at that path.{suggest(opponent, names)}"
            )
        return Rival(
            source=opponent,
            pool_size=self.pool_size,
            pool_every=self.pool_every,
            pool_draw=self.pool_draw,
            against_earlier=self.against_earlier,
            deterministic=deterministic,
            game=self.game_name(),
        )


class TwoPlayerEnv(BatchedEnv):
    """If it names a `rival`, it must be given that `opponent` before its first reset."""

    rival: Rival | None = None
    opponent: Opponent | None = None

    def before_iteration(self, steps: int) -> None:
        if self.opponent:
            self.opponent.before_iteration(steps)
