"""Runs a table of tensor instructions with no Python in between. `cpu/program.py` writes them.

An instruction is a row of integers: its kind, then the sizes, addresses and strides that its
function below unpacks. Addresses and strides count bytes.
"""

from enum import IntEnum

from numba.core.codegen import get_host_cpu_features
from numpy import ndarray as Array

from rl_runner.backends.kernels import simd
from rl_runner.backends.kernels.jit import compiled, helper, routine
from rl_runner.backends.kernels.simd import (
    LANES,
    Vector,
    bytes_at,
    floats_at,
    if_at_most,
    if_equal,
    if_less,
    indices_at,
    read,
    spread,
    write,
)

INSTRUCTION_SIZE = 16
MAP, COPY, REDUCE, MULTIPLY, TAKE = range(5)  # These are the kinds of instruction.
FLOAT_TO_FLOAT, BYTE_TO_FLOAT, FLOAT_TO_BOOL = range(3)
DEPTH_BLOCK = 96  # A product is summed in stretches of this depth, which stay in the cache.
HAS_AVX512 = "+avx512f" in get_host_cpu_features()  # Numba keeps a cache for each kind of CPU.

Four = tuple[Vector, Vector, Vector, Vector]

# The functions of up to three numbers that a MAP applies. `apply` defines them.
F = IntEnum(
    "F",
    "ADD MUL DIV MUL_ADD MIN MAX CLAMP LESS AT_MOST EQUAL WHERE GATE "
    "EXP LOG SOFTPLUS SQRT TANH SIGMOID TANH_GRAD SIGMOID_GRAD",
)


@helper
def apply(function: int, a: Vector, b: Vector, c: Vector) -> Vector:
    """Truth is 1 and falsehood is 0. As in PyTorch, a NaN passes through MIN and MAX."""
    if function == F.ADD:
        return a + c * b
    if function == F.MUL:
        return a * b
    if function == F.DIV:
        return a / b
    if function == F.MUL_ADD:
        return a * b + c
    if function == F.MIN:
        return if_less(a, b, a, if_equal(a, a, b, a))
    if function == F.MAX:
        return if_less(b, a, a, if_equal(a, a, b, a))
    if function == F.CLAMP:
        return simd.clamp(a, b, c)
    if function == F.LESS:
        return if_less(a, b, 1.0, 0.0)
    if function == F.AT_MOST:
        return if_at_most(a, b, 1.0, 0.0)
    if function == F.EQUAL:
        return if_equal(a, b, 1.0, 0.0)
    if function == F.WHERE:
        return if_equal(a, 0.0, c, b)
    if function == F.GATE:
        return if_at_most(b, c, 0.0, a)
    if function == F.EXP:
        return simd.exp(a)
    if function == F.LOG:
        return simd.log(a)
    if function == F.SOFTPLUS:
        return simd.softplus(a)
    if function == F.SQRT:
        return simd.sqrt(a)
    if function == F.TANH:
        return simd.tanh(a)
    if function == F.SIGMOID:
        return 1.0 / (1.0 + simd.exp(0.0 - a))
    if function == F.TANH_GRAD:
        return a * (1.0 - b * b)
    return a * b * (1.0 - b)


@helper
def operand(address: int, step: int, column: int, count: int) -> Vector:
    """A step of 0 repeats one number along the row."""
    if step == 0:
        return spread(floats_at(address)[0])
    if count >= LANES:
        return read(address + 4 * column, LANES)
    return read(address + 4 * column, count)


@routine
def run_map(instruction: Array) -> None:
    _, function, rows, columns, out, out_down, _ = instruction[:7]
    a, a_down, a_step, b, b_down, b_step, c, c_down, c_step = instruction[7:]
    for _ in range(rows):
        for j in range(0, columns, LANES):
            left = columns - j
            x, y = operand(a, a_step, j, left), operand(b, b_step, j, left)
            write(out + 4 * j, left, apply(function, x, y, operand(c, c_step, j, left)))
        out, a, b, c = out + out_down, a + a_down, b + b_down, c + c_down


