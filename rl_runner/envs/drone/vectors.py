"""Three-vectors and unit quaternions (w, x, y, z) as tuples, for compiled code."""

import math
from typing import Any

from rl_runner.backends.kernels.jit import inline

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]


@inline
def read(array: Any) -> Vector:
    return array[0], array[1], array[2]


@inline
def read_quaternion(array: Any) -> Quaternion:
    return array[0], array[1], array[2], array[3]


@inline
def write(array: Any, values: tuple[float, ...], start: int = 0) -> None:
    for i in range(len(values)):
        array[start + i] = values[i]


@inline
def add(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline
def scale(factor: float, a: Vector) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


@inline
def multiply(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline
def divide(a: Vector, b: Vector) -> Vector:
    return a[0] / b[0], a[1] / b[1], a[2] / b[2]


@inline
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def norm(a: Vector) -> float:
    return math.sqrt(dot(a, a))


@inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def to_world(attitude: Quaternion, a: Vector) -> Vector:
    axis = attitude[1], attitude[2], attitude[3]
    twist = scale(2.0, cross(axis, a))
    return add(add(a, scale(attitude[0], twist)), cross(axis, twist))


@inline
def to_body(attitude: Quaternion, a: Vector) -> Vector:
    return to_world((attitude[0], -attitude[1], -attitude[2], -attitude[3]), a)


@inline
def turn(attitude: Quaternion, angle: Vector) -> Quaternion:
    """Rotate about the body's axes by a small angle (rad); the error is cubic in it."""
    w, axis = attitude[0], (attitude[1], attitude[2], attitude[3])
    half = scale(0.5, angle)
    x, y, z = add(add(axis, scale(w, half)), cross(axis, half))
    w -= dot(axis, half)
    length = math.sqrt(w * w + x * x + y * y + z * z)
    return w / length, x / length, y / length, z / length
