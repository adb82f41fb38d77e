"""A vector of `LANES` float32 values for compiled code, with the usual arithmetic operators.

LLVM's loop vectoriser gives up on short loops over several arrays, without a word and at ten times
the cost. Kernels written with this type are vectorised by construction, on any CPU. Nothing here
checks an index or an address.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from rl_runner.backends.kernels.jit import compiled, helper

LANES = 16

Vector = Any  # Annotations use this name, since the type itself exists only in compiled code.
Lowering = tuple[Any, Callable[..., Any]]

intrinsic: Callable[..., Any] = extending.intrinsic  # Callers leave out the first argument.

_INT = ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_INT, LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


_VECTOR = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _splat(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _INT(0))
    return builder.shuffle_vector(vector, vector, _INTS(None))


def _lanewise(build: Callable[..., Any], *kinds: Any) -> Lowering:
    """Return an intrinsic's signature and code. Scalar arguments are spread over all lanes."""

    def lower(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        vectors = [
            value
            if kind == _VECTOR
            else _splat(builder, context.cast(builder, value, kind, types.float32))
            for value, kind in zip(values, kinds, strict=True)
        ]
        return build(builder, *vectors)

    return _VECTOR(*kinds), lower


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _row(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = cgutils.create_struct_proxy(signature.args[0])(context, builder, values[0]).data
    return builder.gep(builder.bitcast(data, _FLOATS.as_pointer()), [values[1]])


def _part(builder: Any, address: Any, count: Any) -> tuple[Any, Any, Any]:
    """Return the pointer, the alignment and the mask that LLVM's masked accesses take."""
    limit = _splat(builder, builder.trunc(count, _INT))
    mask = builder.icmp_signed("<", _INTS(list(range(LANES))), limit)
    return builder.inttoptr(address, _FLOATS.as_pointer()), _INT(4), mask


@intrinsic
def load(_typing: Any, array: Any, row: Any) -> Lowering:
    """load(array, row) returns that row of a float32 array[rows, LANES]."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_row(context, builder, signature, values), align=4)

    return _VECTOR(types.float32[:, ::1], types.intp), lower


@intrinsic
def store(_typing: Any, array: Any, row: Any, value: Any) -> Lowering:
    """store(array, row, value) is the reverse of `load`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _row(context, builder, signature, values), align=4)

    return types.none(types.float32[:, ::1], types.intp, _VECTOR), lower


@intrinsic
def read(_typing: Any, address: Any, count: Any) -> Lowering:
    """read(address, count) returns up to LANES floats from memory, and zeros past `count`."""

    def lower(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        name = f"llvm.masked.load.v{LANES}f32.p0"
        return _call(builder, name, _FLOATS, *_part(builder, *values), _FLOATS(None))

    return _VECTOR(types.intp, types.intp), lower


@intrinsic
def write(_typing: Any, address: Any, count: Any, value: Any) -> Lowering:
    """write(address, count, value) is the reverse of `read`."""

    def lower(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
        place = _part(builder, values[0], values[1])
        is_whole = builder.icmp_signed(">=", values[1], values[1].type(LANES))
        with builder.if_else(is_whole) as (whole, partial):  # A masked store is slow on AMD.
            with whole:
                builder.store(values[2], place[0], align=4)
            with partial:
                _call(
                    builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), values[2], *place
                )

    return types.none(types.intp, types.intp, _VECTOR), lower


def _pointer_maker(number: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return intrinsic(lambda _typing, address: (types.CPointer(number)(types.intp), lower))


floats_at, bytes_at, indices_at = map(_pointer_maker, (types.float32, types.uint8, types.int64))


@intrinsic
def spread(_typing: Any, scalar: Any) -> Lowering:
    """spread(scalar) returns a vector with that value in every lane."""
    return _lanewise(lambda _builder, vector: vector, scalar)


def _chooser(comparison: str) -> Any:
    """Make a function of (a, b, yes, no) that picks by comparing a with b. A NaN picks `no`."""

    def build(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, a, b), yes, no)

    return intrinsic(lambda _typing, a, b, yes, no: _lanewise(build, a, b, yes, no))


if_less, if_at_most, if_equal = _chooser("<"), _chooser("<="), _chooser("==")


@intrinsic
def sqrt(_typing: Any, value: Any) -> Lowering:
    return _lanewise(lambda b, x: _call(b, f"llvm.sqrt.v{LANES}f32", _FLOATS, x), value)


@intrinsic
def floor(_typing: Any, value: Any) -> Lowering:
    return _lanewise(lambda b, x: _call(b, f"llvm.floor.v{LANES}f32", _FLOATS, x), value)


@intrinsic
def power_of_two(_typing: Any, exponent: Any) -> Lowering:
    """power_of_two(n) is exact for whole numbers from -126 to 127, and is 0 for -127."""

    def build(builder: Any, n: Any) -> Any:
        biased = builder.add(builder.fptosi(n, _INTS), _INTS([127] * LANES))
        return builder.bitcast(builder.shl(biased, _INTS([23] * LANES)), _FLOATS)

    return _lanewise(build, exponent)


@intrinsic
def exponent_of(_typing: Any, value: Any) -> Lowering:
    """exponent_of(x) is the floor of the base-2 logarithm of a positive x."""

    def build(builder: Any, x: Any) -> Any:
        biased = builder.ashr(builder.bitcast(x, _INTS), _INTS([23] * LANES))
        return builder.sitofp(builder.sub(biased, _INTS([127] * LANES)), _FLOATS)

    return _lanewise(build, value)


def _define(instruction: str, *operators: Any) -> None:
    def build(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=("contract",))

    apply = intrinsic(lambda _typing, left, right: _lanewise(build, left, right))

    def choose(left: Any, right: Any) -> Any:
        def on_vectors(left: Any, right: Any) -> Any:
            return apply(left, right)

        return on_vectors if _VECTOR in (left, right) else None

    for python_operator in operators:
        overload(python_operator, jit_options={"forceinline": True})(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul)
_define("fdiv", operator.truediv)


@helper
def clamp(value: Vector, low: Any, high: Any) -> Vector:
    """A NaN stays a NaN."""
    value = if_less(value, low, low, value)
    return if_less(high, value, high, value)


@helper
def exp(x: Vector) -> Vector:
    """Split x into n ln 2 + r, and take Taylor's series of the small remainder r."""
    x = clamp(x, -88.0, 89.0)
    n = floor(if_less(x, 88.0, x, 88.0) * 1.44269504 + 0.5)
    r = x - n * 0.693359375 + n * 2.12194440e-4
    series = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))
    return power_of_two(n) * (1.0 + r * (1.0 + r * (0.5 + r * (1 / 6 + r * series))))


