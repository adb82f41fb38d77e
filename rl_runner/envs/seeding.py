"""Seeds for the copies of a task."""

import numpy as np


def env_seeds(seed: int, copies: int) -> list[int]:
    """Unrelated seeds: with `seed + i`, runs on neighbouring seeds would share most episodes."""
    return np.random.SeedSequence(seed).generate_state(copies).tolist()
