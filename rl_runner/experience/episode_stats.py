"""The return, length and metrics of each episode, tallied from the steps of a batch."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from rl_runner.interfaces import Episodes, State, Step


class EpisodeStats:
    """With `agents`, the return is their mean, and each one's own is the metric return_AGENT.

    Where a step has a metric named "return" or "length", that replaces the tally kept here.
    """

    def __init__(self, num_envs: int, agents: tuple[str, ...] = ()) -> None:
        self.agents = agents
        self.returns = np.zeros((num_envs, len(agents)) if agents else num_envs)
        self.lengths = np.zeros(num_envs)
        self.finished: defaultdict[str, list[float]] = defaultdict(list)

    def add(self, step: Step, counted: np.ndarray | bool = True) -> np.ndarray:
        """Record the episodes that `step` ends in the `counted` envs, and return ended[N]."""
        self.returns += step.reward.numpy(force=True)
        self.lengths += 1
        ended = step.terminated.numpy(force=True) | step.truncated.numpy(force=True)
        if np.count_nonzero(ended):  # This is several times faster than any().
            self._record(step, ended & counted, self.returns, self.lengths)
            self.returns[ended] = self.lengths[ended] = 0
        return ended

    def _record(
        self, step: Step, ended: np.ndarray, returns: np.ndarray, lengths: np.ndarray
    ) -> None:
        if step.partial is not None:
            ended = ended & ~step.partial.numpy(force=True)
        # Few episodes end at once, and for so few, lists are faster than arrays.
        values = {name: v.numpy(force=True)[ended].tolist() for name, v in step.metrics.items()}
        returns = returns[ended]
        values |= {f"return_{name}": returns[:, i].tolist() for i, name in enumerate(self.agents)}
        tallied = {"return": returns.mean(1) if self.agents else returns, "length": lengths[ended]}
        for name, tally in tallied.items():
            ours = tally.tolist()
            pairs = zip(values.get(name, ours), ours, strict=True)
            values[name] = [own if math.isnan(theirs) else theirs for theirs, own in pairs]
        # A metric may be absent from some steps. NaNs keep its list in line with the episodes.
        before = len(self.finished["return"])
        for name in self.finished | values:
            column = self.finished[name]
            column += [np.nan] * (before - len(column))
            column += values.get(name, [np.nan] * len(returns))

    def restart(self) -> None:
        """Forget the episodes in play."""
        self.returns[:] = self.lengths[:] = 0

    def take(self) -> Episodes:
        """Hand over the episodes recorded since the last call."""
        finished, self.finished = self.finished, defaultdict(list)
        names = ("return", "length", *finished)
        return {name: np.array(finished[name], np.float64) for name in names}

    def state_dict(self) -> State:
        return {"returns": torch.tensor(self.returns), "lengths": torch.tensor(self.lengths)}

    def load_state_dict(self, state: State) -> None:
        self.returns[:], self.lengths[:] = state["returns"].numpy(), state["lengths"].numpy()


def joined_episodes(tallies: Sequence[Episodes]) -> Episodes:
    """A metric that one tally lacks is NaN in its episodes."""
    names = dict.fromkeys(name for tally in tallies for name in tally)
    return {
        name: np.concatenate(
            [own.get(name, np.full_like(own["return"], np.nan)) for own in tallies]
        )
        for name in names
    }
