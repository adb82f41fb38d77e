"""What each operation of PyTorch's Core ATen set means in a program.

A rule takes the program and then the operation's own arguments, with a value for each tensor.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rl_runner.export.c.program import (
    Call,
    Constant,
    Lookup,
    Program,
    Read,
    Value,
    moved,
    new_array,
    numbered,
)

aten = torch.ops.aten
SPARSE_SHARE = 0.5  # A matrix keeps only its nonzero entries if they are at most this share.
ROLES = {"+": "bias", "-": "shift", "*": "scale"}


class NoRuleError(Exception):
    """A rule raises this for arguments that it does not cover."""


def call(p: Program, function: str, *operands: Any) -> Value:
    """Apply a function of single entries to values or numbers, which are broadcast together."""
    values = [x if isinstance(x, Value) else Constant(torch.tensor(x)) for x in operands]
    shape = torch.broadcast_shapes(*(value.shape for value in values))
    args = tuple(_in_role(ROLES.get(function, ""), expanded(p, value, shape)) for value in values)

    def is_all(position: int, number: float) -> bool:
        arg = args[position]
        return isinstance(arg, Constant) and arg.is_all(number)

    # These arise wherever a core resets its state, which the C leaves to its caller.
    neutral = {"+": 0, "-": 0, "*": 1, "/": 1}.get(function)
    if neutral is not None and is_all(1, neutral):
        return args[0]
    if neutral is not None and function in "+*" and is_all(0, neutral):
        return args[1]
    if function == "where" and (is_all(0, 0) or is_all(0, 1)):
        return args[1 if is_all(0, 1) else 2]
    return Call(function, args)


def _in_role(role: str, value: Any) -> Any:
    return replace(value, role=value.role or role) if isinstance(value, Constant) else value


def expanded(p: Program, value: Value, shape: Sequence[int]) -> Value:
    repeats = math.prod(shape) > math.prod(value.shape)
    return moved(p.stored(value) if repeats else value, lambda t: t.expand(shape))


def picked(p: Program, value: Value, which: Tensor) -> Value:
    """Return the entries that `which` gives the numbers of."""
    repeats = len(which.unique()) < which.numel()
    return moved(p.stored(value) if repeats else value, lambda t: t.take(which))


def rearranged(op: Any, p: Program, x: Value, *args: Any, **options: Any) -> Any:
    """PyTorch itself shows where a view puts each entry, by moving the entries' numbers."""
    which = op(numbered(x.shape), *args, **options)
    return picked(p, x, which) if isinstance(which, Tensor) else [picked(p, x, w) for w in which]


def joined(p: Program, join: Callable[..., Tensor], *values: Value) -> Value:
    """Apply an operation that takes each entry of its result from one of several tensors."""
    sizes = torch.tensor([0] + [math.prod(value.shape) for value in values]).cumsum(0).tolist()
    which = join(*(numbered(v.shape) + start for v, start in zip(values, sizes, strict=False)))
    result = new_array(which.shape)
    for value, start, end in zip(values, sizes, sizes[1:], strict=False):
        own = (which >= start) & (which < end)
        if own.all():
            return picked(p, value, which - start)
        if own.any():
            found = own.nonzero()
            box: Any = tuple(map(slice, found.amin(0).tolist(), (found.amax(0) + 1).tolist()))
            region = box if own[box].all() else own
            part = picked(p, value, which[region] - start)
            p.write(Read(result.array, result.places[region]), part)
    return result


def _indexed(p: Program, op: Callable[..., Tensor], x: Value, indices: dict[int, Value]) -> Value:
    """Apply `op(x, indices)`, where `indices` has one for each axis that is indexed."""
    known = {
        axis: index.values if isinstance(index, Constant) else numbered(index.shape) * 0
        for axis, index in indices.items()
    }
    places = numbered(x.shape)
    first = op(places, known)
    unknown = {axis: index for axis, index in indices.items() if not isinstance(index, Constant)}
    if not unknown:
        return picked(p, x, first)
    place: Value = Constant(first, role="places")
    for axis, index in unknown.items():
        # Indexing a ramp shows which entry of the index each entry of the result follows.
        ramp = torch.arange(math.prod(index.shape)).expand(*places.movedim(axis, -1).shape[:-1], -1)
        which = op(ramp.movedim(-1, axis), known | {axis: numbered(index.shape)})
        from_start = picked(p, call(p, "from_start", index, x.shape[axis]), which)
        place = call(p, "+", place, call(p, "*", from_start, places.stride(axis)))
    return Lookup(x if isinstance(x, Constant) else p.copy(x).array, place)


