"""`env=gym`: any registered Gymnasium task, with the user's arguments and wrappers."""

from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import DependencyNotInstalled, DeprecatedEnv, UnregisteredEnv
from gymnasium.wrappers import TransformObservation

from rl_runner.envs.adapters.gym_batch import GymBatch, VectorizedConfig
from rl_runner.envs.adapters.gym_group import Recipe
from rl_runner.errors import UserError, missing_extra, suggest
from rl_runner.interfaces import BatchedEnv, Episodes, Metrics, TaskConfig
from rl_runner.settings import setting
from rl_runner.user_code import blaming, constructor, import_user_module

EXTRAS = ("box2d", "mujoco")


@dataclass
class GymConfig(VectorizedConfig):
    training_keys = ("num_envs", "stagger")

    id: str = setting("", "A registered id, or MODULE:ID to import the module that registers it.")
    kwargs: dict[str, Any] = setting({}, "Arguments of gymnasium.make.")
    wrappers: list[Any] = setting(
        [], "Innermost first: dotted names, or mappings with a _target_ and its arguments."
    )
    info_metrics: list[str] = setting(
        ["is_success"], "Keys of an episode's last `info` that become metrics."
    )
    hidden_entries: list[int] = setting([], "Entries of a vector observation to zero.", low=0)
    stagger: bool = setting(
        False, "Cut each copy's first training episode at random, so time limits do not coincide."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.id:
            raise UserError(
                "env=gym needs an id, as in env.id=CartPole-v1 or env.id=module:Task-v0."
            )
        if taken := {"return", "length"} & set(self.info_metrics):
            raise UserError(f"env.info_metrics cannot hold {taken.pop()}: that name is our own.")
        for wrapper in self.wrappers:
            if not isinstance(
                wrapper.get("_target_") if isinstance(wrapper, dict) else wrapper, str
            ):
                raise UserError(
                    f"env.wrappers holds {wrapper}. Each must be a dotted name, or a mapping like "
                    "{_target_: gymnasium.wrappers.FrameStackObservation, stack_size: 4}."
                )

    def build(self, num_envs: int, training: bool) -> BatchedEnv:
        metrics = {"success_rate" if key == "is_success" else key: key for key in self.info_metrics}
        recipe = Recipe(self.make_one, metrics, stagger=self.stagger and training)
        return GymTaskBatch(recipe, num_envs, self)

    def for_drawing(self) -> TaskConfig:
        return replace(self, kwargs=self.kwargs | {"render_mode": "rgb_array"})

    def make_one(self) -> gymnasium.Env[Any, Any]:
        env = self._make_registered()
        if self.hidden_entries:
            env = _hide(env, self.hidden_entries)
        for wrapper in self.wrappers:
            arguments = wrapper if isinstance(wrapper, dict) else {"_target_": wrapper}
            with blaming(f"Cannot apply the wrapper {arguments['_target_']}"):
                env = constructor(arguments["_target_"], arguments)(env)
        return env

    def _make_registered(self) -> gymnasium.Env[Any, Any]:
        module, _, name = self.id.rpartition(":")
        if module:
            import_user_module(module)
        with blaming(f"Cannot make {self.id}"):
            try:
                # Our own checks run at every step, and name what is wrong without a traceback.
                return gymnasium.make(name, **{"disable_env_checker": True, **self.kwargs})
            except (UnregisteredEnv, DeprecatedEnv):
                hint = suggest(name, gymnasium.registry, most=3)
                own = "" if module else " For a task of your own, write env.id=MODULE:ID."
                raise UserError(f"Unknown env.id={self.id}.{hint}{own}") from None
            except DependencyNotInstalled as error:
                for extra in EXTRAS:
                    if extra in str(error).lower():
                        raise missing_extra(self.id, extra) from None
                raise


class GymTaskBatch(GymBatch):
    def summarize(self, values: Episodes) -> Metrics:
        """`is_success` is asked of every task, so its absence is not worth reporting."""
        if np.isnan(values.get("success_rate", 0.0)).all():
            values = {
                name: by_episode for name, by_episode in values.items() if name != "success_rate"
            }
        return super().summarize(values)


def _hide(env: gymnasium.Env[Any, Any], entries: list[int]) -> gymnasium.Env[Any, Any]:
    space = env.observation_space
    if space.shape is None or len(space.shape) != 1 or max(entries) >= space.shape[0]:
        raise UserError(f"env.hidden_entries={entries} are not all entries of {space}.")
    shown = ~np.isin(range(space.shape[0]), entries)
    return TransformObservation(env, lambda observation: observation * shown, space)
