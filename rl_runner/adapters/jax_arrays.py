"""A simulator that works in JAX, seen as one that works in PyTorch. DLPack shares the memory."""

import sys
from typing import Any

import torch
from torch import Tensor

from rl_runner.interfaces import State


def holds_jax_arrays(values: Any) -> bool:
    jax = sys.modules.get("jax")
    return bool(jax) and any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(values))  # type: ignore[union-attr]


class FromJax:
    def __init__(self, simulator: Any) -> None:
        self.env = simulator

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        more = {} if options is None else {"options": to_jax(options)}
        return to_torch(self.env.reset(seed=seed, **more))

    def step(self, actions: Any) -> Any:
        return to_torch(self.env.step(to_jax(actions)))

    def state_dict(self) -> State:
        return {}  # With this, a run can save the simulator beneath.

    def load_state_dict(self, state: State) -> None:
        pass


def to_torch(values: Any) -> Any:
    import jax

    return jax.tree.map(lambda x: torch.from_dlpack(x) if isinstance(x, jax.Array) else x, values)


def to_jax(values: Any) -> Any:
    import jax

    def crossed(x: Any) -> Any:
        # JAX may read it after this returns, so it gets a copy that nothing else changes.
        if isinstance(x, Tensor):
            return jax.numpy.from_dlpack(x.clone(memory_format=torch.contiguous_format))
        return x

    return jax.tree.map(crossed, values)
