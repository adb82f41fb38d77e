"""Hindsight replay (Andrychowicz et al., 2017): a step is given a goal that was reached later."""

import logging
from typing import Any

import torch
from torch import Tensor

from rl_runner.experience.goals import MEND, Goals
from rl_runner.experience.n_step import join_steps
from rl_runner.experience.replay import Drawn, Replay
from rl_runner.experience.store import NONE, Columns
from rl_runner.interfaces import Observation

log = logging.getLogger(__name__)

LARGE_MISMATCH = 0.05  # Rounding moves fewer than this share of goals across a threshold.


class HindsightReplay(Replay):
    """The column "episode" counts each env's episodes, so that a search can find their ends."""

    def __init__(self, *args: Any, goals: Goals, share: float) -> None:
        super().__init__(*args)
        self.goals, self.share, self.is_checked = goals, share, False
        self.column("episode", torch.tensor(0, dtype=torch.int32))

    def advance(self, outcome: Columns, final_obs: Observation) -> None:
        self.columns["episode"][self.head] = self._next_episode() if self.added else 0
        # Nothing follows a termination, but the goal that it achieved is needed all the same.
        has_ended = outcome["terminated"] | outcome["truncated"]
        super().advance(outcome | {"truncated": has_ended}, final_obs)

    def add_episode(self, observation: Observation, outcome: Columns) -> None:
        number = torch.full_like(outcome["reward"], self.final_count, dtype=torch.int32)
        super().add_episode(observation, outcome | {"episode": number})

    def _next_episode(self) -> Tensor:
        row = self.head - 1
        return self.columns["episode"][row] + (self.columns["final"][row] != NONE)

    def steps_at(self, positions: Tensor) -> Drawn:
        places, is_cut = self.windows(positions)
        outcome = self.take(["reward", "terminated"], places)
        reward, terminated = outcome["reward"], outcome["terminated"]

        chosen = (torch.rand(len(positions), device=self.device) < self.share).nonzero()[:, 0]
        goal = self._outcomes(self.places(self._later(positions[chosen])))[:, self.goals.achieved]
        if len(chosen):
            relabelled = self._judge(places[:, chosen], goal)
            reward[:, chosen], terminated[:, chosen] = relabelled
        drawn = self.gather(positions, join_steps(reward, terminated, is_cut, self.usage.gamma))
        for side in drawn:
            features = self.packer.unpack(side["features"])
            features[chosen, self.goals.desired] = goal
            side["features"] = self.packer.pack(features)
        return drawn

    def _later(self, positions: Tensor) -> Tensor:
        """Draw a step of the same episode for each of positions[B], from that step onwards."""
        episodes, envs = self.columns["episode"], self.num_envs
        own, last = episodes.take(self.places(positions)), positions
        longest = min(self.spec.time_limit or self.rows, self.rows)
        for power in reversed(range(longest.bit_length())):
            tried = last + (envs << power)
            is_same = (tried < self.positions.stop) & (episodes.take(self.places(tried)) == own)
            last = tried.where(is_same, last)
        options = (last - positions) // envs + 1
        return positions + envs * (torch.randint_like(options, 2**62) % options)

    def _outcomes(self, places: Tensor) -> Tensor:
        """Return the features[B, D] that the steps at places[B] led to."""
        return self.packer.unpack(self.take_next(places)["features"])

    def _judge(self, places: Tensor, goal: Tensor) -> tuple[Tensor, Tensor]:
        """Return the reward and terminated of the steps at places[n, B], under goal[B, G]."""
        goals, outcome = self.goals, self.take(["reward", "terminated"], places.flatten())
        achieved = self._outcomes(places.flatten())[:, goals.achieved]
        features = self.packer.unpack(self.take(["features"], places.flatten())["features"])
        goal, old_goal = goal.repeat(len(places), 1), features[:, goals.desired]
        if not self.is_checked:
            self._check(outcome["reward"], goals.reward(achieved, old_goal))
        terminated = outcome["terminated"]
        if goals.ends_at_goal:  # An ending stands only if the old goal was not its cause.
            ended = terminated.clone()
            terminated[ended] = ~goals.terminated(achieved[ended], old_goal[ended])
            terminated |= goals.terminated(achieved, goal)
        return goals.reward(achieved, goal).view_as(places), terminated.view_as(places)

    def _check(self, given: Tensor, computed: Tensor) -> None:
        self.is_checked = True
        differs = (given - computed).abs() > 1e-3 * given.abs().max()
        if differs.float().mean() > LARGE_MISMATCH:
            log.warning(
                f"A step was rewarded with {given[differs][0]:.4g}, where compute_reward gives "
                f"{computed[differs][0]:.4g}, so steps with a new goal are rewarded unlike real "
                f"ones. A wrapper that changes rewards needs its own compute_reward. {MEND}"
            )
