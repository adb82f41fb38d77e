"""`env=trictrac`: the task's settings, and the opponent that the run must find for it."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from rl_runner.envs.trictrac.batch import TrictracBatch
from rl_runner.envs.trictrac.players import PLAYERS
from rl_runner.envs.trictrac.positions import POSITIONS
from rl_runner.envs.trictrac.settings import TrictracSettings
from rl_runner.interfaces import (
    SELF_PLAY,
    BatchedEnv,
    BoardSpec,
    NativeTaskConfig,
    SelfPlayConfig,
    TaskConfig,
    TaskSpec,
)


@dataclass
class TrictracConfig(SelfPlayConfig, TrictracSettings, NativeTaskConfig):
    built_in: ClassVar[tuple[str, ...]] = PLAYERS

    def build(self, num_envs: int, training: bool) -> BatchedEnv:
        rival = self.rival(self.opponent, deterministic=True)
        env = TrictracBatch(self, num_envs)
        env.rival = rival
        return env

    def restore_spec(self, stored: TaskSpec) -> TaskSpec:
        values: dict[str, Any] = vars(stored) | {"positions": POSITIONS}
        return BoardSpec(**values)

    def for_selection(self) -> TaskConfig:
        """Self-play is scored against `random`, since a policy beats itself half the time."""
        return replace(self, opponent="random") if self.opponent == SELF_PLAY else self
