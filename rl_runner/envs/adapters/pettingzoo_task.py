"""`env=pettingzoo`: any PettingZoo parallel task."""

from dataclasses import dataclass

from rl_runner.envs.adapters.gym_batch import GymBatch, OutsideTaskConfig
from rl_runner.envs.adapters.gym_group import Recipe
from rl_runner.envs.adapters.script import script_definitions
from rl_runner.envs.adapters.team import Team
from rl_runner.errors import UserError, require_extra
from rl_runner.interfaces import BatchedEnv
from rl_runner.settings import setting
from rl_runner.user_code import blaming, built, find_maker, targets_in

READY_IDS = ("mpe2.simple_spread_v4", "mpe2.simple_speaker_listener_v4")  # These need no trust.


@dataclass
class PettingZooConfig(OutsideTaskConfig):
    id: str = setting("", "This names a module with a parallel_env function, or MODULE:FUNCTION.")
    use_state: bool = setting(
        True,
        "Give a joint critic the task's state(), if it has one that is not a picture.",
        before=False,
        training_only=True,
    )

    def __post_init__(self) -> None:
        if not self.id:
            raise UserError("env=pettingzoo needs an id, as in env.id=my_module.")

    def build(self, num_envs: int, training: bool) -> BatchedEnv:
        recipe = Recipe(self.make_one, training=training, legacy=self.legacy)
        if self.vectorize == "subproc":
            targets = [".".join(self._maker()), *targets_in(self.kwargs)]
            recipe = recipe._replace(prepare=script_definitions("", targets))
        return GymBatch(recipe, num_envs, self)

    def make_one(self) -> Team:
        from pettingzoo import AECEnv

        module, function = self._maker()
        if module.partition(".")[0] == "mpe2":
            require_extra(self.id, "mpe", "mpe2")
        maker = find_maker(f"{module}:{function}")
        with blaming(f"Cannot make {self.id}"):
            made = maker(**self.kwargs if self.legacy else built(self.kwargs))
            if isinstance(made, AECEnv):
                raise UserError(f"{self.id} takes turns. Name a parallel environment instead.")
            return Team(made, self.use_state)

    def _maker(self) -> tuple[str, str]:
        module, _, function = self.id.partition(":")
        return module, function or "parallel_env"
