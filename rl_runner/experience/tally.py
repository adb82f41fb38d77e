"""The return, length and metrics of each episode, tallied from the steps of a batch."""

from collections import defaultdict

import numpy as np
import torch

from rl_runner.interfaces import Episodes, State, Step


class Tally:
    """With `agents`, the return is their mean, and each one's own is the metric return_AGENT."""

    def __init__(self, num_envs: int, agents: tuple[str, ...] = ()) -> None:
        self.agents = agents
        self.returns = np.zeros((num_envs, len(agents)) if agents else num_envs)
        self.lengths = np.zeros(num_envs)
        self.finished: defaultdict[str, list[float]] = defaultdict(list)

    def add(self, step: Step, counted: np.ndarray | bool = True) -> np.ndarray:
        """Record the episodes that `step` ends in the `counted` copies. Returns ended[N]."""
        self.returns += step.reward.numpy(force=True)
        self.lengths += 1
        ended = (step.terminated | step.truncated).numpy(force=True)
        if ended.any():
            recorded = ended & counted
            if step.partial is not None:
                recorded &= ~step.partial.numpy(force=True)
            values = {name: metric.numpy(force=True) for name, metric in step.metrics.items()}
            values |= {f"return_{name}": self.returns[:, i] for i, name in enumerate(self.agents)}
            values["return"] = self.returns.mean(1) if self.agents else self.returns
            for name, by_copy in (values | {"length": self.lengths}).items():
                self.finished[name] += by_copy[recorded].tolist()
            self.returns[ended] = self.lengths[ended] = 0
        return ended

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
