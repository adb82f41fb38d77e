"""How one checkpoint holds several ranks.

Rank 0's state is that of an ordinary run. The others' are under "ranks", with a None wherever a
tensor is the same as rank 0's, so the weights and the optimisers' moments are stored once.
"""

from typing import Any

import torch
from torch import Tensor

from rl_runner.backends.nested import leaves
from rl_runner.errors import RunError
from rl_runner.interfaces import State


def joined_state(states: list[State]) -> State:
    first, *others = states
    slim = {str(rank): _without_repeats(own, first) for rank, own in enumerate(others, start=1)}
    for rank, own in slim.items():
        # Weights that have become NaN differ too, and the run names that fault itself.
        unlike = {name: leaves(values) for name, values in own["policy"].items()}
        if differing := [name for name, v in unlike.items() if v and not v[0].isnan().any()]:
            raise RunError(
                f"The policy's {differing[0]} differs between ranks 0 and {rank}. Whatever changes "
                "it outside a gradient step must use rl_runner.backends.ranks, or train in one "
                "process."
            )
    return first | {"ranks": slim} if slim else first


def stored_ranks(state: State) -> int:
    return 1 + len(state.get("ranks", {}))


def split_state(state: State, count: int) -> list[State]:
    """Return each rank's state. For another number of ranks, episodes and generators restart."""
    if count != stored_ranks(state):
        return [
            state | {"agent": _restarted(state["agent"]), "generators": None, "ranks": {}}
        ] * count
    return [state, *(_with_repeats(state["ranks"][str(rank)], state) for rank in range(1, count))]


def _without_repeats(own: Any, first: Any) -> Any:
    if isinstance(own, dict) and isinstance(first, dict):
        return {name: _without_repeats(part, first.get(name)) for name, part in own.items()}
    both_tensors = isinstance(own, Tensor) and isinstance(first, Tensor)
    return None if both_tensors and torch.equal(own.cpu(), first.cpu()) else own


def _with_repeats(own: Any, first: Any) -> Any:
    if isinstance(own, dict) and isinstance(first, dict):
        return {name: _with_repeats(part, first.get(name)) for name, part in own.items()}
    return first if own is None and isinstance(first, Tensor) else own


def _restarted(state: Any) -> Any:
    """An empty collector is that of a task which cannot be saved, so its episodes begin anew."""
    if not isinstance(state, dict):
        return state
    return {name: {} if name == "collector" else _restarted(part) for name, part in state.items()}
