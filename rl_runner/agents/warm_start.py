"""The first updates of a run that starts from trained weights, which must not undo them."""

from collections.abc import Iterable

from torch import Tensor

from rl_runner.agents.optimizers import Adam
from rl_runner.interfaces import Policy, State


class WarmStart:
    """An untrained critic first learns alone for `length` minibatches.

    The rate then rises from 0 over as many. A new Adam would move every weight by the whole rate.
    """

    def __init__(self, policy: Policy, length: int) -> None:
        self.policy, self.length = policy, length
        self.frozen: list[Tensor] = []
        self.rises_from: int | None = None  # The rate began to rise at this minibatch.

    def begin(self, has_critic: bool) -> None:
        self.rises_from = 0 if has_critic else None
        for name, part in () if has_critic else self.policy.named_parameters():
            if part.requires_grad and not self.policy.belongs_to_critic(name):
                self.frozen.append(part.requires_grad_(False))

    def advance(self, minibatches: int, optimizers: Iterable[Adam]) -> float:
        """Return the factor on the rate, for an iteration that follows so many minibatches."""
        if self.frozen and minibatches >= self.length:
            self.rises_from = minibatches
            while self.frozen:
                self.frozen.pop().requires_grad_(True)
            for optimizer in optimizers:
                optimizer.restart()
        if self.rises_from is None:
            return 1.0
        return min((minibatches - self.rises_from + 1) / (self.length + 1), 1.0)

    def state_dict(self) -> State:
        return {"is_frozen": bool(self.frozen), "rises_from": self.rises_from}

    def load_state_dict(self, state: State) -> None:
        if state["is_frozen"]:
            self.begin(has_critic=False)
        self.rises_from = state["rises_from"]
