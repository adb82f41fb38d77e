"""How one seed becomes all the randomness of a run."""

from enum import IntEnum

import numpy as np
import torch

from rl_runner.interfaces import State


class Stream(IntEnum):
    """Streams are unrelated, so scoring never meets the episodes that chose the checkpoint."""

    AGENT = 0
    TRAINING = 1
    SELECTION = 2
    SCORING = 3


def derive_seed(seed: int, stream: Stream, part: int = 0, rank: int = 0) -> int:
    key = (stream, part, rank) if rank else (stream, part)
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1)[0])


class TorchGenerators:
    """Saves and restores PyTorch's global generators, which agents and networks draw from."""

    def __init__(self, device: torch.device) -> None:
        self.on_gpu = device.type == "cuda"

    def state_dict(self) -> State:
        gpu = {"cuda": torch.cuda.get_rng_state()} if self.on_gpu else {}
        return {"cpu": torch.get_rng_state(), **gpu}

    def load_state_dict(self, state: State) -> None:
        torch.set_rng_state(state["cpu"])
        if self.on_gpu and "cuda" in state:
            torch.cuda.set_rng_state(state["cuda"])