@helper
def log_of_ratio(s: Vector) -> Vector:
    """Return log((1 + s) / (1 - s)), for an s of at most a third."""
    q = s * s
    series = 1 / 7 + q * (1 / 9 + q * (1 / 11 + q * (1 / 13)))
    return 2.0 * s * (1.0 + q * (1 / 3 + q * (1 / 5 + q * series)))


@helper
def log(x: Vector) -> Vector:
    n = clamp(exponent_of(x * 1.41421356), -126.0, 126.0)
    near_one = x * power_of_two(0.0 - n)
    result = n * 0.693147181 + log_of_ratio((near_one - 1.0) / (near_one + 1.0))
    return if_less(0.0, x, if_less(x, np.inf, result, x), if_equal(x, 0.0, -np.inf, np.nan))


@helper
def softplus(x: Vector) -> Vector:
    small = exp(if_less(x, 0.0, x, 0.0 - x))
    return if_less(x, 0.0, 0.0, x) + log_of_ratio(small / (2.0 + small))


@helper
def tanh(x: Vector) -> Vector:
    """Near 0, where the exponentials would cancel, a series keeps the precision."""
    e, s = exp(2.0 * clamp(x, -10.0, 10.0)), x * x
    return if_less(s, 0.01, x + x * s * (s * (2 / 15) - 1 / 3), (e - 1.0) / (e + 1.0))


@helper
def quick_sigmoid(z: Vector) -> Vector:
    """A minimax rational fit, within 2e-6 everywhere and far cheaper than exp."""
    z = clamp(z, -14.0, 14.0)
    s = z * z
    above = 0.249998922 + s * (7.68886597e-3 + s * (3.55779893e-5 + s * 1.53516569e-8))
    below = 1.0 + s * (0.114085085 + s * (1.31701193e-3 + s * 2.22423605e-6))
    return 0.5 + z * above / below


@helper
def add(array: np.ndarray, row: int, value: Vector) -> None:
    store(array, row, load(array, row) + value)


@compiled
def new_lanes(rows: int) -> np.ndarray:
    """Return zeros[rows, LANES] that start on a cache line, since a vector across two is slow."""
    spare = np.zeros((rows + 1) * LANES, np.float32)
    start = -np.int64(spare.ctypes.data // 4) % LANES
    return spare[start : start + rows * LANES].reshape(rows, LANES)
