"""Seeds for the envs of a task, and for the global generators that some tasks draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def env_seeds(seed: int, num_envs: int) -> list[int]:
    """Return unrelated seeds below 2**32.

    With `seed + i`, runs on neighbouring seeds would share most of their episodes.
    """
    return np.random.SeedSequence(seed).generate_state(num_envs).tolist()


def seed_global_generators(seed: int) -> None:
    """Seed Python's, NumPy's and PyTorch's global generators on the CPU."""
    # All three are Mersenne Twisters, so one seed would give them related streams.
    for_python, for_numpy, for_torch = env_seeds(seed, 3)
    random.seed(for_python)
    np.random.seed(for_numpy)
    torch.default_generator.manual_seed(for_torch)


@contextmanager
def forked_generators(seed: int) -> Iterator[None]:
    """Seed the global generators for a block, and afterwards put them back as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        seed_global_generators(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
