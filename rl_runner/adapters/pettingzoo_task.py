"""`env=pettingzoo`: a team that acts at the same time, or a game of two players who take turns."""

import sys
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from rl_runner.adapters.config import OutsideTaskConfig
from rl_runner.adapters.env_group import Recipe
from rl_runner.adapters.game import Game
from rl_runner.adapters.game_batch import GameBatch
from rl_runner.adapters.gym_batch import GymBatch
from rl_runner.adapters.hosted import VectorizedConfig
from rl_runner.adapters.script import script_definitions
from rl_runner.adapters.seeding import forked_generators
from rl_runner.adapters.team import Team
from rl_runner.errors import UserError, require_extra
from rl_runner.interfaces import SELF_PLAY, BatchedEnv, SelfPlayConfig, TaskConfig
from rl_runner.settings import setting
from rl_runner.user_code import (
    blaming,
    built,
    find_maker,
    import_user_module,
    is_handed,
    targets_in,
)

# These need no trust. Each has the extra that brings it, and a module that shows if that is there.
READY_IDS = {
    "mpe2.simple_spread_v4": ("mpe", "mpe2"),
    "mpe2.simple_speaker_listener_v4": ("mpe", "mpe2"),
    "pettingzoo.classic.connect_four_v3": ("games", "pygame"),
    "pettingzoo.classic.tictactoe_v3": ("games", "pygame"),
}


@dataclass
class PettingZooConfig(SelfPlayConfig, OutsideTaskConfig, VectorizedConfig):
    """It is a turn-based game exactly if it has an opponent, which `prepare` sees to."""

    built_in: ClassVar[tuple[str, ...]] = ("random",)

    id: str = setting(
        "",
        "A module with a parallel_env function, or with an env function for a turn-based game, "
        "or else MODULE:FUNCTION.",
    )
    use_state: bool = setting(
        True,
        "Give a team's joint critic the task's state(), if it has one that is not a picture.",
        training_only=True,
    )
    opponent: str | None = setting(
        None,
        "In a turn-based game, the other side is played by `random`, `self`, or the checkpoint at "
        "this path. Null is `self` in such a game.",
        text=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.id:
            raise UserError("env=pettingzoo needs an id, as in env.id=my_module.")

    def prepare(self) -> None:
        super().prepare()
        if self.opponent is None and self._takes_turns():
            self.opponent = SELF_PLAY

    def build(self, num_envs: int, training: bool) -> BatchedEnv:
        recipe = Recipe(partial(self.make_one, training), self.metric_keys, training=training)
        if self.vectorize == "subproc":
            targets = [self._maker_id().replace(":", "."), *targets_in(self.kwargs)]
            recipe = recipe._replace(prepare=script_definitions("", targets))
        if self.opponent is None:
            return GymBatch(recipe, num_envs, self)
        # Two policies that each took their likeliest move would play the same game every time.
        rival = self.rival(self.opponent, deterministic=False)
        env = GameBatch(recipe, num_envs, self)
        env.rival = rival
        return env

    def make_one(self, training: bool = True) -> Any:
        from pettingzoo import AECEnv

        made = self._make()
        if isinstance(made, AECEnv) and self.opponent is None:
            raise UserError(f"{self.id} takes turns, so give env.opponent: random, self or a run.")
        if not isinstance(made, AECEnv) and self.opponent is not None:
            raise UserError(
                f"env.opponent is for turn-based games, and {self.id} gives no AEC environment. "
                "Leave it out, and train all the agents with algo=mappo or algo=ippo."
            )
        with blaming(f"Cannot make {self.id}"):
            if self.opponent is None:
                return Team(made, self.use_state, self.info_metrics, is_scored=not training)
            return Game(made, not training and self.kwargs.get("render_mode") == "rgb_array")

    def for_selection(self) -> TaskConfig:
        """Self-play is scored against `random`, since a policy beats itself half the time."""
        return replace(self, opponent="random") if self.opponent == SELF_PLAY else self

    def game_name(self) -> str | None:
        return None if is_handed(self.id) else self.id.removesuffix(":env").removesuffix(":raw_env")

    def _make(self) -> Any:
        maker = find_maker(self._maker_id())
        with blaming(f"Cannot make {self.id}"):
            return maker(**built(self.kwargs))

    def _maker_id(self) -> str:
        """A module that has both functions is a team, unless an opponent is named."""
        module, _, function = self.id.partition(":")
        if module in READY_IDS or module.partition(".")[0] == "mpe2":
            require_extra(self.id, *READY_IDS.get(module, ("mpe", "mpe2")))
        if function:
            return self.id
        import_user_module(module)
        has_env, has_parallel = (hasattr(sys.modules[module], n) for n in ("env", "parallel_env"))
        is_game = has_env and (self.opponent is not None or not has_parallel)
        return f"{module}:{'env' if is_game else 'parallel_env'}"

    def _takes_turns(self) -> bool:
        """An env is made to find out only where neither its name nor its class tells."""
        from pettingzoo import AECEnv

        if (maker_id := self._maker_id()).endswith(":parallel_env"):
            return False
        maker = find_maker(maker_id)
        if isinstance(kind := getattr(maker, "makes", maker), type):
            return issubclass(kind, AECEnv)
        with forked_generators(0):
            made = self._make()
        if not hasattr(made, "possible_agents"):
            raise UserError(
                f"{self.id} gave {made!r:.100}, which is not a PettingZoo environment. For a "
                "Gymnasium task, use env=gym."
            )
        with closing(made):
            return isinstance(made, AECEnv)
