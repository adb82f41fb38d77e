"""A list of instructions for the interpreter, with calls to PyTorch between them where needed."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_runner.backends.cpu import precompile
from rl_runner.backends.cpu.reuse import Use, share_memory
from rl_runner.backends.kernels import interpreter as vm
from rl_runner.backends.kernels.interpreter import F
from rl_runner.backends.kernels.simd import LANES
from rl_runner.backends.recorder import memory_of

Operand = Tensor | float

CASTS = {
    (torch.float32, torch.float32): vm.FLOAT_TO_FLOAT,
    (torch.bool, torch.float32): vm.BYTE_TO_FLOAT,
    (torch.uint8, torch.float32): vm.BYTE_TO_FLOAT,
    (torch.float32, torch.bool): vm.FLOAT_TO_BOOL,
}


class Program:
    """Each method appends the work of one operation, and returns the tensor that will hold it.

    Operands may be float32, bool or uint8, with any strides, and broadcast as in PyTorch.
    """

    def __init__(self) -> None:
        self.steps: list[list[int] | Callable[[], Any]] = []
        self.kept: list[Tensor] = []  # Instructions hold addresses, so the memory must stay.
        self.copies: dict[int, dict[Any, Tensor]] = {}  # These are `dense`'s, by their source.
        self.uses: list[list[Use]] = []  # These are the addresses in each instruction.
        self.pinned: set[int] = set()  # Something other than an instruction touches this memory.

    def finish(self) -> list[Callable[[], Any]]:
        """Return the functions to call in turn. They are valid as long as this object lives."""
        precompile.wait(vm.run)
        self.kept += share_memory(self.uses, self.pinned)
        calls: list[Any] = []
        for are_calls, group in groupby(self.steps, callable):
            steps = list(group)
            calls += steps if are_calls else [partial(vm.run, np.array(steps, np.int64))]
        return calls

    def pin(self, tensors: Sequence[Tensor]) -> None:
        """Keep these tensors in their own memory, so that other code can read them."""
        self.pinned.update(map(memory_of, tensors))

    def call(
        self, function: Callable[[], Any], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        self.steps.append(function)
        self.pin([*inputs, *outputs])
        for output in outputs:
            self.copies.pop(memory_of(output), None)

    def map(self, function: F, *operands: Operand, out: Tensor | None = None) -> Tensor:
        tensors = [_as_tensor(operand) for operand in (*operands, 1.0, 1.0)[:3]]
        shape = np.broadcast_shapes(*(t.shape for t in tensors)) if out is None else out.shape
        result = torch.empty(shape) if out is None or out.dtype is not torch.float32 else out
        views = [t if t.dtype is torch.float32 else self.dense(t) for t in tensors]
        order = sorted(range(len(shape)), key=result.stride, reverse=True)
        target, *views = (view.expand(shape).permute(order) for view in (result, *views))
        sizes, strides = _merge_axes([target, *views])
        if (
            len(sizes) <= 2
            and all(own[-1] <= 4 for own in strides)
            and (len(sizes) == 1 or sizes[1] >= LANES)
        ):
            self._append([vm.MAP, function], [target, *views], sizes, strides, axes=2)
        elif not target.is_contiguous():
            self.copy(self.map(function, *views), out=target)
        else:
            # Short rows are joined, LANES at a time. A repeated row is then laid out only so often.
            joined = LANES if len(sizes) == 2 and sizes[0] % LANES == 0 else 0
            rows = [
                self._in_rows(view, sizes, own, joined)
                for view, own in zip(views, strides[1:], strict=True)
            ]
            self.map(function, *rows, out=target.view(-1, joined * sizes[-1] or target.numel()))
        return result if out is None or out is result else self.copy(result, out=out)

    def _in_rows(self, view: Tensor, sizes: list[int], strides: list[int], joined: int) -> Tensor:
        if not any(strides):
            return view.as_strided((), ())
        if joined and not strides[0]:
            view = view.as_strided((joined, sizes[1]), (0, strides[1] // 4))
        return self.dense(view).view(-1, joined * sizes[-1] or view.numel())

    def copy(self, source: Operand, out: Tensor) -> Tensor:
        source = _as_tensor(source)
        if (source.dtype, out.dtype) not in CASTS:
            source = self.dense(source)
        source = source.expand(out.shape)
        sizes, strides = _merge_axes([out, source])
        if len(sizes) > 3:
            for one, place in zip(source, out, strict=True):
                self.copy(one, out=place)
        elif out.numel():
            if sizes[-1] < LANES and len(sizes) > 1 and sizes[-2] > sizes[-1]:
                for own in (sizes, *strides):  # The innermost loop should be a long one.
                    own[-2:] = own[-1], own[-2]
            kind = [vm.COPY, CASTS[source.dtype, out.dtype]]
            self._append(kind, [out, source], sizes, strides, axes=3)
        return out

    def dense(self, source: Tensor) -> Tensor:
        """Return it as contiguous float32. One copy serves until the source is written to."""
        if source.dtype is torch.float32 and source.is_contiguous():
            return source
        known = self.copies.setdefault(memory_of(source), {})
        key = source.data_ptr(), source.shape, source.stride()
        if key not in known:
            known[key] = self.copy(source, out=torch.empty(source.shape))
        return known[key]

    def reduce(self, function: F, x: Tensor, axes: Any, out: Tensor | None = None) -> Tensor:
        """Apply F.ADD or F.MAX along `axes`, or along all if there are none. They keep size 1."""
        x = torch.atleast_1d(x)
        axes = sorted(axis % x.dim() for axis in axes or range(x.dim()))
        if out is None:
            out = torch.empty([1 if axis in axes else n for axis, n in enumerate(x.shape)])
        together = list(range(axes[0], axes[0] + len(axes)))
        x = self.dense(x.movedim(axes, together))
        ends = x.shape[: axes[0]], x.shape[axes[0] : together[-1] + 1], x.shape[together[-1] + 1 :]
        result = out if out.is_contiguous() else torch.empty(out.shape)
        self._append([vm.REDUCE, function, *map(math.prod, ends)], [result, x], [], [[], []], 0)
        return out if result is out else self.copy(result, out=out)

    def multiply(self, left: Tensor, right: Tensor, start: Operand, out: Tensor) -> Tensor:
        """Write start + left[M, K] @ right[K, N] to a contiguous out[M, N]."""
        right = right if right.stride(1) == 1 else self.dense(right)
        rows = torch.atleast_2d(_as_tensor(start))
        start = self.dense(rows.expand(len(rows), out.shape[1])).expand(out.shape)
        strides = [[], [4 * n for n in left.stride()], [4 * right.stride(0)], [4 * start.stride(0)]]
        kind = [vm.MULTIPLY, *left.shape, right.shape[1]]
        self._append(kind, [out, left, right, start], [], strides, axes=0)
        return out

    def take(self, source: Tensor, axis: int, indices: Tensor, out: Tensor) -> Tensor:
        """Do an `index_select` of contiguous tensors, which may have any dtype."""
        outer, options, *inner = math.prod(source.shape[:axis]), *source.shape[axis:]
        kind = [vm.TAKE, outer, options, math.prod(inner) * source.element_size(), len(indices)]
        self._append(kind, [out, source, indices], [], [[], [], []], axes=0)
        return out

    def _append(
        self, kind: list[int], tensors: list[Tensor], sizes: list[int], strides: Any, axes: int
    ) -> None:
        """The first tensor is written to. Missing axes are added in front, with size 1."""
        missing = axes - len(sizes)
        row = [*kind, *[1] * missing, *sizes]
        self.uses.append(uses := [])
        for tensor, own in zip(tensors, strides, strict=True):
            uses.append(Use(row, len(row), memory_of(tensor), tensor.untyped_storage().nbytes()))
            row += [tensor.data_ptr(), *[0] * missing, *own]
        row += [0] * (vm.INSTRUCTION_SIZE - len(row))
        self.steps.append(row)
        self.kept += tensors
        self.copies.pop(memory_of(tensors[0]), None)


def _as_tensor(operand: Operand) -> Tensor:
    return operand if isinstance(operand, Tensor) else torch.tensor(float(operand))


def _merge_axes(tensors: list[Tensor]) -> tuple[list[int], list[list[int]]]:
    """Return the fewest sizes that walk tensors of one shape, and each one's strides in bytes."""
    axes: list[tuple[int, list[int]]] = []
    for axis, size in enumerate(tensors[0].shape):
        steps = [tensor.stride(axis) * tensor.element_size() for tensor in tensors]
        if axes and axes[-1][1] == [size * step for step in steps]:
            axes[-1] = axes[-1][0] * size, steps
        elif size != 1:
            axes.append((size, steps))
    sizes, strides = zip(*axes or [(1, [0] * len(tensors))], strict=True)
    return list(sizes), [list(own) for own in zip(*strides, strict=True)]
