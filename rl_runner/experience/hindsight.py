"""Hindsight experience replay, or HER (Andrychowicz et al., 2017), with the "future" strategy."""

from typing import Any

import torch
from torch import Tensor

from rl_runner.experience.batch import Columns
from rl_runner.experience.n_step import join_steps
from rl_runner.experience.relabelling import Relabeller
from rl_runner.experience.replay import Drawn, Replay
from rl_runner.experience.store import NONE
from rl_runner.interfaces import State

COMPARED_GOALS = 128  # A review compares a batch of this many goals with single calls.


class HindsightReplay(Replay):
    """The column "episode" numbers each env's episodes, so that a search can find their ends."""

    def __init__(self, *args: Any, relabeller: Relabeller, share: float) -> None:
        super().__init__(*args)
        self.relabeller, self.goals, self.share = relabeller, relabeller.goals, share
        self.reviewed = 0  # The position of the first step that the relabeller has not seen.
        self.column("episode", torch.tensor(0, dtype=torch.int32))

    def add(self, steps: Columns) -> None:
        # The final observation is kept after a termination too, for the goal that it achieved.
        super().add(steps | {"truncated": steps["terminated"] | steps["truncated"]})
        self._review()

    def write(self, steps: Columns, following: Columns, is_cut: Tensor) -> None:
        episodes = is_cut.cumsum(0) - is_cut.long()
        if self.added:
            row = self.head - 1
            episodes += self.columns["episode"][row] + (self.columns["final"][row] != NONE)
        super().write(steps | {"episode": episodes.int()}, following, is_cut)

    def steps_at(self, positions: Tensor) -> Drawn:
        if self.relabeller.seen.is_off:
            return super().steps_at(positions)
        places, is_cut = self.windows(positions)
        outcome = self.take(["reward", "terminated"], places)
        reward, terminated = outcome["reward"], outcome["terminated"]

        chosen = (torch.rand(len(positions), device=self.device) < self.share).nonzero()[:, 0]
        goal = self._next_features(self.places(self._later(positions[chosen])))[
            :, self.goals.achieved
        ]
        if len(chosen):
            relabelled = self._relabel(places[:, chosen], goal)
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

    def _next_features(self, places: Tensor) -> Tensor:
        """Return the features[B, D] that the steps at places[B] led to."""
        return self.packer.unpack(self.take_next(places)["features"])

    def _features(self, places: Tensor) -> Tensor:
        return self.packer.unpack(self.take(["features"], places)["features"])

    def _relabel(self, places: Tensor, goal: Tensor) -> tuple[Tensor, Tensor]:
        """Return the reward and terminated of the steps at places[n, B], under goal[B, G]."""
        flat = places.flatten()
        reward, terminated = self.relabeller.outcome(
            self._next_features(flat)[:, self.goals.achieved],
            self._features(flat)[:, self.goals.desired],
            goal.repeat(len(places), 1),
            self.take(["terminated"], flat)["terminated"],
        )
        return reward.view_as(places), terminated.view_as(places)

    def _review(self) -> None:
        """Show the relabeller the real steps that it has not seen."""
        held, goals = self.positions, self.goals
        positions = torch.arange(max(self.reviewed, held.start), held.stop, device=self.device)
        self.reviewed = held.stop
        if "idle" in self.columns:
            positions = positions[~self.columns["idle"].take(self.places(positions))]
        if self.relabeller.seen.is_off or not len(positions):
            return
        places = self.places(positions)
        following, outcome = (
            self._next_features(places),
            self.take(["reward", "terminated"], places),
        )
        achieved, goal = following[:, goals.achieved], following[:, goals.desired]
        # Goals that are a few steps apart are those on which a sparse reward can go either way.
        later = (positions[:COMPARED_GOALS] + 3 * self.num_envs).clamp(max=int(positions[-1]))
        near = self._next_features(self.places(later))[:, goals.achieved]
        goals.check_batching(achieved[:COMPARED_GOALS], near)
        # If the goal changed during a step, it is not known which of the two was rewarded.
        kept = (goal == self._features(places)[:, goals.desired]).all(1)
        if kept.any():
            self.relabeller.review(*(part[kept] for part in (achieved, goal, *outcome.values())))

    def state_dict(self) -> State:
        review = self.relabeller.state_dict() | {"position": self.reviewed}
        return super().state_dict() | {"review": review}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        if review := state["review"]:  # Without one, the whole buffer is reviewed again.
            self.relabeller.load_state_dict(review)
            self.reviewed = review["position"]
