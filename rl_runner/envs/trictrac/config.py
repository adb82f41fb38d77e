"""`env=trictrac`: the task's settings, and the opponent that the run must find for it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rl_runner.envs.trictrac.batch import TrictracBatch
from rl_runner.envs.trictrac.players import PLAYERS
from rl_runner.envs.trictrac.positions import POSITIONS
from rl_runner.envs.trictrac.settings import TrictracSettings
from rl_runner.errors import UserError, suggest
from rl_runner.interfaces import (
    SELF_PLAY,
    BatchedEnv,
    BoardSpec,
    NativeTaskConfig,
    Rival,
    TaskConfig,
    TaskSpec,
)
from rl_runner.settings import setting


@dataclass
class TrictracConfig(TrictracSettings, NativeTaskConfig):
    pool_size: int = setting(
        8,
        "Self-play keeps this many frozen copies of the learner.",
        low=1,
        training_only=True,
    )
    pool_every: int = setting(
        20_000, "Self-play freezes a new copy after this many steps.", low=1, training_only=True
    )

    def build(self, num_envs: int, training: bool) -> BatchedEnv:
        names = (*PLAYERS, SELF_PLAY)
        if self.opponent not in names and not Path(self.opponent).expanduser().exists():
            raise UserError(
                f"env.opponent={self.opponent} is none of {', '.join(names)}, and there is no run "
                f"folder or checkpoint at that path.{suggest(self.opponent, names)}"
            )
        env = TrictracBatch(self, num_envs)
        if self.opponent not in PLAYERS:
            env.rival = Rival(self.opponent, self.pool_size, self.pool_every)
        return env

    def restore_spec(self, stored: TaskSpec) -> TaskSpec:
        values: dict[str, Any] = vars(stored) | {"positions": POSITIONS}
        return BoardSpec(**values)

    def for_selection(self) -> TaskConfig:
        """Self-play is scored against `random`, since a policy beats itself half the time."""
        return replace(self, opponent="random") if self.opponent == SELF_PLAY else self
