"""Turning recorded PyTorch operations into a program. Any that has no rule here calls PyTorch.

A rule takes the program, the operation's output and then the operation's own arguments. It writes
to the output last, because an in-place operation's output is also its first input.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rl_runner.backends.cpu.order import in_order, needed_for
from rl_runner.backends.cpu.program import Program
from rl_runner.backends.kernels.interpreter import F
from rl_runner.backends.nested import leaves
from rl_runner.backends.recorder import Call, memory_of
from rl_runner.backends.threads import Shards

# These read only the shape of their tensor, if they have one.
FILLS = {"zeros", "ones", "full", "fill", "zero", "empty", "scalar_tensor", "arange"}
FILLS |= {f"{name}_like" for name in FILLS} | {f"new_{name}" for name in FILLS}


def lower(calls: list[Call], results: list[Tensor]) -> Program:
    """Return a program that computes `results` anew, in the memory of the recording."""
    changed = {memory_of(t) for call in calls if call.in_place for t in call.outputs}
    calls = [c for c in calls if c.name not in FILLS or memory_of(c.outputs[0]) in changed]
    program = Program()
    program.pin(results)
    for call, is_start in in_order(needed_for(results, calls)):
        if isinstance(call.operation, Shards):
            work = call.operation.start if is_start else call.operation.finish
            program.call(work, call.inputs, call.outputs)
        elif "empty" not in call.name and not _apply_rule(program, call):
            program.call(partial(_run_in_pytorch, call), call.inputs, call.outputs)
    return program


def _apply_rule(program: Program, call: Call) -> bool:
    """A rule returns None, before it appends anything, for arguments that it does not cover."""
    if call.name not in RULES or "out" in call.kwargs:
        return False
    tensors = call.inputs + call.outputs
    is_float = all(t.dtype in (torch.float32, torch.bool) for t in tensors)
    if not (is_float or call.name == "index_select"):
        return False
    if not (all(t.numel() for t in tensors) or call.name == "cat"):
        return False
    out = call.outputs[0] if len(call.outputs) == 1 else call.outputs
    return RULES[call.name](program, out, *call.args, **call.kwargs) is not None


def _run_in_pytorch(call: Call) -> None:
    result = call.operation(*call.args, **call.kwargs)
    if not call.in_place:
        for output, values in zip(call.outputs, leaves(result), strict=True):
            output.copy_(values)


def _mapping(function: F) -> Callable[..., Tensor]:
    return lambda p, out, *operands: p.map(function, *operands, out=out)


def _fill(value: float) -> Callable[..., Tensor]:
    return lambda p, out, *_, **__: p.copy(value, out)


def _power(p: Program, out: Tensor, x: Tensor, exponent: Any) -> Tensor | None:
    if isinstance(exponent, Tensor) or exponent not in (1, 2, 3):
        return None
    factor = p.map(F.MUL, x, x) if exponent == 3 else x if exponent == 2 else 1
    return p.map(F.MUL, x, factor, out=out)


def _clamp(p: Program, out: Tensor, x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    return p.map(F.CLAMP, x, low, high, out=out)


def _elu_slope(p: Program, x: Tensor) -> Tensor:
    return p.map(F.EXP, p.map(F.MIN, x, 0))


def _elu(p: Program, out: Tensor, x: Tensor, *shape: float) -> Tensor | None:
    if set(shape) - {1}:
        return None
    return p.map(F.MAX, x, p.map(F.ADD, _elu_slope(p, x), -1, 1), out=out)


def _elu_backward(p: Program, out: Tensor, grad: Tensor, *rest: Any) -> Tensor | None:
    *shape, is_result, x = rest
    if is_result or set(shape) - {1}:
        return None
    return p.map(F.MUL, grad, _elu_slope(p, x), out=out)


def _mean(p: Program, out: Any, x: Tensor, axes: Any = None, *_: Any, **__: Any) -> Tensor:
    sums = p.reduce(F.ADD, x, axes, out=None if out is None else torch.empty(out.shape))
    return p.map(F.MUL, sums, sums.numel() / x.numel(), out=out)


def _std(p: Program, out: Tensor, x: Tensor, axes: Any = None, **options: Any) -> Tensor | None:
    if axes or options:
        return None
    gaps = p.map(F.ADD, x, _mean(p, None, x), -1)
    variance = p.map(F.DIV, p.reduce(F.ADD, p.map(F.MUL, gaps, gaps), None), x.numel() - 1)
    return p.map(F.SQRT, variance.view(()), out=out)


def _index_select(p: Program, out: Tensor, x: Tensor, axis: int, indices: Tensor) -> Tensor | None:
    fits = x.dim() and indices.dim() and indices.dtype is torch.int64
    if not (fits and x.is_contiguous() and indices.is_contiguous() and out.is_contiguous()):
        return None
    return p.take(x, axis % x.dim(), indices, out)


def _product(p: Program, out: Tensor, start: Any, a: Tensor, b: Tensor, **scales: Any) -> Any:
    return None if scales or not out.is_contiguous() else p.multiply(a, b, start, out)


def _cat(p: Program, out: Tensor, parts: list[Tensor], axis: int = 0) -> Tensor:
    parts = [part for part in parts if part.numel()]
    for part, place in zip(parts, out.split([t.shape[axis] for t in parts], axis), strict=True):
        p.copy(part, place)
    return out


def _softmax(p: Program, out: Tensor, x: Tensor, axis: int, _: bool, log: bool = False) -> Tensor:
    shifted = p.map(F.ADD, x, p.reduce(F.MAX, x, [axis]), -1)
    powers = p.map(F.EXP, shifted)
    sums = p.reduce(F.ADD, powers, [axis])
    if not log:
        return p.map(F.DIV, powers, sums, out=out)
    return p.map(F.ADD, shifted, p.map(F.LOG, sums), -1, out=out)


def _softmax_grad(p: Program, out: Tensor, grad: Tensor, y: Tensor, axis: int, _: Any) -> Tensor:
    along = p.reduce(F.ADD, p.map(F.MUL, grad, y), [axis])
    return p.map(F.MUL, y, p.map(F.ADD, grad, along, -1), out=out)


def _log_softmax_grad(p: Program, out: Tensor, grad: Tensor, y: Tensor, axis: int, _: Any) -> Any:
    pulled = p.map(F.MUL, p.map(F.EXP, y), p.reduce(F.ADD, grad, [axis]))
    return p.map(F.ADD, grad, pulled, -1, out=out)


def _silu_grad(p: Program, out: Tensor, grad: Tensor, x: Tensor) -> Tensor:
    gate = p.map(F.SIGMOID, x)
    return p.map(F.MUL, grad, p.map(F.ADD, gate, p.map(F.SIGMOID_GRAD, x, gate)), out=out)


def _select_grad(p: Program, out: Tensor, grad: Tensor, _: Any, axis: int, index: int) -> Tensor:
    return p.copy(grad, p.copy(0, out).select(axis, index))


def _slice_grad(p: Program, out: Tensor, grad: Tensor, _: Any, *place: int) -> Tensor:
    return p.copy(grad, torch.ops.aten.slice(p.copy(0, out), *place))


def _batch_norm(
    p: Program, out: list[Tensor], x: Tensor, scale: Any, shift: Any, *rest: Any
) -> Any:
    (y, mean, inverse_std), (running_mean, _, training, _, eps) = out, rest
    if x.dim() != 2 or scale is None or shift is None or running_mean is not None or not training:
        return None
    centred = p.map(F.ADD, x, _mean(p, mean, x, [0]), -1)
    variance = _mean(p, torch.empty(mean.shape), p.map(F.MUL, centred, centred), [0])
    p.map(F.DIV, 1, p.map(F.SQRT, p.map(F.ADD, variance, eps)), out=inverse_std)
    return p.map(F.MUL_ADD, centred, p.map(F.MUL, scale, inverse_std), shift, out=y)


def _batch_norm_grad(p: Program, out: Any, grad: Tensor, x: Tensor, scale: Any, *rest: Any) -> Any:
    _, _, mean, inverse_std, training, _, wanted = rest
    if x.dim() != 2 or not training or not all(wanted[1:]):
        return None
    scale_grad, shift_grad = out[-2:]
    centred = p.map(F.ADD, x, mean, -1)
    along = p.reduce(F.ADD, p.map(F.MUL, grad, centred), [0], out=torch.empty(mean.shape))
    p.map(F.MUL, along, inverse_std, out=scale_grad)
    p.reduce(F.ADD, grad, [0], out=shift_grad)
    if not wanted[0]:
        return scale_grad
    factor = p.map(F.MUL, scale, inverse_std)
    pull = p.map(F.MUL, factor, -1 / len(x))
    slope = p.map(F.MUL, pull, p.map(F.MUL, scale_grad, inverse_std))
    through_statistics = p.map(F.MUL_ADD, centred, slope, p.map(F.MUL, pull, shift_grad))
    return p.map(F.MUL_ADD, grad, factor, through_statistics, out=out[0])


RULES: dict[str, Callable[..., Any]] = {
    "add": lambda p, out, a, b, alpha=1: p.map(F.ADD, a, b, alpha, out=out),
    "sub": lambda p, out, a, b, alpha=1: p.map(F.ADD, a, b, -alpha, out=out),
    "rsub": lambda p, out, a, b, alpha=1: p.map(F.ADD, b, a, -alpha, out=out),
    "neg": lambda p, out, x: p.map(F.MUL, x, -1, out=out),
    "div": lambda p, out, a, b, rounding_mode=None: (
        None if rounding_mode else p.map(F.DIV, a, b, out=out)
    ),
    "reciprocal": lambda p, out, x: p.map(F.DIV, 1, x, out=out),
    "rsqrt": lambda p, out, x: p.map(F.DIV, 1, p.map(F.SQRT, x), out=out),
    "abs": lambda p, out, x: p.map(F.MAX, x, p.map(F.MUL, x, -1), out=out),
    "addcmul": lambda p, out, a, b, c, value=1: p.map(
        F.MUL_ADD, b if value == 1 else p.map(F.MUL, b, value), c, a, out=out
    ),
    "lerp": lambda p, out, a, b, share: p.map(F.MUL_ADD, p.map(F.ADD, b, a, -1), share, a, out=out),
    "relu": lambda p, out, x: p.map(F.GATE, x, x, 0, out=out),
    "elu": _elu,
    "elu_backward": _elu_backward,
    "silu": lambda p, out, x: p.map(F.MUL, x, p.map(F.SIGMOID, x), out=out),
    "softplus": lambda p, out, x, *shape: None if shape else p.map(F.SOFTPLUS, x, out=out),
    "softplus_backward": lambda p, out, grad, x, *shape: (
        p.map(F.MUL, grad, p.map(F.SIGMOID, x), out=out) if shape == (1, 20) else None
    ),
    "bitwise_and": _mapping(F.MUL),
    "gt": lambda p, out, a, b: p.map(F.LESS, b, a, out=out),
    "ge": lambda p, out, a, b: p.map(F.AT_MOST, b, a, out=out),
    "bitwise_not": lambda p, out, x: p.map(F.EQUAL, x, 0, out=out),
    "masked_fill": lambda p, out, x, mask, value: p.map(F.WHERE, mask, value, x, out=out),
    "clamp_max": lambda p, out, x, high: _clamp(p, out, x, high=high),
    "sum": lambda p, out, x, axes=None, *_, **__: p.reduce(F.ADD, x, axes, out=out),
    "mm": lambda p, out, a, b: _product(p, out, 0, a, b),
    "stack": lambda p, out, parts, axis=0: _cat(p, out, [t.unsqueeze(axis) for t in parts], axis),
    "copy": lambda p, out, _, source, *__: p.copy(source, out),
    "fill": lambda p, out, _, value: p.copy(value, out),
    "mul": _mapping(F.MUL),
    "minimum": _mapping(F.MIN),
    "maximum": _mapping(F.MAX),
    "lt": _mapping(F.LESS),
    "le": _mapping(F.AT_MOST),
    "eq": _mapping(F.EQUAL),
    "where": _mapping(F.WHERE),
    "exp": _mapping(F.EXP),
    "log": _mapping(F.LOG),
    "sqrt": _mapping(F.SQRT),
    "tanh": _mapping(F.TANH),
    "sigmoid": _mapping(F.SIGMOID),
    "threshold_backward": _mapping(F.GATE),
    "tanh_backward": _mapping(F.TANH_GRAD),
    "sigmoid_backward": _mapping(F.SIGMOID_GRAD),
    "pow": _power,
    "std": _std,
    "index_select": _index_select,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "mean": _mean,
    "addmm": _product,
    "cat": _cat,
    "_softmax": _softmax,
    "_log_softmax": partial(_softmax, log=True),
    "_softmax_backward_data": _softmax_grad,
    "_log_softmax_backward_data": _log_softmax_grad,
    "native_batch_norm": _batch_norm,
    "native_batch_norm_backward": _batch_norm_grad,
    "silu_backward": _silu_grad,
    "select_backward": _select_grad,
    "slice_backward": _slice_grad,
    **dict.fromkeys(("zeros", "zero", "zeros_like", "new_zeros"), _fill(0)),
    **dict.fromkeys(("clone", "_to_copy"), lambda p, out, x, **_: p.copy(x, out)),
}
