"""A vector of `LANES` float32 values for compiled code, with the usual arithmetic operators.

LLVM's loop vectoriser gives up on short loops over several arrays, without a word and at ten times
the cost. Kernels written with this type are vectorised by construction, on any CPU.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from rl_runner.backends.jit import compiled, helper

LANES = 16

Vector = Any  # how annotations name the type, which exists only in compiled code
Lowering = tuple[Any, Callable[..., Any]]

intrinsic: Callable[..., Any] = extending.intrinsic  # callers leave out the first argument

_IR_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_IR_INDEX = ir.IntType(32)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


_VECTOR = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _IR_VECTOR)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Of a row of an array[rows, LANES], or of an entry of a flat array. Nothing is checked."""
    kind = signature.args[0]
    data = cgutils.create_struct_proxy(kind)(context, builder, values[0]).data
    if kind.ndim == 2:
        data = builder.bitcast(data, _IR_VECTOR.as_pointer())
    return builder.bitcast(builder.gep(data, [values[1]]), _IR_VECTOR.as_pointer())


def _floats(array: Any) -> Any:
    return types.Array(types.float32, array.ndim, "C")


def _as_vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Spread each scalar argument over all lanes."""
    vectors = []
    for value, kind in zip(values, signature.args, strict=True):
        if kind != _VECTOR:
            scalar = context.cast(builder, value, kind, types.float32)
            value = builder.insert_element(_IR_VECTOR(None), scalar, _IR_INDEX(0))
            value = builder.shuffle_vector(value, value, ir.VectorType(_IR_INDEX, LANES)(None))
        vectors.append(value)
    return vectors


@intrinsic
def load(_typing: Any, array: Any, place: Any) -> Lowering:
    """load(array, place): that row of a float32 array[rows, LANES], or a flat one from there on."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return _VECTOR(_floats(array), types.intp), lower


@intrinsic
def store(_typing: Any, array: Any, place: Any, value: Any) -> Lowering:
    """store(array, place, value): the reverse of `load`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.none(_floats(array), types.intp, _VECTOR), lower


@intrinsic
def where_positive(_typing: Any, test: Any, value: Any) -> Lowering:
    """where_positive(test, value): the value in lanes where test > 0, and 0 in the others."""

    def lower(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        zero = _IR_VECTOR(None)
        return builder.select(builder.fcmp_unordered(">", values[0], zero), values[1], zero)

    return _VECTOR(_VECTOR, _VECTOR), lower


@intrinsic
def spread(_typing: Any, scalar: Any) -> Lowering:
    """spread(scalar): a vector with that value in every lane."""
    return _VECTOR(scalar), lambda *lowering: _as_vectors(*lowering)[0]


@intrinsic
def clamp(_typing: Any, value: Any, low: Any, high: Any) -> Lowering:
    """clamp(value, low, high), lane by lane. A NaN stays a NaN."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x, floor, ceiling = _as_vectors(context, builder, signature, values)
        x = builder.select(builder.fcmp_ordered("<", x, floor), floor, x)
        return builder.select(builder.fcmp_ordered(">", x, ceiling), ceiling, x)

    return _VECTOR(value, low, high), lower


def _define(instruction: str, *operators: Any) -> None:
    @intrinsic
    def apply(_typing: Any, left: Any, right: Any) -> Lowering:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = _as_vectors(context, builder, signature, values)
            return getattr(builder, instruction)(*operands, flags=("contract",))

        return _VECTOR(left, right), lower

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
def centred_sigmoid(z: Vector) -> Vector:
    """sigmoid(z) - 1/2. A minimax rational fit, within 2e-6 everywhere and far cheaper than exp."""
    z = clamp(z, -14.0, 14.0)
    s = z * z
    above = 0.249998922 + s * (7.68886597e-3 + s * (3.55779893e-5 + s * 1.53516569e-8))
    below = 1.0 + s * (0.114085085 + s * (1.31701193e-3 + s * 2.22423605e-6))
    return z * above / below


@helper
def sigmoid(z: Vector) -> Vector:
    return 0.5 + centred_sigmoid(z)


@helper
def tanh(z: Vector) -> Vector:
    return 2.0 * centred_sigmoid(2.0 * z)


@helper
def add(array: np.ndarray, place: int, value: Vector) -> None:
    store(array, place, load(array, place) + value)


@compiled
def aligned_zeros(size: int) -> np.ndarray:
    """A flat float32 array that starts on a cache line. Across two, a vector costs double."""
    spare = np.zeros(size + LANES, np.float32)
    start = -np.int64(spare.ctypes.data // 4) % LANES
    return spare[start : start + size]
