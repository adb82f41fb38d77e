"""A vector of `LANES` float32 values for compiled code, with the usual arithmetic operators.

LLVM's loop vectoriser gives up on short loops over several arrays, without a word and at ten times
the cost. Kernels written with this type are vectorised by construction, on any CPU.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

LANES = 16

Vector = Any  # how annotations name the type, which exists only in compiled code
Lowering = tuple[Any, Callable[..., Any]]

intrinsic: Callable[..., Any] = extending.intrinsic  # callers leave out the first argument

_IR_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_IR_INDEX = ir.IntType(32)
_ROWS = types.Array(types.float32, 2, "C")


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


_VECTOR = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _IR_VECTOR)


def _row_pointer(context: Any, builder: Any, array: Any, row: Any) -> Any:
    data = cgutils.create_struct_proxy(_ROWS)(context, builder, array).data
    return builder.gep(builder.bitcast(data, _IR_VECTOR.as_pointer()), [row])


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
def load(_typing: Any, array: Any, row: Any) -> Lowering:
    """load(array, row): that row of a C-ordered float32 array[rows, LANES]."""

    def lower(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.load(_row_pointer(context, builder, *values), align=4)

    return _VECTOR(_ROWS, types.intp), lower


@intrinsic
def store(_typing: Any, array: Any, row: Any, value: Any) -> Lowering:
    """store(array, row, value): write a vector to that row."""

    def lower(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        builder.store(values[2], _row_pointer(context, builder, *values[:2]), align=4)

    return types.none(_ROWS, types.intp, _VECTOR), lower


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
