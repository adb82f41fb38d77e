"""When a fast path may stand in for its plain twin."""

import torch
from torch import Tensor


def has_values(values: Tensor) -> bool:
    """Whether code may look at the numbers, which it cannot while an export traces it."""
    return type(values) is Tensor and not values.is_meta


def on_compiled_cpu(values: Tensor) -> bool:
    return values.is_cpu and values.dtype is torch.float32 and has_values(values)