def _along(op: Any, p: Program, x: Value, axis: int, index: Value, **_: Any) -> Value:
    return _indexed(p, lambda t, indices: op(t, axis, indices[axis]), x, {axis: index})


def _index(p: Program, x: Value, indices: list[Value | None]) -> Value:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    axes = range(len(indices))
    return _indexed(p, lambda t, found: aten.index(t, [found.get(a) for a in axes]), x, given)


def _index_put(p: Program, x: Value, indices: list[Any], new: Value, adds: bool = False) -> Value:
    if adds or not all(isinstance(index, Constant | None) for index in indices):
        raise NoRuleError
    known = [index and index.values for index in indices]
    return joined(p, lambda a, b: aten.index_put(a, known, b), x, new)


def _product(p: Program, a: Value, b: Value, bias: Constant | None = None) -> Value:
    """Multiply a[..., M, K] by b[..., K, N], and add bias[..., M, N]."""
    a, b = p.stored(a), p.stored(b)
    is_sparse = isinstance(b, Constant) and (b.values != 0).float().mean() <= SPARSE_SHARE
    if isinstance(b, Constant) and is_sparse and len(b.shape) == 2:
        return _sparse_product(p, a, b, bias)
    rows = moved(a, lambda t: t.unsqueeze(-2))
    columns = moved(_in_role("weight", b), lambda t: t.mT.unsqueeze(-3))
    return p.reduce("sum", call(p, "*", columns, rows), bias=bias)


def _sparse_product(p: Program, a: Value, b: Constant, bias: Constant | None) -> Value:
    """This is how an LTC, whose matrices are almost all zeros, keeps only its real synapses."""
    exists = b.values != 0
    if exists.sum(0).max() <= 1:
        inputs = moved(a, lambda t: t[:, exists.int().argmax(0)])
        return call(p, "+", call(p, "*", replace(b, values=b.values.sum(0)), inputs), bias or 0)
    column, row = exists.T.nonzero().T
    weights = replace(b, values=b.values[row, column], role="weight")
    terms = call(p, "*", weights, moved(a, lambda t: t[:, None, row]))
    return p.reduce("sum", terms, torch.searchsorted(column, torch.arange(b.shape[1] + 1)), bias)


def _addmm(p: Program, bias: Value, a: Value, b: Value, beta: Any = 1, alpha: Any = 1) -> Value:
    if isinstance(bias, Constant) and alpha == beta == 1:
        rows = bias.values.expand(a.shape[0], b.shape[1])
        return _product(p, a, b, replace(bias, values=rows, role="bias"))
    return call(p, "+", call(p, "*", _product(p, a, b), alpha), call(p, "*", bias, beta))


def _reduced(
    reduction: str, p: Program, x: Value, dim: Any = None, keepdim: bool = False, **_: Any
) -> Value:
    rank = len(x.shape)
    chosen = [dim] if isinstance(dim, int) else dim or range(rank)
    axes = sorted(axis % rank for axis in chosen) if rank else []
    others = [axis for axis in range(rank) if axis not in axes]
    sizes = [x.shape[axis] for axis in others]
    result = p.reduce(reduction, moved(x, lambda t: t.permute(others + axes).reshape(*sizes, -1)))
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return moved(result, lambda t: t.view(kept)) if keepdim else result


def _extreme(name: str, p: Program, x: Value, *args: Any, **options: Any) -> Any:
    """`max` and `min` also give the place, if they are given an axis."""
    if not (args or options):
        return _reduced(name, p, x)
    x = p.stored(x)
    return [_reduced(kind, p, x, *args, **options) for kind in (name, f"arg{name}")]


def _clamp(p: Program, x: Value, min: Any = None, max: Any = None) -> Value:
    if min is None or max is None:
        return call(p, "minimum", x, max) if min is None else call(p, "maximum", x, min)
    return call(p, "clamp", x, min, max)


def _divide(p: Program, a: Value, b: Any, rounding_mode: str | None = None) -> Value:
    ratio = call(p, "/", a, b)
    return call(p, f"{rounding_mode}f", ratio) if rounding_mode else ratio


