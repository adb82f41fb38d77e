"""The bridge from Gymnasium envs to a batched task."""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_runner import spaces
from rl_runner.adapters.gym_group import GymGroup, Recipe
from rl_runner.adapters.hosts import Arrays, InProcess, join
from rl_runner.adapters.seeding import env_seeds
from rl_runner.adapters.workers import Workers
from rl_runner.backends import machine
from rl_runner.errors import RunError, UserError
from rl_runner.interfaces import BatchedEnv, Observation, State, Step, TaskConfig
from rl_runner.settings import setting

log = logging.getLogger(__name__)

USUAL_MOST_WORKERS = 16


@dataclass
class VectorizedConfig(TaskConfig):
    vectorize: str = setting(
        "sync",
        "`sync` steps the envs in the training process, and `subproc` in worker processes.",
        choices=("sync", "subproc"),
        incidental=True,
    )
    workers: int | None = setting(
        None,
        "The number of worker processes for `subproc`. Null gives each env its own, or with more "
        f"than {USUAL_MOST_WORKERS} envs, starts one for each core that the job may use.",
        low=1,
        incidental=True,
        changeable=True,
    )
    timeout: float = setting(
        60.0,
        "The run fails if a worker stays silent for this many seconds.",
        above=0,
        high=1e6,
        incidental=True,
        changeable=True,
    )

    def prepare(self) -> None:
        # Only training is refused. An evaluation with fewer envs starts fewer workers.
        if self.workers and self.workers > self.num_envs:
            raise UserError(
                f"env.workers={self.workers} is more than env.num_envs={self.num_envs}, "
                "and each worker needs an env. Lower the first or raise the second."
            )

    def worker_count(self, num_envs: int) -> int:
        usual = num_envs if num_envs <= USUAL_MOST_WORKERS else machine.usable_cores()
        return min(self.workers or usual, num_envs)


@dataclass
class OutsideTaskConfig(VectorizedConfig):
    """What the configs of Gymnasium and PettingZoo tasks share."""

    kwargs: dict[str, Any] = setting({}, "The arguments that each env is made with.")
    legacy: bool = setting(
        False,
        "Treat the task as version 0.1.0 did, which is how that version's runs open. Seeds reach "
        "2³², a mask in the observation is not used, scores include every wrapper's effect, and "
        "newer refusals are only warnings.",
        before=True,
        training_only=True,
    )

    def for_drawing(self) -> TaskConfig:
        return replace(self, kwargs=self.kwargs | {"render_mode": "rgb_array"})


class GymBatch(BatchedEnv):
    """Each env has its own seed, so results do not depend on how envs are shared out."""

    group_type = GymGroup

    def __init__(self, recipe: Recipe, num_envs: int, config: VectorizedConfig) -> None:
        self.recipe = recipe
        self.num_envs = num_envs
        in_workers = config.vectorize == "subproc"
        groups = np.array_split(range(num_envs), config.worker_count(num_envs) if in_workers else 1)
        self.groups = [slice(int(group[0]), int(group[-1]) + 1) for group in groups]
        makers = [partial(self.group_type, recipe, range(num_envs)[group]) for group in self.groups]
        self.callers_generators = random.getstate(), np.random.get_state()
        self.hosts = (
            Workers(makers, self.groups, config.timeout) if in_workers else InProcess(makers[0])
        )
        try:
            self.spec, warnings = self.hosts.call("describe", [()] * len(groups), patient=True)[0]
            if recipe.training and not recipe.legacy:  # The first env is tried on behalf of all.
                warnings = self.hosts.call("try_out", [()], patient=True)[0] | warnings
        except BaseException:
            self.close()
            raise
        self.notes, self.warned = list(warnings.values()), set(warnings)

    def reset(self, seed: int) -> Observation:
        seeds = env_seeds(seed, self.num_envs)
        if not self.recipe.legacy:  # Many simulators take a C int.
            seeds = [each % 2**31 for each in seeds]
        # A reset seeds the global generators. In this process, PyTorch's belongs to the agent.
        with torch.random.fork_rng(devices=[]):
            return self._to_act_on(Observation(**_tensors(join(self._call("reset", seeds)))))

    def step(self, action: Tensor) -> Step:
        actions = action.numpy(force=True)
        # The rows of a Dict or a Tuple, such as a team's, are taken apart beside the envs.
        if not isinstance(self.spec.action_space, spaces.COMPOSITE_SPACES):
            actions = spaces.to_actions(self.spec.action_space, actions)
        if len(actions) != self.num_envs:
            raise ValueError(f"There are {len(actions)} actions for {self.num_envs} envs.")
        following, finals, outcome, metrics, warnings = self.hosts.step(actions)
        for topic, message in warnings.items():
            self.warn_once(topic, message)
        final = Observation(**_tensors(finals))
        observation = final if following is finals else Observation(**_tensors(following))
        return Step(
            self._to_act_on(observation),
            final_observation=final,
            metrics=_tensors(metrics),
            **_tensors(outcome),
        )

    def pause(self, envs: np.ndarray) -> None:
        self._call("pause", envs)

    def render(self) -> np.ndarray | None:
        picture, self.frames_per_second = self._call("render")[0]
        return picture

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of each env, or read an attribute. Wrappers are searched outside in."""
        return self._on_each_env("call", name, args, kwargs)

    def ask_first(self, name: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        return self.hosts.call("ask_first", [(name, calls)])[0]

    def set(self, name: str, value: Any) -> None:
        """Set an attribute of each env, on the outermost layer that has it."""
        self._on_each_env("set", name, value)

    def state_dict(self) -> State:
        if not self.recipe.has_snapshots:
            return {}
        return {"snapshots": torch.from_numpy(np.concatenate(self._call("snapshot")))}

    def load_state_dict(self, state: State) -> None:
        self._call("restore", state["snapshots"].numpy())

    def close(self) -> None:
        self.hosts.close()
        if self.recipe.training:  # A script that trains must not find its own generators seeded.
            random.setstate(self.callers_generators[0])
            np.random.set_state(self.callers_generators[1])

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self.warned:
            self.warned.add(topic)
            log.warning("%s", message)

    def _to_act_on(self, observation: Observation) -> Observation:
        mask = observation.mask
        if mask is not None and spaces.lacks_legal_action(self.spec.action_space, mask.numpy()):
            raise RunError("The action mask leaves no legal action, but the episode goes on.")
        return observation

    def _on_each_env(self, method: str, *arguments: Any) -> list[Any]:
        groups = self.hosts.call(method, [arguments] * len(self.groups))
        return [result for group in groups for result in group]

    def _call(self, method: str, *by_env: Any) -> list[Any]:
        shares = [tuple(values[group] for values in by_env) for group in self.groups]
        return self.hosts.call(method, shares)


def _tensors(arrays: Arrays) -> dict[str, Any]:
    return {name: torch.from_numpy(values) for name, values in arrays.items()}
