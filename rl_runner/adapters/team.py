"""A PettingZoo parallel environment with the interface of a Gymnasium one."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, flatdim

from rl_runner import spaces
from rl_runner.adapters import forms
from rl_runner.adapters.agent_masks import AgentMask, random_action
from rl_runner.adapters.checks import plain_action
from rl_runner.adapters.reader import find_key
from rl_runner.errors import UserError

ByAgent = Mapping[Any, Any]

AGAINST_RANDOM = "return_against_random"
PROBE_STEPS = 200


class Team(gymnasium.Env[np.ndarray, np.ndarray]):
    """Takes every agent's action in one row, and gives a reward for each agent.

    An agent that is out of play sees zeros, and its action is dropped. The
    episode ends when each agent has left `agents`, terminated or been truncated.

    Its `info` has "in_play", "truncated_agents", the agents' joined "action_mask" if any gives one,
    the task's state() as "privileged" if that is wanted, and the agents' mean of each metric.

    In a zero-sum task the mean return is always 0. So if it `is_scored`, one agent in turn plays
    each episode against random actions, and that agent's return is the score.
    """

    def __init__(
        self,
        parallel: Any,
        use_state: bool = False,
        metric_keys: Sequence[str] = (),
        is_scored: bool = False,
    ) -> None:
        forms.check_reset_arguments(parallel, seed=0)
        self.pettingzoo = parallel
        self.metadata = getattr(parallel, "metadata", {})
        self.members = list(parallel.possible_agents)
        self.agent_names = tuple(map(str, self.members))
        pairs = list(zip(self.agent_names, self.members, strict=True))
        views = {name: parallel.observation_space(member) for name, member in pairs}
        self.observation_space: Any = Dict(list(views.items()))
        self.action_space: Any = Dict([(name, parallel.action_space(m)) for name, m in pairs])
        self.flatteners = [spaces.Flattener(view, np.float64) for view in views.values()]
        self.blanks = [np.zeros(flatdim(view)) for view in views.values()]
        self.masks = {
            member: AgentMask(name, views[name], self.action_space[name])
            for name, member in pairs
            if isinstance(self.action_space[name], spaces.DISCRETE_SPACES)
        }
        self.use_state = use_state
        self.has_state: bool | None = None  # The first reset shows whether it has one.
        self.terminated: dict[Any, bool] = {}  # These hold each agent's latest flag.
        self.truncated: dict[Any, bool] = {}
        self.metric_keys, self.is_scored = metric_keys, is_scored
        self.score = "return_mean"
        self.scored: Any = None  # If the others act at random, this agent does not.

    def choose_score(self) -> str:
        """Find by random actions whether the task is zero-sum."""
        if not (self.is_scored and spaces.can_act_in(self.action_space)):
            return self.score
        self.reset(seed=0)
        self.scored, is_paid = object(), False
        for _ in range(PROBE_STEPS):
            _, reward, *ends, _ = self.step(plain_action(self.action_space, None))
            is_paid |= reward.any()
            if abs(reward.sum()) > 1e-6 * abs(reward).sum():
                is_paid = False
                break
            if any(ends):
                self.reset()
        self.scored = None
        return AGAINST_RANDOM if is_paid else self.score

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        parallel = self.pettingzoo
        observations, infos = forms.check_reset_result(parallel, parallel.reset(seed=seed))
        self.terminated, self.truncated, self.metrics = {}, {}, dict[str, dict[Any, float]]()
        if seed is not None:
            self.action_space.seed(seed)
        if self.score == AGAINST_RANDOM:
            self.scored = self.members[self.action_space.np_random.integers(len(self.members))]
        self.scored_return = 0.0
        if self.has_state is None:
            self.has_state = self.use_state and _has_vector_state(parallel)
        row = self._row(observations, parallel.agents)
        return row, self._info(observations, infos, parallel.agents)

    def step(self, action: np.ndarray) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        parallel, by_name = self.pettingzoo, spaces.each_action(self.action_space, action[None])[0]
        actions = {member: by_name[str(member)] for member in parallel.agents}
        for member in actions.keys() - {self.scored} if self.scored is not None else ():
            actions[member] = random_action(self.action_space[str(member)], self.legal.get(member))
        result = parallel.step(actions)
        if not self.terminated:  # The form of each episode's first step is checked.
            forms.check_step_result(parallel, result, by_agent=True)
        observations, rewards, terminated, truncated, infos = result
        shown = parallel.agents
        returned = {member: False for member in shown if member not in actions}
        self.terminated.update(returned | dict(terminated))
        self.truncated.update(returned | dict(truncated))
        in_play = [member for member in shown if not self._is_done(member)]
        # RLlib's tasks end everyone's episode with the key "__all__".
        ended = self._is_done("__all__") or not in_play
        if ended:  # What is shown now is what the agents that were cut short are valued by.
            cut = [member for member in actions if not self.terminated.get(member)]
            shown = in_play = [] if terminated.get("__all__") else cut
        reward = np.array([rewards.get(member, 0.0) for member in self.members], np.float64)
        self.scored_return += rewards.get(self.scored, 0.0)
        # An agent that a time limit takes out early shows its final observation once.
        left = [m for m in actions if m not in shown or self._is_done(m)] if not ended else []
        early = [m for m in left if self.truncated.get(m) and not self.terminated.get(m)]
        early = [m for m in early if m in observations]
        row, info = self._row(observations, [*shown, *early]), self._metrics(infos)
        if ended and not shown:
            return row, reward, True, False, info
        return (
            row,
            reward,
            False,
            ended,
            info | self._info(observations, infos, in_play, ended, early),
        )

    def _metrics(self, infos: ByAgent) -> dict[str, float]:
        """Each agent's latest value counts, since some leave before the episode ends."""
        for key in self.metric_keys:
            for member, info in infos.items():
                own, last = find_key(info, key) if isinstance(info, Mapping) else ({}, key)
                if own.get(last) is not None:
                    self.metrics.setdefault(key, {})[member] = forms.as_number(key, own[last])
        means = {key: sum(values.values()) / len(values) for key, values in self.metrics.items()}
        return means | {AGAINST_RANDOM: self.scored_return}

    def render(self) -> Any:
        return self.pettingzoo.render()

    def close(self) -> None:
        self.pettingzoo.close()

    def _is_done(self, member: Any) -> bool:
        return bool(self.terminated.get(member) or self.truncated.get(member))

    def _row(self, observations: ByAgent, shown: list[Any]) -> np.ndarray:
        if missing := [member for member in shown if member not in observations]:
            raise UserError(f"The agent {missing[0]} is in play, but was given no observation.")
        parts = zip(self.members, self.flatteners, self.blanks, strict=True)
        return np.concatenate(
            [flatten(observations[m]) if m in shown else blank for m, flatten, blank in parts]
        )

    def _info(
        self,
        observations: ByAgent,
        infos: ByAgent,
        in_play: list[Any],
        ended: bool = False,
        truncated: Sequence[Any] = (),
    ) -> dict[str, Any]:
        flags = {"in_play": in_play, "truncated_agents": truncated}
        info = {key: np.array([m in own for m in self.members]) for key, own in flags.items()}
        self.legal = {
            m: mask.read(observations[m], infos.get(m))
            if m in in_play and not ended
            else mask.all_legal
            for m, mask in self.masks.items()
        }
        if any(mask.source for mask in self.masks.values()):
            info["action_mask"] = np.concatenate(list(self.legal.values()))
        if self.has_state:
            info["privileged"] = self.pettingzoo.state()
        return info


def _has_vector_state(parallel: Any) -> bool:
    """A state that is a picture is passed over, since the critic would read it as one vector."""
    if not callable(getattr(getattr(parallel, "unwrapped", parallel), "state", None)):
        return False
    try:
        state = parallel.state()
    except NotImplementedError:
        return False
    try:
        state = np.asarray(state)
    except ValueError:
        state = np.asarray(None)
    if state.dtype.kind not in "biuf":
        raise UserError(
            "The task's state() must return one array of numbers, for the critic to read. To have "
            "it read the agents' joined observations instead, set env.use_state=false."
        )
    return state.ndim < 3 and state.size > 0