def _power(p: Program, x: Any, exponent: Any) -> Value:
    if exponent in (2, 3):
        x = p.stored(x)
        return call(p, "*", x if exponent == 2 else call(p, "*", x, x), x)
    return call(p, "powf", x, exponent)


def _softplus(p: Program, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return call(p, "/", call(p, "softplus", call(p, "*", x, beta), threshold), beta)


def _each(function: str) -> Callable[..., Value]:
    return lambda p, *operands: call(p, function, *operands)


def _scatter(op: Any, p: Program, x: Value, new: Value, *args: Any) -> Value:
    return joined(p, lambda a, b: op(a, b, *args), x, new)


def _pad(p: Program, x: Value, widths: list[int], value: float = 0) -> Value:
    fill = Constant(torch.tensor(value))
    return joined(p, lambda a, b: aten.constant_pad_nd(a, widths, int(b)), x, fill)


VIEWS = "view permute expand squeeze unsqueeze select slice split_with_sizes unfold diagonal"
VIEWS += " alias clone flip repeat"
MATH_H = "exp expm1 log log1p log2 log10 sqrt sin cos tan asin acos atan atan2 sinh cosh tanh"
MATH_H += " asinh acosh atanh erf floor ceil trunc fmod"
SYMBOLS = {"mul": "*", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
SYMBOLS |= {"logical_and": "&&", "logical_or": "||", "abs": "fabsf", "round": "rintf"}

RULES: dict[str, Callable[..., Any]] = {
    **{name: partial(rearranged, getattr(aten, name)) for name in VIEWS.split()},
    **{name: _each(f"{name}f") for name in MATH_H.split()},
    **{name: _each(symbol) for name, symbol in SYMBOLS.items()},
    **{name: _each(name) for name in ("sigmoid", "silu", "maximum", "minimum", "where", "sign")},
    **{name: partial(_reduced, name) for name in ("sum", "prod", "argmax", "argmin")},
    "amax": partial(_reduced, "max"),
    "amin": partial(_reduced, "min"),
    "max": partial(_extreme, "max"),
    "min": partial(_extreme, "min"),
    "any": lambda p, x, *args: _reduced("max", p, call(p, "!=", x, 0), *args),
    "add": lambda p, a, b, alpha=1: call(p, "+", a, call(p, "*", b, alpha)),
    "sub": lambda p, a, b, alpha=1: call(p, "-", a, call(p, "*", b, alpha)),
    "neg": lambda p, x: call(p, "*", -1, x),
    "div": _divide,
    "pow": _power,
    "remainder": _each("modulo"),
    "reciprocal": lambda p, x: call(p, "/", 1, x),
    "rsqrt": lambda p, x: call(p, "/", 1, call(p, "sqrtf", x)),
    "logical_not": lambda p, x: call(p, "==", x, 0),
    "isnan": lambda p, x: call(p, "!=", *[p.stored(x)] * 2),
    "isinf": lambda p, x: call(p, "==", call(p, "fabsf", x), math.inf),
    "clamp": _clamp,
    "hardtanh": lambda p, x, low=-1, high=1: _clamp(p, x, low, high),
    "relu": lambda p, x: call(p, "maximum", x, 0),
    "leaky_relu": lambda p, x, slope=0.01: call(p, "leaky_relu", x, slope),
    "elu": lambda p, x, alpha=1, scale=1, rate=1: call(
        p, "*", call(p, "elu", x, alpha, rate), scale
    ),
    "gelu": lambda p, x, approximate="none": call(
        p, "gelu" if approximate == "none" else "tanh_gelu", x
    ),
    "softplus": _softplus,
    "mm": _product,
    "bmm": _product,
    "addmm": _addmm,
    "cat": lambda p, values, axis=0: joined(p, lambda *t: torch.cat(t, axis), *values),
    "slice_scatter": partial(_scatter, aten.slice_scatter),
    "select_scatter": partial(_scatter, aten.select_scatter),
    "constant_pad_nd": _pad,
    "index_put": _index_put,
    "gather": partial(_along, aten.gather),
    "index_select": partial(_along, aten.index_select),
    "index": _index,
    "embedding": lambda p, table, index, *_: _index(p, table, [index]),
}