@routine
def run_copy(instruction: Array) -> None:
    _, cast, sheets, rows, columns, out, out_sheet, out_down, out_step = instruction[:9]
    source, sheet, down, step = instruction[9:13]
    for i in range(sheets):
        for j in range(rows):
            to, at = out + i * out_sheet + j * out_down, source + i * sheet + j * down
            if cast == BYTE_TO_FLOAT:
                for k in range(columns):
                    floats_at(to + k * out_step)[0] = bytes_at(at + k * step)[0]
            elif cast == FLOAT_TO_BOOL:
                for k in range(columns):
                    bytes_at(to + k * out_step)[0] = floats_at(at + k * step)[0] != 0
            elif out_step == 4 and step <= 4 and columns >= LANES:
                for k in range(0, columns, LANES):
                    write(to + 4 * k, columns - k, operand(at, step, k, columns - k))
            else:
                for k in range(columns):
                    floats_at(to + k * out_step)[0] = floats_at(at + k * step)[0]


@routine
def run_reduce(instruction: Array) -> None:
    """Sum, or take the largest of, the middle axis of a contiguous [outer, depth, inner]."""
    _, function, outer, depth, inner, out, source = instruction[:7]
    for i in range(outer):
        start = source + 4 * i * depth * inner
        if inner == 1:
            values = floats_at(start)
            result = values[0]
            if function == F.ADD:
                for k in range(1, depth):
                    result += values[k]
            else:
                for k in range(1, depth):
                    result = max(result, values[k])
            floats_at(out)[i] = result
            continue
        for j in range(0, inner, LANES):
            results = read(start + 4 * j, inner - j)
            for k in range(1, depth):
                row = read(start + 4 * (k * inner + j), inner - j)
                results = (
                    results + row if function == F.ADD else if_less(results, row, row, results)
                )
            write(out + 4 * (i * inner + j), inner - j, results)


@helper
def multiply_tile(instruction: Array, i: int, j: int, width: int, begin: int, end: int) -> None:
    """Add to six rows of one vector, whose sums stay in registers on any CPU."""
    _, rows, _, columns, out, left, down, along, right, right_down = instruction[:10]
    start, start_down = (out, 4 * columns) if begin else (instruction[10], instruction[11])
    last = rows - 1  # Rows past the end repeat the last one, and so write the same result.
    i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
    i4, i5 = min(i + 4, last), min(i + 5, last)
    start, out = start + 4 * j, out + 4 * j
    s0, s1 = read(start + i * start_down, width), read(start + i1 * start_down, width)
    s2, s3 = read(start + i2 * start_down, width), read(start + i3 * start_down, width)
    s4, s5 = read(start + i4 * start_down, width), read(start + i5 * start_down, width)
    for k in range(begin, end):
        vector, at = read(right + k * right_down + 4 * j, width), left + k * along
        s0 += floats_at(at + i * down)[0] * vector
        s1 += floats_at(at + i1 * down)[0] * vector
        s2 += floats_at(at + i2 * down)[0] * vector
        s3 += floats_at(at + i3 * down)[0] * vector
        s4 += floats_at(at + i4 * down)[0] * vector
        s5 += floats_at(at + i5 * down)[0] * vector
    write(out + 4 * i * columns, width, s0)
    write(out + 4 * i1 * columns, width, s1)
    write(out + 4 * i2 * columns, width, s2)
    write(out + 4 * i3 * columns, width, s3)
    write(out + 4 * i4 * columns, width, s4)
    write(out + 4 * i5 * columns, width, s5)


@helper
def read_four(address: int) -> Four:
    a, b = read(address, LANES), read(address + 4 * LANES, LANES)
    return a, b, read(address + 8 * LANES, LANES), read(address + 12 * LANES, LANES)


