"""Laying tensors out as a safetensors file, and taking their checksum, without copying them."""

import hashlib
import json
import struct
from typing import Any

import torch
from torch import Tensor

DTYPE_CODES = {
    torch.bool: "BOOL",
    torch.bfloat16: "BF16",
    torch.complex64: "C64",
    **{getattr(torch, f"float{bits}"): f"F{bits}" for bits in (16, 32, 64)},
    **{getattr(torch, f"int{bits}"): f"I{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"uint{bits}"): f"U{bits}" for bits in (8, 16, 32, 64)},
}


def checksum(contents: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(contents.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(_bytes_of(tensor))
    return digest.hexdigest()


def lay_out(tensors: dict[str, Tensor], header: dict[str, str]) -> list[bytes | memoryview]:
    """Return the parts of a safetensors file: the index's length, the index, and the tensors.

    The library's `save` copies every tensor twice. Its `save_file` refuses tensors that share
    memory, and leaves a file that only its owner can read.
    """
    # The widest types go first, so that each tensor starts on a multiple of its own width.
    names = sorted(tensors, key=lambda name: (-tensors[name].itemsize, name))
    index: dict[str, Any] = {"__metadata__": header}
    end = 0
    for name in names:
        tensor = tensors[name]
        start, end = end, end + tensor.nbytes
        dtype = DTYPE_CODES[tensor.dtype]
        index[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(index, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return [struct.pack("<Q", len(text)), text, *(_bytes_of(tensors[name]) for name in names)]


def _bytes_of(tensor: Tensor) -> memoryview:
    """Only a tensor that is not contiguous is copied."""
    flat = tensor.contiguous().as_strided([tensor.numel()], [1])
    return flat.view(torch.uint8).numpy().data
