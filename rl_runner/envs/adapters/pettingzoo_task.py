"""`env=pettingzoo`: any PettingZoo parallel task."""

import sys
from dataclasses import dataclass, replace
from typing import Any

from rl_runner.envs.adapters.gym_batch import GymBatch, VectorizedConfig
from rl_runner.envs.adapters.gym_group import Recipe
from rl_runner.envs.adapters.team import Team
from rl_runner.errors import UserError, require_extra
from rl_runner.interfaces import BatchedEnv, TaskConfig
from rl_runner.settings import setting
from rl_runner.user_code import blaming, import_user_module

READY_IDS = ("mpe2.simple_spread_v4", "mpe2.simple_speaker_listener_v4")  # these need no trust


@dataclass
class PettingZooConfig(VectorizedConfig):
    id: str = setting("", "A module with a parallel_env function, or MODULE:FUNCTION.")
    kwargs: dict[str, Any] = setting({}, "Arguments of that function.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.id:
            raise UserError("env=pettingzoo needs an id, as in env.id=my_module.")

    def build(self, num_envs: int, training: bool) -> BatchedEnv:
        return GymBatch(Recipe(self.make_one), num_envs, self)

    def for_drawing(self) -> TaskConfig:
        return replace(self, kwargs=self.kwargs | {"render_mode": "rgb_array"})

    def make_one(self) -> Team:
        from pettingzoo import AECEnv

        module, _, function = self.id.partition(":")
        if module.partition(".")[0] == "mpe2":
            require_extra(self.id, "mpe", "mpe2")
        import_user_module(module)
        with blaming(f"Cannot make {self.id}"):
            made = getattr(sys.modules[module], function or "parallel_env")(**self.kwargs)
            if isinstance(made, AECEnv):
                raise UserError(f"{self.id} takes turns. Name a parallel environment instead.")
            return Team(made)
