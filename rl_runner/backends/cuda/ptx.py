"""Runs a function that Numba compiled for the CPU as a CUDA kernel, one thread for each item.

LLVM, which Numba includes, translates the function's own IR to PTX, and the CUDA driver compiles
that for the GPU. Numba's CUDA target would instead need NVVM in a version that suits the driver,
and PyTorch's wheels do not include it.

The function starts with the arguments `first` and `last`, and works on those items. Its other
arguments are integers, arrays, and tuples of them. It may not allocate or raise.
"""

import ctypes
import re
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import torch
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target
from torch import Tensor

ENTRY = "numba_kernel"
TRIPLE = "nvptx64-nvidia-cuda"
OLDEST_GPU = "sm_70"  # The driver compiles this PTX for any later GPU.
BLOCK_SIZE = 32  # Small blocks spread a few thousand threads over all the multiprocessors.

MATH = re.compile(r"@(?:llvm\.(sin|cos|exp|log)\.f64|(sqrt))\(")
# LLVM ends the process if it meets an operation that PTX lacks, so other calls are refused first.
SUPPORTED = re.compile(
    r"llvm\.(nvvm|sqrt|f?abs|fma|copysign|[su]m(in|ax)|ct[lt]z|fsh[lr]|mem(set|cpy)|masked"
    r"|lifetime|assume|experimental\.noalias)\b"
)


class CudaKernel:
    def __init__(self, function: Any, device: torch.device) -> None:
        (self.compiled,) = function.overloads.values()
        self.device, self.handle, module = device, ctypes.c_void_p(), ctypes.c_void_p()
        source = to_ptx(self.compiled).encode()
        with torch.cuda.device(device):
            torch.cuda.synchronize()  # This makes PyTorch's context the current one.
            _call_driver("cuModuleLoadData", ctypes.byref(module), source)
            _call_driver("cuModuleGetFunction", ctypes.byref(self.handle), module, ENTRY.encode())

    def launch(self, count: int, *arguments: int | Tensor) -> None:
        """Queue `count` threads on PyTorch's current stream. Give a tuple's items one by one.

        A tensor must be contiguous. For a structured array[N], give its bytes.
        """
        words = argument_words(self.compiled, count, arguments)
        values = (ctypes.c_int64 * len(words))(*words)
        start = ctypes.addressof(values)
        addresses = (ctypes.c_void_p * len(words))(*range(start, start + 8 * len(words), 8))
        grid, block = (-(-count // BLOCK_SIZE), 1, 1), (BLOCK_SIZE, 1, 1)
        with torch.cuda.device(self.device):
            stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
            _call_driver("cuLaunchKernel", self.handle, *grid, *block, 0, stream, addresses, None)


def argument_words(compiled: Any, count: int, arguments: Sequence[int | Tensor]) -> list[int]:
    """Return the kernel's arguments, each of which is 64 bits."""
    words = [count]
    for kind, argument in zip(_flatten(compiled.signature.args[2:]), arguments, strict=True):
        words += _array_words(kind, argument) if isinstance(argument, Tensor) else [argument]
    return words


def to_ptx(compiled: Any) -> str:
    """Translate one of a Numba function's `overloads`."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(TRIPLE).create_target_machine(cpu=OLDEST_GPU, opt=3)
    # NVIDIA's math library comes with Triton, which PyTorch's CUDA builds for Linux install.
    libdevice = distribution("triton").locate_file("triton/backends/nvidia/lib/libdevice.10.bc")
    parts = [
        llvm.parse_assembly(MATH.sub(r"@__nv_\1\2(", kernel_ir(compiled))),
        llvm.parse_bitcode(Path(str(libdevice)).read_bytes()),
    ]
    for part in parts:
        part.triple, part.data_layout = TRIPLE, str(machine.target_data)
    module = parts[0]
    module.link_in(parts[1])
    for function in module.functions:
        if not function.is_declaration and function.name != ENTRY:
            function.linkage = "internal"
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    calls = [function.name for function in module.functions if function.is_declaration]
    if unknown := [name for name in calls if not SUPPORTED.match(name)]:
        raise NotImplementedError(f"A GPU cannot call {', '.join(unknown)}.")
    return machine.emit_assembly(module)


def kernel_ir(compiled: Any) -> str:
    """Return the IR of `kernel(count, *arguments)`, in which thread i calls the function on i."""
    description, module, index = compiled.fndesc, ir.Module(), ir.IntType(64)
    convention = cpu_target.target_context.call_conv
    signature = convention.get_function_type(description.restype, description.argtypes)
    function = ir.Function(module, signature, description.mangled_name)
    # Numba's first two arguments receive the result and an exception. `first` and `last` follow.
    kernel = ir.Function(
        module, ir.FunctionType(ir.VoidType(), [index, *signature.args[4:]]), ENTRY
    )
    kernel.calling_convention = "ptx_kernel"
    builder = ir.IRBuilder(kernel.append_basic_block())
    results = [builder.alloca(pointer.pointee) for pointer in signature.args[:2]]

    def register(name: str) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [])
        read = ir.Function(module, kind, f"llvm.nvvm.read.ptx.sreg.{name}.x")
        return builder.zext(builder.call(read, []), index)

    count, *arguments = kernel.args
    thread = builder.add(builder.mul(register("ctaid"), register("ntid")), register("tid"))
    with builder.if_then(builder.icmp_signed("<", thread, count)):
        last = builder.add(thread, index(1))
        builder.call(function, [*results, thread, last, *arguments], attrs=["alwaysinline"])
    builder.ret_void()

    linked = llvm.parse_assembly(str(module))
    # Unlike `inspect_llvm`, this also works for a function that came from Numba's cache.
    linked.link_in(compiled.library._get_module_for_linking(), preserve=True)
    return str(linked)


def _flatten(kinds: Any) -> list[Any]:
    return [
        leaf
        for kind in kinds
        for leaf in (_flatten(kind) if isinstance(kind, types.BaseTuple) else [kind])
    ]


def _array_words(kind: Any, tensor: Tensor) -> list[int]:
    """Numba passes an array as two owners, its count, item size, address, shape and strides."""
    if isinstance(kind.dtype, types.Record):
        size = kind.dtype.size
        shape, strides = [tensor.nbytes // size], [size]
    else:
        size = tensor.element_size()
        shape, strides = list(tensor.shape), [size * stride for stride in tensor.stride()]
    return [0, 0, tensor.nbytes // size, size, tensor.data_ptr(), *shape, *strides]


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call_driver(name: str, *arguments: Any) -> None:
    if code := getattr(_driver(), name)(*arguments):
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(code, ctypes.byref(text))
        raise RuntimeError(f"{name} failed with CUDA error {code}: {(text.value or b'').decode()}")
