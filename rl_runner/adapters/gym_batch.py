"""Groups of Gymnasium envs as one vector simulator, which resets on the same step."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Space
from gymnasium.vector import AutoresetMode
from torch import Tensor

from rl_runner import spaces
from rl_runner.adapters import saving
from rl_runner.adapters.batch import SimulatorBatch
from rl_runner.adapters.env_group import Recipe
from rl_runner.adapters.gym_group import GymGroup
from rl_runner.adapters.hosted import HostedEnvs, VectorizedConfig
from rl_runner.adapters.hosts import Arrays, join
from rl_runner.adapters.reader import INFO_PARTS
from rl_runner.adapters.seeding import env_seeds
from rl_runner.interfaces import State, Stateful


class GymSimulator:
    """It has the attributes that `GymGroup.describe` gives."""

    single_observation_space: Space[Any]
    other_keys: list[str]
    findings: tuple[list[str], list[str]]
    has_statistics: bool
    score: str

    def __init__(self, envs: "GymBatch") -> None:
        self.envs, self.num_envs = envs, envs.num_envs
        vars(self).update(envs.hosts.call("describe", [()], patient=True)[0])
        own_score = {self.score: self.score} if self.score != "return_mean" else {}
        self.metric_keys = {**envs.recipe.metrics, **own_score}

    def reset(self, *, seed: int = 0) -> Any:
        seeds = [each % self.envs.seed_limit for each in env_seeds(seed, self.num_envs)]
        obs, info = self._split(join(self.envs.call_groups("reset", seeds, patient=True)))
        return obs, {key: None for key in self.other_keys if key not in INFO_PARTS} | info

    def step(self, actions: np.ndarray) -> Any:
        following, final, outcome, metrics, late_keys = self.envs.hosts.step(actions)
        obs, info = self._split(following)
        if following is final:
            info |= metrics
        else:
            info["final_obs"], last_info = self._split(final)
            info["final_info"] = last_info | metrics | outcome
        info |= dict.fromkeys(late_keys)
        return obs, outcome["reward"], outcome["terminated"], outcome["truncated"], info

    def _split(self, arrays: Arrays) -> tuple[Any, dict[str, Any]]:
        parts = (values for name, values in arrays.items() if name.isdigit())
        info = {name: values for name, values in arrays.items() if not name.isdigit()}
        return spaces.nest(self.single_observation_space, parts), info


class GymBatch(HostedEnvs, SimulatorBatch):
    group_type: type[GymGroup] = GymGroup
    may_stagger = False
    seed_limit = 2**31  # Many simulators take a C int.

    def __init__(self, recipe: Recipe, num_envs: int, config: VectorizedConfig) -> None:
        HostedEnvs.__init__(self, recipe, num_envs, config)
        with self.closed_on_failure():
            simulator, mode = GymSimulator(self), AutoresetMode.SAME_STEP
            self.notes, self.objections = simulator.findings
            SimulatorBatch.__init__(self, simulator, mode, config, recipe.training)

    def pause(self, envs: np.ndarray) -> None:
        self.call_groups("pause", envs)

    def state_dict(self) -> State:
        states = self.from_each_env("save")
        return {"envs": saving.to_tensor(states)} | self.history.state_dict() if all(states) else {}

    def load_state_dict(self, state: State) -> None:
        self.call_groups("restore", saving.from_tensor(state["envs"]))
        self.history.load_state_dict(state)

    def lasting_parts(self) -> Mapping[str, Stateful]:
        return {"wrappers": WrapperStatistics(self)} if self.simulator.has_statistics else {}

    def _own_seed(self, seed: int) -> int:
        return seed  # Each env gets a seed of its own.

    def _to_actions(self, action: Tensor) -> np.ndarray:
        """The rows of a Dict or a Tuple, such as a team's, are taken apart beside the envs."""
        if len(action) != self.num_envs:
            raise ValueError(f"There are {len(action)} actions for {self.num_envs} envs.")
        if isinstance(self.spec.action_space, spaces.COMPOSITE_SPACES):
            return action.numpy(force=True)
        return super()._to_actions(action)


class WrapperStatistics:
    """What wrappers such as NormalizeReward have learnt, even where episodes cannot be saved."""

    def __init__(self, envs: GymBatch) -> None:
        self.envs = envs

    def state_dict(self) -> State:
        return {"envs": saving.to_tensor(self.envs.from_each_env("save_statistics"))}

    def load_state_dict(self, state: State) -> None:
        self.envs.call_groups("restore_statistics", saving.from_tensor(state["envs"]))
