"""One step of a policy as a list of loops over arrays of floats.

A tensor is an expression, which costs nothing until a loop stores it. So a chain of operations on
single entries becomes one loop, and a view only changes the places that the loop reads. Whole
numbers and truth values are floats too.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor


@dataclass(eq=False)
class Array:
    size: int
    name: str = ""  # Only an argument of the C function has a name from the start.
    is_whole: bool = False  # It is an array of int, as discrete actions are.


@dataclass(eq=False)
class Constant:
    values: Tensor
    sources: tuple[str, ...] = ()  # These name the weights that it was computed from.
    role: str = ""  # This ends its name in C, unless one weight gives it a name.

    @property
    def shape(self) -> torch.Size:
        return self.values.shape

    def is_all(self, value: float) -> bool:
        return bool((self.values == value).all())


@dataclass(eq=False)
class Read:
    array: Array
    places: Tensor  # This holds each entry's index in the array.

    @property
    def shape(self) -> torch.Size:
        return self.places.shape


@dataclass(eq=False)
class Call:
    """A function of single entries. All of its arguments have one shape."""

    function: str
    args: tuple["Value", ...]

    @property
    def shape(self) -> torch.Size:
        return self.args[0].shape


@dataclass(eq=False)
class Lookup:
    """Entries of a table, at places that are known only as the step runs."""

    table: Array | Constant
    place: "Value"

    @property
    def shape(self) -> torch.Size:
        return self.place.shape


Value = Constant | Read | Call | Lookup


@dataclass(eq=False)
class Loop:
    """Writes `value` to `target`. A reduction's value has one more axis, which it runs over."""

    target: Read
    value: Value
    origin: str  # This names the layer that the loop belongs to.
    reduction: str = ""
    # With these, output i of the last axis reduces only entries starts[i] to starts[i + 1].
    starts: Tensor | None = None
    bias: Constant | None = None  # A sum starts from this.


@dataclass
class Program:
    loops: list[Loop] = field(default_factory=list)
    origin: str = ""  # This is the layer that is being traced.

    def write(self, target: Read, value: Value) -> None:
        self.loops.append(Loop(target, value, self.origin))

    def copy(self, value: Value) -> Read:
        target = new_array(value.shape)
        self.write(target, value)
        return target

    def stored(self, value: Value) -> Constant | Read:
        """Compute a value now, so that reading it many times costs no more arithmetic."""
        return value if isinstance(value, Constant | Read) else self.copy(value)

    def reduce(
        self,
        reduction: str,
        terms: Value,
        starts: Tensor | None = None,
        bias: Constant | None = None,
    ) -> Read:
        shape = terms.shape[:-1] if starts is None else (*terms.shape[:-2], len(starts) - 1)
        self.loops.append(Loop(new_array(shape), terms, self.origin, reduction, starts, bias))
        return self.loops[-1].target

    def needed_loops(self) -> list[Loop]:
        """Leave out each loop whose result never reaches an argument of the function."""
        needed: set[Array] = set()
        kept = []
        for loop in reversed(self.loops):
            if loop.target.array.name or loop.target.array in needed:
                needed.update(array for array, _ in reads(loop.value))
                kept.append(loop)
        return kept[::-1]


def numbered(shape: tuple[int, ...]) -> Tensor:
    return torch.arange(math.prod(shape)).view(shape)


def new_array(shape: tuple[int, ...], name: str = "") -> Read:
    return Read(Array(math.prod(shape), name), numbered(shape))


def moved(value: Value, move: Callable[[Tensor], Tensor]) -> Value:
    """Rearrange a value's entries as `move` rearranges a tensor's."""
    match value:
        case Constant():
            return replace(value, values=move(value.values))
        case Read():
            return replace(value, places=move(value.places))
        case Lookup():
            return replace(value, place=moved(value.place, move))
        case Call():
            return replace(value, args=tuple(moved(arg, move) for arg in value.args))


def parts(value: Value) -> Iterator[Value]:
    """Yield a value, and every value that it is made from."""
    yield value
    if isinstance(value, Call | Lookup):
        for inner in value.args if isinstance(value, Call) else [value.place]:
            yield from parts(inner)


def reads(value: Value) -> Iterator[tuple[Array, Tensor | None]]:
    """Yield each array that a value reads, with the places if they are known."""
    for part in parts(value):
        if isinstance(part, Read):
            yield part.array, part.places
        elif isinstance(part, Lookup) and isinstance(part.table, Array):
            yield part.table, None
