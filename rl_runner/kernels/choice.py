"""When a fused kernel may stand in for its plain twin."""

import torch
from torch import Tensor


def on_compiled_cpu(values: Tensor) -> bool:
    """Compiled code needs real float32 memory, which an export's traced tensors do not have."""
    return values.is_cpu and values.dtype is torch.float32 and type(values) is Tensor