@helper
def write_four(address: int, sums: Four) -> None:
    write(address, LANES, sums[0])
    write(address + 4 * LANES, LANES, sums[1])
    write(address + 8 * LANES, LANES, sums[2])
    write(address + 12 * LANES, LANES, sums[3])


@helper
def add_scaled(sums: Four, factor_at: int, row: Four) -> Four:
    x = spread(floats_at(factor_at)[0])
    return sums[0] + x * row[0], sums[1] + x * row[1], sums[2] + x * row[2], sums[3] + x * row[3]


@routine
def multiply_wide_tile(instruction: Array, i: int, j: int, begin: int, end: int) -> None:
    """Add to four rows of four vectors. It loads half as much, but needs AVX-512's registers."""
    _, rows, _, columns, out, left, down, along, right, right_down = instruction[:10]
    start, start_down = (out, 4 * columns) if begin else (instruction[10], instruction[11])
    i1, i2, i3 = min(i + 1, rows - 1), min(i + 2, rows - 1), min(i + 3, rows - 1)
    start, out = start + 4 * j, out + 4 * j
    s0, s1 = read_four(start + i * start_down), read_four(start + i1 * start_down)
    s2, s3 = read_four(start + i2 * start_down), read_four(start + i3 * start_down)
    for k in range(begin, end):
        row, at = read_four(right + k * right_down + 4 * j), left + k * along
        s0, s1 = add_scaled(s0, at + i * down, row), add_scaled(s1, at + i1 * down, row)
        s2, s3 = add_scaled(s2, at + i2 * down, row), add_scaled(s3, at + i3 * down, row)
    write_four(out + 4 * i * columns, s0)
    write_four(out + 4 * i1 * columns, s1)
    write_four(out + 4 * i2 * columns, s2)
    write_four(out + 4 * i3 * columns, s3)


@routine
def run_multiply(instruction: Array) -> None:
    """out[rows, columns] = start + left[rows, depth] @ right[depth, columns]."""
    _, rows, depth, columns = instruction[:4]
    whole = columns // LANES * LANES
    wide = columns // (4 * LANES) * (4 * LANES) if HAS_AVX512 else 0
    for begin in range(0, depth, DEPTH_BLOCK):
        end = min(begin + DEPTH_BLOCK, depth)
        for j in range(0, wide, 4 * LANES):
            for i in range(0, rows, 4):
                multiply_wide_tile(instruction, i, j, begin, end)
        for i in range(0, rows if wide < columns else 0, 6):
            for j in range(wide, whole, LANES):
                multiply_tile(instruction, i, j, LANES, begin, end)
            if whole < columns:
                multiply_tile(instruction, i, whole, columns - whole, begin, end)


@routine
def run_take(instruction: Array) -> None:
    """Pick from the middle axis of a contiguous [outer, options, width in bytes]."""
    _, outer, options, width, count, out, source, indices = instruction[:8]
    for i in range(outer):
        for j in range(count):
            index = indices_at(indices)[j]
            if not 0 <= index < options:
                raise IndexError("index out of range in index_select")
            to, at = out + (i * count + j) * width, source + (i * options + index) * width
            if width % 4:
                for k in range(width):
                    bytes_at(to)[k] = bytes_at(at)[k]
            elif width == 4:
                floats_at(to)[0] = floats_at(at)[0]
            else:
                for k in range(0, width, 4 * LANES):  # What spills over is overwritten next.
                    room = (out + outer * count * width - to - k) // 4
                    write(to + k, room, read(at + k, (width - k) // 4))


@compiled
def run(instructions: Array) -> None:
    for i in range(len(instructions)):
        kind = instructions[i, 0]
        if kind == MAP:
            run_map(instructions[i])
        elif kind == COPY:
            run_copy(instructions[i])
        elif kind == REDUCE:
            run_reduce(instructions[i])
        elif kind == TAKE:
            run_take(instructions[i])
        else:
            run_multiply(instructions[i])
