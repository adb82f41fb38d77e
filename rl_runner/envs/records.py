"""A compiled task keeps each env in one NumPy record. This is their form in a checkpoint."""

import numpy as np
import torch

from rl_runner.interfaces import State


def to_state(records: np.ndarray) -> State:
    return {name: torch.from_numpy(records[name].copy()) for name in records.dtype.names or ()}


def load_state(records: np.ndarray, state: State) -> None:
    for name in records.dtype.names or ():
        records[name] = state[name].numpy(force=True)
