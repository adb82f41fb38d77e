"""The return, length and metrics of each episode, tallied from the steps of a batch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rl_runner.experience.batch import METRIC, Columns, with_prefix
from rl_runner.interfaces import Episodes, State, Step

CPU = torch.device("cpu")


def outcome_columns(step: Step) -> Columns:
    """Return the parts of a step that `EpisodeStats` reads."""
    columns = {"reward": step.reward, "terminated": step.terminated, "truncated": step.truncated}
    if step.partial is not None:
        columns["partial"] = step.partial
    if step.idle is not None:
        columns["idle"] = step.idle
    return columns | {METRIC + name: values for name, values in step.metrics.items()}


class EpisodeStats:
    """With `agents`, the return is their mean, and each one's own is the metric return_AGENT.

    Where a step has a metric named "return" or "length", that replaces the tally kept here. A
    reward that is not finite counts as 0.
    """

    def __init__(
        self, num_envs: int, agents: tuple[str, ...] = (), device: torch.device = CPU
    ) -> None:
        self.agents = agents
        self.lengths = torch.zeros(num_envs, dtype=torch.float64, device=device)
        self.returns = self.lengths.new_zeros((num_envs, len(agents)) if agents else (num_envs,))
        self.finished: list[Episodes] = []

    def add(self, steps: Columns) -> None:
        """Record the episodes that end in steps[T, N], unless they are marked as "partial"."""
        ended = steps["terminated"] | steps["truncated"]
        rows, envs = ended.shape
        reward = steps["reward"].reshape(rows, envs, -1)
        gains = torch.cat(
            [reward.where(reward * reward < torch.inf, 0.0), torch.ones_like(reward[..., :1])], 2
        )
        carried = torch.cat([self.returns.view(envs, -1), self.lengths[:, None]], 1)
        totals = _episode_sums(gains.double(), ended, carried)
        carried = totals[-1] * ~ended[-1, :, None]
        self.returns.copy_(carried[:, :-1].view_as(self.returns))
        self.lengths.copy_(carried[:, -1])

        metrics = with_prefix(steps, METRIC)
        places = (
            (ended > steps["partial"] if "partial" in steps else ended).flatten().nonzero()[:, 0]
        )
        columns = [totals.flatten(0, 1), *(values.reshape(-1, 1) for values in metrics.values())]
        table = torch.cat([column[places].double() for column in columns], 1).numpy(force=True).T
        returns, (lengths, *values) = np.split(table, [reward.shape[2]])
        episodes = dict(zip(metrics, values, strict=True))
        episodes |= {f"return_{name}": returns[i] for i, name in enumerate(self.agents)}
        for name, tally in (("return", returns.mean(0)), ("length", lengths)):
            episodes[name] = np.where(np.isnan(own := episodes.get(name, tally)), tally, own)
        if len(lengths):
            self.finished.append(episodes)

    def restart(self) -> None:
        """Forget the episodes in play."""
        self.returns.zero_()
        self.lengths.zero_()

    def take(self) -> Episodes:
        """Hand over the episodes recorded since the last call."""
        finished, self.finished = self.finished, []
        return joined_episodes([{"return": np.empty(0), "length": np.empty(0)}, *finished])

    def state_dict(self) -> State:
        return {"returns": self.returns, "lengths": self.lengths}

    def load_state_dict(self, state: State) -> None:
        self.returns.copy_(state["returns"])
        self.lengths.copy_(state["lengths"])


def _episode_sums(gains: Tensor, ended: Tensor, carried: Tensor) -> Tensor:
    """Sum gains[T, N, K] from the start of each step's episode. carried[N, K] came before them."""
    sums = torch.cat([torch.zeros_like(carried)[None], carried + gains.cumsum(0)])
    rows = torch.arange(1, len(ended) + 1, device=ended.device)[:, None]
    starts = (rows * ended).cummax(0).values.roll(1, 0) * (rows > 1)
    return sums[1:] - sums.gather(0, starts[..., None].expand_as(gains))


def joined_episodes(tallies: Sequence[Episodes]) -> Episodes:
    """A metric that one tally lacks is NaN in its episodes."""
    names = dict.fromkeys(name for tally in tallies for name in tally)
    return {
        name: np.concatenate(
            [own.get(name, np.full_like(own["return"], np.nan)) for own in tallies]
        )
        for name in names
    }
