"""A PettingZoo parallel environment in the guise of a Gymnasium one, so one bridge serves both."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, flatdim

from rl_runner import spaces
from rl_runner.envs.adapters import checks
from rl_runner.errors import UserError


class Team(gymnasium.Env[np.ndarray, np.ndarray]):
    """Takes every agent's action in one row, and gives a reward for each agent.

    An agent that is out of play sees zeros and earns nothing, and its action is dropped. The
    episode ends when each agent has left `agents`, terminated or been truncated.
    """

    def __init__(self, parallel: Any) -> None:
        checks.check_reset_arguments(parallel, seed=0)
        self.parallel = parallel
        self.metadata = getattr(parallel, "metadata", {})
        self.members = list(parallel.possible_agents)
        self.agent_names = tuple(map(str, self.members))
        pairs = list(zip(self.agent_names, self.members, strict=True))
        views = {name: parallel.observation_space(member) for name, member in pairs}
        self.observation_space: Any = Dict(list(views.items()))
        self.action_space: Any = Dict([(name, parallel.action_space(m)) for name, m in pairs])
        self.flatteners = [spaces.Flattener(view, np.float64) for view in views.values()]
        self.blanks = [np.zeros(flatdim(view)) for view in views.values()]
        self.terminated: dict[Any, bool] = {}  # These hold each agent's latest flag.
        self.truncated: dict[Any, bool] = {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        result = self.parallel.reset(seed=seed)
        observations, _ = checks.check_reset_result(self.parallel, result)
        self.terminated, self.truncated = {}, {}
        return self._row(observations, self.parallel.agents), {}

    def step(self, action: np.ndarray) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        by_name = spaces.to_actions(self.action_space, action[None])
        actions = {member: by_name[str(member)][0] for member in self.parallel.agents}
        result = self.parallel.step(actions)
        if not self.terminated:  # The form of each episode's first step is checked.
            checks.check_step_result(self.parallel, result, by_agent=True)
        observations, rewards, terminated, truncated, _ = result
        self.terminated.update(terminated)
        self.truncated.update(truncated)
        shown = self.parallel.agents
        # RLlib's tasks end everyone's episode with the key "__all__".
        ended = self._is_done("__all__") or all(map(self._is_done, shown))
        if ended:  # What is shown now is what the agents that were cut short are valued by.
            cut = [member for member in actions if not self.terminated.get(member)]
            shown = [] if terminated.get("__all__") else cut
        reward = np.array([rewards.get(member, 0.0) for member in self.members], np.float64)
        return (
            self._row(observations, shown),
            reward,
            ended and not shown,
            ended and bool(shown),
            {},
        )

    def render(self) -> Any:
        return self.parallel.render()

    def close(self) -> None:
        self.parallel.close()

    def _is_done(self, member: Any) -> bool:
        return bool(self.terminated.get(member) or self.truncated.get(member))

    def _row(self, observations: dict[Any, Any], shown: list[Any]) -> np.ndarray:
        if missing := [member for member in shown if member not in observations]:
            raise UserError(f"The agent {missing[0]} is in play, but was given no observation.")
        parts = zip(self.members, self.flatteners, self.blanks, strict=True)
        return np.concatenate(
            [flatten(observations[m]) if m in shown else blank for m, flatten, blank in parts]
        )
