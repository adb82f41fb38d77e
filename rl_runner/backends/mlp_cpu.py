"""A multilayer perceptron and its hand-derived gradient, compiled for the CPU.

A block of samples passes through all the layers while it is in the cache. Every matrix is flat,
with rows `stride` apart and zeros past its true width. A name with `d_` is a gradient.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from rl_runner.backends.jit import compiled, helper, routine
from rl_runner.backends.simd import (
    LANES,
    Vector,
    aligned_zeros,
    load,
    store,
    tanh,
    where_positive,
)

BLOCK = 64  # samples

Four = tuple[Vector, Vector, Vector, Vector]


class Mlp(NamedTuple):
    weights: Array  # each layer's matrix and then its bias, as PyTorch has them
    sizes: Array  # of the input, and of each layer; the last has no activation
    rectified: bool  # ReLU, or else tanh


class Trace(NamedTuple):
    """The weights laid out for products, and what one block computed. Each has a row a layer."""

    stride: int
    transposed: Array
    bias: Array
    signal: Array  # what each layer is given, and then the output


class Gradients(NamedTuple):
    upright: Array  # the matrices themselves, which gradients pass back through
    matrix: Array
    bias: Array
    signal: Array  # [2]: for the layers in turn


@routine
def multiply(
    out: Array,
    start: Array,
    start_stride: int,
    left: Array,
    left_strides: tuple[int, int],
    right: Array,
    stride: int,
    shape: tuple[int, int, int],
) -> None:
    """out = start + left @ right, for a shape of (rows, depth, columns)."""
    (rows, depth, columns), (down, along) = shape, left_strides
    wide = columns // (4 * LANES) * (4 * LANES)
    for j in range(0, wide, 4 * LANES):  # sixteen sums in registers: four rows of four vectors
        for i in range(0, rows, 4):
            at = i * start_stride + j
            a, b = load_four(start, at, LANES), load_four(start, at + start_stride, LANES)
            at += 2 * start_stride
            c, d = load_four(start, at, LANES), load_four(start, at + start_stride, LANES)
            for k in range(depth):
                row, at = load_four(right, k * stride + j, LANES), i * down + k * along
                a, b = add_row(a, entry(left, at), row), add_row(b, entry(left, at + down), row)
                at += 2 * down
                c, d = add_row(c, entry(left, at), row), add_row(d, entry(left, at + down), row)
            store_four(out, i * stride + j, LANES, a)
            store_four(out, (i + 1) * stride + j, LANES, b)
            store_four(out, (i + 2) * stride + j, LANES, c)
            store_four(out, (i + 3) * stride + j, LANES, d)
    for j in range(wide, columns, LANES):  # the rest: eight rows of one vector
        for i in range(0, rows, 8):
            a = load_four(start, i * start_stride + j, start_stride)
            b = load_four(start, (i + 4) * start_stride + j, start_stride)
            for k in range(depth):
                vector, at = load(right, k * stride + j), i * down + k * along
                a = add_column(a, left, at, down, vector)
                b = add_column(b, left, at + 4 * down, down, vector)
            store_four(out, i * stride + j, stride, a)
            store_four(out, (i + 4) * stride + j, stride, b)


@helper
def load_four(array: Array, at: int, step: int) -> Four:
    later = at + 2 * step
    return load(array, at), load(array, at + step), load(array, later), load(array, later + step)


@helper
def store_four(array: Array, at: int, step: int, values: Four) -> None:
    store(array, at, values[0])
    store(array, at + step, values[1])
    store(array, at + 2 * step, values[2])
    store(array, at + 3 * step, values[3])


@helper
def add_row(sums: Four, factor: float, row: Four) -> Four:
    a, b, c, d = sums
    return a + factor * row[0], b + factor * row[1], c + factor * row[2], d + factor * row[3]


@helper
def add_column(sums: Four, factors: Array, at: int, step: int, vector: Vector) -> Four:
    return (
        sums[0] + entry(factors, at) * vector,
        sums[1] + entry(factors, at + step) * vector,
        sums[2] + entry(factors, at + 2 * step) * vector,
        sums[3] + entry(factors, at + 3 * step) * vector,
    )


@helper
def entry(array: Array, place: int) -> float:
    return array[np.uint64(place)]  # unsigned, so that nothing tests for a negative


@helper
def copy(source: Array, start: int, target: Array, place: int, step: int, count: int) -> None:
    for i in range(count):
        target[np.uint64(place + i * step)] = entry(source, start + i)


@compiled
def new_rows(count: int, size: int) -> Array:
    return aligned_zeros(count * size).reshape(count, size)


@routine
def lay_out(mlp: Mlp, matrices: Array, biases: Array, down: int, along: int) -> None:
    """The weight [output, input] goes to output * down + input * along."""
    start = 0
    for layer in range(len(matrices)):
        inputs, outputs = mlp.sizes[layer], mlp.sizes[layer + 1]
        for output in range(outputs):
            copy(
                mlp.weights, start + output * inputs, matrices[layer], output * down, along, inputs
            )
        copy(mlp.weights, start + outputs * inputs, biases[layer], 0, 1, outputs)
        start += outputs * (inputs + 1)


@compiled
def new_trace(mlp: Mlp) -> Trace:
    layers, vectors = len(mlp.sizes) - 1, 1
    for size in mlp.sizes:  # an odd number, or a column would fall into a few sets of the cache
        vectors = max(vectors, -(-size // LANES) | 1)
    stride = vectors * LANES
    matrices, biases = new_rows(layers, stride * stride), new_rows(layers, stride)
    lay_out(mlp, matrices, biases, 1, stride)
    return Trace(stride, matrices, biases, new_rows(layers + 1, BLOCK * stride))


@compiled
def new_gradients(mlp: Mlp, trace: Trace) -> Gradients:
    (layers, size), stride = trace.transposed.shape, trace.stride
    upright = new_rows(layers, size)
    lay_out(mlp, upright, trace.bias, stride, 1)
    signals = new_rows(3, BLOCK * stride)  # the third stays zero
    return Gradients(upright, new_rows(layers, size), new_rows(layers, stride), signals)


@routine
def forward_block(mlp: Mlp, trace: Trace, x: Array, rows: Array) -> None:
    """Fill in the trace for up to BLOCK rows of x."""
    stride, count, layers = trace.stride, len(rows), len(trace.bias)
    for i in range(count):
        copy(x[rows[i]], 0, trace.signal[0], i * stride, 1, x.shape[1])
    for layer in range(layers):
        inputs, outputs, after = mlp.sizes[layer], mlp.sizes[layer + 1], trace.signal[layer + 1]
        before, matrix, shape = (
            trace.signal[layer],
            trace.transposed[layer],
            (count, inputs, outputs),
        )
        multiply(after, trace.bias[layer], 0, before, (stride, 1), matrix, stride, shape)
        for i in range(count if layer < layers - 1 else 0):
            for at in range(i * stride, i * stride + outputs, LANES):
                z = load(after, at)
                store(after, at, where_positive(z, z) if mlp.rectified else tanh(z))


@routine
def backward_block(mlp: Mlp, trace: Trace, d: Gradients, count: int) -> None:
    """Add to the gradients, once the trace's output has been replaced by its own gradient."""
    stride, d_after = trace.stride, trace.signal[len(trace.bias)]
    for layer in range(len(trace.bias) - 1, -1, -1):
        inputs, outputs, before = mlp.sizes[layer], mlp.sizes[layer + 1], trace.signal[layer]
        for j in range(0, outputs, LANES):
            sums = load(d.bias[layer], j)
            for at in range(j, count * stride, stride):
                sums += load(d_after, at)
            store(d.bias[layer], j, sums)
        d_matrix, shape = d.matrix[layer], (outputs, count, inputs)
        multiply(d_matrix, d_matrix, stride, d_after, (1, stride), before, stride, shape)
        if layer:
            d_before, shape = d.signal[layer % 2], (count, outputs, inputs)
            multiply(
                d_before, d.signal[2], 0, d_after, (stride, 1), d.upright[layer], stride, shape
            )
            for i in range(count):
                for at in range(i * stride, i * stride + inputs, LANES):
                    y, d_y = load(before, at), load(d_before, at)
                    d_z = where_positive(y, d_y) if mlp.rectified else d_y * (1.0 - y * y)
                    store(d_before, at, d_z)
            d_after = d_before


@routine
def gather(mlp: Mlp, d: Gradients, stride: int, d_weights: Array) -> None:
    """Write the gradients in the order of `mlp.weights`."""
    start = 0
    for layer in range(len(d.bias)):
        inputs, outputs = mlp.sizes[layer], mlp.sizes[layer + 1]
        for output in range(outputs):
            copy(d.matrix[layer], output * stride, d_weights, start + output * inputs, 1, inputs)
        copy(d.bias[layer], 0, d_weights, start + outputs * inputs, 1, outputs)
        start += outputs * (inputs + 1)


@compiled
def forward(mlp: Mlp, x: Array) -> Array:
    """Map x[N, inputs] to [N, outputs]."""
    trace, rows = new_trace(mlp), np.arange(len(x))
    y = np.empty((len(x), mlp.sizes[-1]), np.float32)
    for start in range(0, len(x), BLOCK):
        forward_block(mlp, trace, x, rows[start : start + BLOCK])
        for i in range(min(BLOCK, len(x) - start)):
            copy(trace.signal[-1], i * trace.stride, y[start + i], 0, 1, y.shape[1])
    return y
