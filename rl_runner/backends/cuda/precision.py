"""The precision of a GPU's matrix products. Weights, sums and losses stay in float32."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

PRODUCTS = (functional.linear, functional.conv1d, functional.conv2d, functional.conv3d)


@contextmanager
def using_precision(precision: str) -> Iterator[None]:
    """`precision` is fp32, tf32 or bf16. With bf16, products outside the layers use TF32."""
    matmul: Any = torch.backends.cuda.matmul
    cudnn: Any = torch.backends.cudnn
    # Reading `allow_tf32` raises once a library has set `fp32_precision`. Setting it sets both.
    before = matmul.fp32_precision == "tf32", cudnn.conv.fp32_precision == "tf32"
    matmul.allow_tf32 = cudnn.allow_tf32 = precision != "fp32"
    try:
        with Bf16Layers() if precision == "bf16" else nullcontext():
            yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before


class Bf16Layers(TorchFunctionMode):
    """Linear layers and convolutions compute in bf16, and return float32.

    Under `torch.autocast` they would return bf16, and an algorithm's own arithmetic would use it.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in PRODUCTS or kwargs or args[0].dtype is not torch.float32:
            return func(*args, **kwargs or {})
        return func(*(arg.bfloat16() if isinstance(arg, Tensor) else arg for arg in args)).float()
