"""A user's module as an encoder. It is given observations in their real shapes."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space, flatdim
from torch import Tensor, nn

from rl_runner import spaces
from rl_runner.errors import UserError
from rl_runner.interfaces import Encoder
from rl_runner.networks.encoder import VectorEncoder
from rl_runner.networks.pictures import is_picture
from rl_runner.user_code import blaming

TRIAL_BATCH = 3


class OwnEncoder(Encoder):
    """The module maps a batch of N observations to floats[N, F]. A trial run shows what F is.

    A Box of whole numbers keeps its dtype, and a discrete part is one-hot. Boxes of floats are
    standardised, unless they are pictures.
    """

    def __init__(self, space: Space[Any], module: nn.Module, name: str) -> None:
        super().__init__()
        self.space, self.module = space, module
        self.leaves = [leaf for _, leaf in spaces.leaves(space)]
        self.sizes = [flatdim(leaf) for leaf in self.leaves]
        self.vectors: Any = nn.ModuleDict(
            {str(i): VectorEncoder(leaf) for i, leaf in enumerate(self.leaves) if _is_vector(leaf)}
        )
        trial = self.unflatten(torch.zeros(TRIAL_BATCH, sum(self.sizes)))
        given = f"Given {_form(trial)}, the encoder {name}"
        with blaming(f"{given} fails, so change its forward"), torch.no_grad():
            result = module.eval()(trial)
        module.train()
        is_matrix = isinstance(result, Tensor) and result.dim() == 2 and len(result) == TRIAL_BATCH
        if not (is_matrix and result.dtype == torch.float32 and result.numel()):
            raise UserError(
                f"{given} returns {_form(result)}. It must return float32[{TRIAL_BATCH}, FEATURES],"
                " with one flat row for each observation."
            )
        self.output_size = result.shape[1]

    def forward(self, features: Tensor) -> Tensor:
        encoded = self.module(self.unflatten(features.reshape(-1, features.shape[-1])))
        return encoded.reshape(*features.shape[:-1], self.output_size)

    def update(self, features: Tensor) -> None:
        pieces = features.split(self.sizes, dim=-1)
        for index, vector in self.vectors.items():
            vector.update(pieces[int(index)])

    def unflatten(self, rows: Tensor) -> Any:
        parts = []
        for i, (leaf, piece) in enumerate(zip(self.leaves, rows.split(self.sizes, 1), strict=True)):
            if str(i) in self.vectors:
                piece = self.vectors[str(i)](piece)
            is_whole = isinstance(leaf, Box) and leaf.dtype.kind != "f"
            dtype = torch.from_numpy(np.empty(0, leaf.dtype)).dtype if is_whole else torch.float32
            shape = (flatdim(leaf),) if isinstance(leaf, Discrete | MultiDiscrete) else leaf.shape
            # The copy keeps the stored observations safe from a module that works in place.
            parts.append(piece.to(dtype, copy=True).reshape(-1, *shape))
        return spaces.nest(self.space, iter(parts))


def _is_vector(space: Space[Any]) -> bool:
    return isinstance(space, Box) and space.dtype.kind == "f" and not is_picture(space)


def _form(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_form(part)}" for key, part in value.items()) + "}"
    if isinstance(value, tuple):
        return f"({', '.join(map(_form, value))})"
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    return f"a {type(value).__name__}"
