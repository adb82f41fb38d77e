"""`env=gym`: any Gymnasium task, registered or not, with the user's arguments and wrappers."""

import logging
import sys
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import DependencyNotInstalled, DeprecatedEnv, UnregisteredEnv
from gymnasium.wrappers import TransformObservation

from rl_runner.adapters.config import SingleAgentConfig
from rl_runner.adapters.env_group import Recipe
from rl_runner.adapters.families import register_family, without_text
from rl_runner.adapters.gym_batch import GymBatch
from rl_runner.adapters.hosted import VectorizedConfig
from rl_runner.adapters.script import registered_specs, script_definitions
from rl_runner.adapters.unregistered import make_unregistered
from rl_runner.adapters.vector_task import native_batch
from rl_runner.adapters.wrappers import Scorekeeper, Unhidden
from rl_runner.errors import UserError, missing_extra, suggest
from rl_runner.interfaces import BatchedEnv
from rl_runner.settings import setting
from rl_runner.spaces import leaves
from rl_runner.user_code import (
    blaming,
    built,
    find_maker,
    import_user_module,
    is_handed,
    targets_in,
)

log = logging.getLogger(__name__)

EXTRAS = ("box2d", "mujoco")


@dataclass
class GymConfig(SingleAgentConfig, VectorizedConfig):
    id: str = setting(
        "",
        "A registered id, or MODULE:NAME, where the name is a class or a function that makes one "
        "env, or an id that the module registers.",
    )
    vectorize: str = setting(
        "sync",
        "`sync` steps the envs in the training process, `subproc` in worker processes, and "
        "`native` by the task's own vector form.",
        choices=("sync", "subproc", "native"),
        incidental=True,
    )
    hidden_entries: list[int] = setting(
        [],
        "These entries of a vector observation are set to zero. A teacher still sees them.",
        low=0,
    )
    stagger: bool = setting(
        False,
        "Cut each env's first training episode at random, so time limits do not coincide.",
        training_only=True,
    )

    def __post_init__(self) -> None:
        if not self.id:
            raise UserError(
                "env=gym needs an id, as in env.id=CartPole-v1 or env.id=module:MyTask."
            )
        super().__post_init__()
        for key in ("hidden_entries", "stagger") if self.vectorize == "native" else ():
            if getattr(self, key):
                raise UserError(
                    f"env.{key} acts on single envs, and env.vectorize=native has none. Leave out "
                    "one of the two, or wrap the vector form in a function for env=vector."
                )

    def prepare(self) -> None:
        super().prepare()
        module, _, name = self.id.rpartition(":")
        if module and name.isidentifier() and not is_handed(self.id):
            import_user_module(module)
            own = getattr(sys.modules[module], name, None)
            made_by = [spec.entry_point for spec in registered_specs(name).values()]
            if own and made_by and not any(each is own or module in str(each) for each in made_by):
                log.warning(
                    f"{name} is also a registered id, so that task is trained on, and not the "
                    f"{name} of {module}. If you meant your own, give it another name."
                )

    def build(self, num_envs: int, training: bool) -> BatchedEnv:
        if self.vectorize == "native":
            return native_batch(self, self.id, num_envs, training)
        make, stagger = partial(self.make_one, training), self.stagger and training
        recipe = Recipe(make, self.metric_keys, stagger=stagger, training=training)
        if self.vectorize == "subproc":
            targets = [
                self.id.replace(":", "."),
                *targets_in([self.wrapper_arguments(), self.kwargs]),
            ]
            definitions = script_definitions(self.id.rpartition(":")[2], targets)
            recipe = recipe._replace(prepare=definitions)
        return GymBatch(recipe, num_envs, self)

    def make_one(self, training: bool = True) -> gymnasium.Env[Any, Any]:
        env = self._make_task()
        if self.hidden_entries:
            env = _hide(Unhidden(env) if self.for_teacher else env, self.hidden_entries)
        return without_text(self.wrapped(env, training))

    def wrap_for_training(self, env: Any, arguments: dict[str, Any]) -> Any:
        if self.vectorize == "native":
            return self.wrap(env, arguments)
        wrapped = self.wrap(Scorekeeper(env), arguments)
        # The bounds of an observation change nothing for a policy, but its shape does.
        shapes = [[part.shape for _, part in leaves(e.observation_space)] for e in (env, wrapped)]
        if shapes[0] != shapes[1] or env.action_space != wrapped.action_space:
            raise UserError(
                f"The wrapper {arguments['_target_']} changes the task's spaces, so evaluation "
                "needs it too. Remove its training_only."
            )
        return wrapped

    def _make_task(self) -> gymnasium.Env[Any, Any]:
        module, _, name = self.id.rpartition(":")
        if module and not is_handed(self.id):
            import_user_module(module)
        register_family(name)
        kwargs = built(self.kwargs)
        names_code = module and name.replace(".", "").isidentifier() and not registered_specs(name)
        if is_handed(self.id) or names_code:
            with blaming(f"Cannot make {name}"):
                return make_unregistered(name, find_maker(self.id), kwargs)
        with blaming(f"Cannot make {self.id}"):
            try:
                # Our own checks replace Gymnasium's, and name what is wrong without a traceback.
                return gymnasium.make(name, **{"disable_env_checker": True, **kwargs})
            except (UnregisteredEnv, DeprecatedEnv):
                hint = suggest(name, gymnasium.registry, most=3)
                own = "" if module else " For a task of your own, write env.id=MODULE:NAME."
                raise UserError(f"Unknown env.id={self.id}.{hint}{own}") from None
            except DependencyNotInstalled as error:
                for extra in EXTRAS:
                    if extra in str(error).lower():
                        raise missing_extra(self.id, extra) from None
                raise


def _hide(env: gymnasium.Env[Any, Any], entries: list[int]) -> gymnasium.Env[Any, Any]:
    space = env.observation_space
    if space.shape is None or len(space.shape) != 1 or max(entries) >= space.shape[0]:
        raise UserError(f"env.hidden_entries={entries} are not all entries of {space}.")
    shown = ~np.isin(range(space.shape[0]), entries)
    return TransformObservation(env, lambda observation: observation * shown, space)
