"""A PettingZoo parallel environment in the guise of a Gymnasium one, so one bridge serves both."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, flatdim

from rl_runner import spaces
from rl_runner.errors import UserError


class Team(gymnasium.Env[np.ndarray, np.ndarray]):
    """Takes every agent's action in one row, and gives a reward for each agent.

    An agent that is out of play sees zeros and earns nothing, and its action is dropped. The
    episode ends when no agent is left.
    """

    def __init__(self, parallel: Any) -> None:
        self.parallel = parallel
        self.metadata = getattr(parallel, "metadata", {})
        self.members = list(parallel.possible_agents)
        self.agent_names = tuple(map(str, self.members))
        pairs = list(zip(self.agent_names, self.members, strict=True))
        views = {name: parallel.observation_space(member) for name, member in pairs}
        self.observation_space: Any = Dict(list(views.items()))
        self.action_space: Any = Dict([(name, parallel.action_space(m)) for name, m in pairs])
        self.flatteners = [spaces.Flattener(view) for view in views.values()]
        self.blanks = [np.zeros(flatdim(view), np.float32) for view in views.values()]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observations, _ = self.parallel.reset(seed=seed)
        return self._row(observations, self.parallel.agents), {}

    def step(self, action: np.ndarray) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        by_name = spaces.to_actions(self.action_space, action[None])
        actions = {member: by_name[str(member)][0] for member in self.parallel.agents}
        observations, rewards, terminated, _, _ = self.parallel.step(actions)
        ended = not self.parallel.agents
        shown = [m for m in terminated if not terminated[m]] if ended else self.parallel.agents
        reward = np.array([rewards.get(member, 0.0) for member in self.members], np.float32)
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

    def _row(self, observations: dict[Any, Any], shown: list[Any]) -> np.ndarray:
        if missing := [member for member in shown if member not in observations]:
            raise UserError(f"The agent {missing[0]} is in play, but was given no observation.")
        parts = zip(self.members, self.flatteners, self.blanks, strict=True)
        return np.concatenate(
            [flatten(observations[m]) if m in shown else blank for m, flatten, blank in parts]
        )
