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

from rl_runner.adapters.families import register_family, without_text
from rl_runner.adapters.gym_batch import GymBatch, OutsideTaskConfig
from rl_runner.adapters.gym_group import Recipe
from rl_runner.adapters.scorekeeper import Scorekeeper
from rl_runner.adapters.script import registered_specs, script_definitions
from rl_runner.adapters.unregistered import make_unregistered
from rl_runner.adapters.vector_task import native_batch
from rl_runner.errors import UserError, missing_extra, suggest
from rl_runner.interfaces import BatchedEnv, Episodes, Metrics
from rl_runner.settings import setting
from rl_runner.spaces import leaves
from rl_runner.user_code import (
    blaming,
    built,
    constructor,
    find_maker,
    import_user_module,
    is_handed,
    targets_in,
)

log = logging.getLogger(__name__)

EXTRAS = ("box2d", "mujoco")
USUAL_METRICS = {"success_rate": "is_success"}
PATIENT_EPISODES = 20  # Training plays this many episodes before it says that a key never comes.


@dataclass
class GymConfig(OutsideTaskConfig):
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
    wrappers: list[Any] = setting(
        [],
        "The wrappers to apply, innermost first. Each is a dotted name, or a mapping of a _target_ "
        "and its arguments. One with training_only: true is left out of evaluation and of scores.",
    )
    info_metrics: list[str] = setting(
        ["is_success"], "These keys of an episode's last `info` become metrics."
    )
    hidden_entries: list[int] = setting(
        [], "These entries of a vector observation are set to zero.", low=0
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
        if taken := {"return", "length"} & set(self.info_metrics):
            raise UserError(f"env.info_metrics cannot hold {taken.pop()}: that name is our own.")
        for key in ("wrappers", "hidden_entries", "stagger") if self.vectorize == "native" else ():
            if getattr(self, key):
                raise UserError(
                    f"env.{key} acts on single envs, and env.vectorize=native has none. Leave out "
                    "one of the two, or wrap the vector form in a function for env=vector."
                )
        for wrapper in self._wrappers():
            if not isinstance(wrapper.get("_target_"), str):
                raise UserError(
                    f"env.wrappers holds {wrapper}. Each must be a dotted name, or a mapping like "
                    "{_target_: gymnasium.wrappers.FrameStackObservation, stack_size: 4}."
                )
            if not isinstance(wrapper.get("training_only", False), bool):
                raise UserError(f"env.wrappers holds {wrapper}. training_only is true or false.")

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
            return native_batch(self.id, num_envs, self.kwargs, self.info_metrics)
        recipe = Recipe(
            partial(self.make_one, training),
            {"success_rate" if key == "is_success" else key: key for key in self.info_metrics},
            stagger=self.stagger and training,
            training=training,
            legacy=self.legacy,
        )
        if self.vectorize == "subproc":
            targets = [self.id.replace(":", "."), *targets_in([self._wrappers(), self.kwargs])]
            definitions = script_definitions(self.id.rpartition(":")[2], targets)
            recipe = recipe._replace(prepare=definitions)
        return GymTaskBatch(recipe, num_envs, self)

    def make_one(self, training: bool = True) -> gymnasium.Env[Any, Any]:
        env = self._make_task()
        if self.hidden_entries:
            env = _hide(env, self.hidden_entries)
        for arguments in self._wrappers():
            if not arguments.pop("training_only", False):
                env = _wrap(env, arguments)
            elif training:
                env = _wrap_for_training(env, arguments)
        return without_text(env)

    def _wrappers(self) -> list[dict[str, Any]]:
        return [dict(w) if isinstance(w, dict) else {"_target_": w} for w in self.wrappers]

    def _make_task(self) -> gymnasium.Env[Any, Any]:
        module, _, name = self.id.rpartition(":")
        if module and not is_handed(self.id):
            import_user_module(module)
        register_family(name)
        kwargs = self.kwargs if self.legacy else built(self.kwargs)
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


class GymTaskBatch(GymBatch):
    def __init__(self, recipe: Recipe, num_envs: int, config: GymConfig) -> None:
        super().__init__(recipe, num_envs, config)
        self.unseen, self.episodes = set(recipe.metrics), 0

    def summarize(self, values: Episodes) -> Metrics:
        """Name each `info` key that never comes. `is_success` is asked of every task by default."""
        self.unseen = {name for name in self.unseen if np.isnan(values[name]).all()}
        self.episodes += max(map(len, values.values()), default=0)
        waited = self.episodes >= PATIENT_EPISODES or not self.recipe.training
        if waited and self.recipe.metrics != USUAL_METRICS:
            for name in sorted(self.unseen):
                self.warn_once(
                    f"metric {name}",
                    f"env.info_metrics holds {self.recipe.metrics[name]}, but none of "
                    f"{self.episodes} episodes had that key in its last info.",
                )
        unknown = self.unseen & {"success_rate"}
        return super().summarize({k: v for k, v in values.items() if k not in unknown})

    def tabulate(self, episodes: Episodes) -> dict[str, list[Any]]:
        """A task that never tells of success keeps an empty column, since it has not failed."""
        unseen = {name: episodes[name] for name in self.unseen if np.isnan(episodes[name]).all()}
        return super().tabulate(episodes) | {name: v.tolist() for name, v in unseen.items()}


def _wrap(env: gymnasium.Env[Any, Any], arguments: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    target = arguments["_target_"]
    with blaming(f"Cannot apply the wrapper {target}"):
        wrapped = constructor(target, arguments)(env)
    if not isinstance(wrapped, gymnasium.Env):
        raise UserError(f"The wrapper {target} must return a Gymnasium env, not {wrapped!r}.")
    return wrapped


def _wrap_for_training(
    env: gymnasium.Env[Any, Any], arguments: dict[str, Any]
) -> gymnasium.Env[Any, Any]:
    wrapped = _wrap(Scorekeeper(env), arguments)
    # The bounds of an observation change nothing for a policy, but its shape does.
    shapes = [[part.shape for _, part in leaves(each.observation_space)] for each in (env, wrapped)]
    if shapes[0] != shapes[1] or env.action_space != wrapped.action_space:
        raise UserError(
            f"The wrapper {arguments['_target_']} changes the task's spaces, so evaluation needs "
            "it too. Remove its training_only."
        )
    return wrapped


def _hide(env: gymnasium.Env[Any, Any], entries: list[int]) -> gymnasium.Env[Any, Any]:
    space = env.observation_space
    if space.shape is None or len(space.shape) != 1 or max(entries) >= space.shape[0]:
        raise UserError(f"env.hidden_entries={entries} are not all entries of {space}.")
    shown = ~np.isin(range(space.shape[0]), entries)
    return TransformObservation(env, lambda observation: observation * shown, space)
