"""Writing a program's loops and constants as C."""

import itertools
import math
import re
import textwrap
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rl_runner.export.c.functions import HELPERS, REDUCTIONS
from rl_runner.export.c.program import (
    Array,
    Constant,
    Lookup,
    Loop,
    Program,
    Read,
    Value,
    numbered,
    parts,
    reads,
)

WIDTH, INDENT = 100, "    "
LONGEST_REPEAT = 32  # A run of up to this many loops is written once, however often it repeats.
PRECEDENCE, TIGHTEST = {"+": 1, "-": 1, "*": 2, "/": 2}, 3
INDEX_TYPES = {1: "unsigned char", 2: "unsigned short", 4: "unsigned long"}


class Source:
    """The parts of a C file, and what they cost. Every name outside the function has `prefix`."""

    def __init__(self, program: Program, prefix: str) -> None:
        self.prefix = prefix
        self.constants: list[str] = []
        self.constant_bytes = self.operations = self.slow_calls = 0
        self._tables: dict[tuple[str, bytes], str] = {}
        self._helpers: dict[str, str] = {}
        loops = program.needed_loops()
        self._names, self.work_arrays = _share_arrays(loops)
        self.unread = {"observation", "action_mask", "state", "elapsed"}
        self.unread -= {array.name for loop in loops for array, _ in reads(loop.value)}
        self.body = _commented(_rolled([(loop.origin, self._loop(loop)) for loop in loops]))
        self.helpers = list(self._helpers.values())

    def _loop(self, loop: Loop) -> list[str]:
        shape = loop.target.shape
        letters = iter(["i", "j", *(f"i{n}" for n in range(3, len(shape) + 1))])
        counters = [next(letters) if size > 1 else "" for size in shape]
        # A table of places is named after the weights that are read beside it.
        constants = (part for part in parts(loop.value) if isinstance(part, Constant))
        self._sources = next((constant.sources for constant in constants if constant.sources), ())
        target = self._read(loop.target, counters)
        count = math.prod(shape)
        if loop.reduction:
            first, end = "0", str(loop.value.shape[-1])
            if loop.starts is not None:
                starts, i = self._index_table(loop.starts, "starts"), counters[-1] or "0"
                first, end = f"{starts}[{i}]", f"{starts}[{i} + 1]"
            count = math.prod(loop.value.shape)
            self.operations += count
            term = self._text(loop.value, [*counters, "k"], count)
            start, step, result = REDUCTIONS[loop.reduction]
            inner = _block(f"for (int k = {first}; k < {end}; k++)", step.format(term).split("\n"))
            bias = self._text(loop.bias, counters, 0) if loop.bias else "0.0f"
            lines = [
                *start.format(bias).split("\n"),
                *inner,
                f"{target} = {self._cast(loop, result)};",
            ]
            lines = lines if any(counters) else ["{", *_indented(lines), "}"]
        else:
            lines = [f"{target} = {self._cast(loop, self._text(loop.value, counters, count))};"]
        for i, size in reversed([*zip(counters, shape, strict=True)]):
            lines = _block(f"for (int {i} = 0; {i} < {size}; {i}++)", lines) if i else lines
        return lines

    def _cast(self, loop: Loop, text: str) -> str:
        return f"(int)({text})" if loop.target.array.is_whole else text

    def _text(self, value: Value, counters: list[str], count: int, precedence: int = 0) -> str:
        """Return an expression for one entry, and count its work `count` times."""
        match value:
            case Constant():
                values = _without_repeats(value.values)
                if values.numel() == 1:
                    return _literal(values.float().item())
                table = self._float_table(replace(value, values=values))
                return f"{table}[{self._index(numbered(values.shape), counters)}]"
            case Read():
                return self._read(value, counters)
            case Lookup(table=table):
                if isinstance(table, Array):
                    name, size = self._array(table), table.size
                else:
                    name, size = self._float_table(table), table.values.numel()
                place = self._text(value.place, counters, count)
                return f"{name}[{self._helper('place')}({place}, {size})]"
        self.operations += count
        function = value.function
        if own := PRECEDENCE.get(function):
            a, b = (self._text(arg, counters, count, own + n) for n, arg in enumerate(value.args))
            return f"({a} {function} {b})" if own < precedence else f"{a} {function} {b}"
        args = [self._text(arg, counters, count) for arg in value.args]
        if function == "where":
            return "({} != 0.0f ? {} : {})".format(*args)
        if not function.isidentifier():
            if function in ("&&", "||"):
                args = [f"{arg} != 0.0f" for arg in args]
            return f"(float)({args[0]} {function} {args[1]})"
        body = HELPERS.get(function, f"{function}(")
        self.slow_calls += count * bool(re.search(r"\b(?!fabsf|truncf)\w+f\(", body))
        return f"{self._helper(function) if function in HELPERS else function}({', '.join(args)})"

    def _read(self, read: Read, counters: list[str]) -> str:
        if read.array.name == "elapsed":
            return "elapsed"
        text = f"{self._array(read.array)}[{self._index(read.places, counters)}]"
        return f"(float)({text} != 0)" if read.array.name == "action_mask" else text

    def _array(self, array: Array) -> str:
        return array.name or self._names[array]

    def _index(self, places: Tensor, counters: list[str]) -> str:
        """Return a sum of multiples of the counters, or else an entry of a table of places."""
        places = _without_repeats(places)
        first, terms = int(places.flatten()[0]), []
        regular = torch.tensor(first)
        for axis, (size, counter) in enumerate(zip(places.shape, counters, strict=True)):
            if size > 1:
                stride = int(places.select(axis, 1).flatten()[0]) - first
                terms.append(counter if stride == 1 else f"{stride} * {counter}")
                regular = regular + stride * numbered((size, *[1] * (places.dim() - axis - 1)))
        if not (places == regular).all():
            table = self._index_table(places, "index")
            return f"{table}[{self._index(numbered(places.shape), counters)}]"
        return " + ".join([*terms, str(first)] if first or not terms else terms)

    def _helper(self, function: str) -> str:
        self._helpers[function] = "static " + HELPERS[function].replace("@", f"{self.prefix}_")
        return f"{self.prefix}_{function}"

    def _float_table(self, constant: Constant) -> str:
        sources = constant.sources
        name = sources[0] if len(sources) == 1 else _joined(sources, constant.role or "values")
        note = f"From {', '.join(sources)}." if sources else ""
        return self._table("float", constant.values.float().numpy(), name, note)

    def _index_table(self, places: Tensor, role: str) -> str:
        values = places.numpy().astype(np.min_scalar_type(int(places.max())))
        return self._table(INDEX_TYPES[values.itemsize], values, _joined(self._sources, role), "")

    def _table(self, kind: str, values: np.ndarray, name: str, note: str) -> str:
        """Define an array, unless one with these values exists, and return its name."""
        key = kind, values.tobytes()
        if key not in self._tables:
            name = self._new_name(name)
            self._tables[key] = name
            self.constant_bytes += values.nbytes
            entries = [*map(_literal if kind == "float" else str, values.flat)]
            across = (WIDTH - len(INDENT)) // (max(map(len, entries)) + 2)
            rows = [", ".join(entries[n : n + across]) + "," for n in range(0, values.size, across)]
            opening = f"static const {kind} {name}[{values.size}] = {{"
            self.constants.append("\n".join([*comment(note), opening, *_indented(rows), "};"]))
        return self._tables[key]

    def _new_name(self, path: str) -> str:
        """Name an array after the end of a weight's path, as in policy_layers_0_weight."""
        tail = re.sub(r"^.*\.(?=[^.\d][^.]*(\.\d+)*\.[^.]+$)", "", path)
        name = stem = "_".join([self.prefix, *(re.findall("[a-z0-9]+", tail.lower()) or ["table"])])
        taken = {f"{self.prefix}_{word}" for word in ("step", *HELPERS)} | {*self._tables.values()}
        numbers = itertools.count(2)
        while name in taken:
            name = f"{stem}_{next(numbers)}"
        return name


def comment(text: str, indent: int = 0) -> list[str]:
    """Any text is safe here: what could end a comment, or join it to the next line, is replaced."""
    lines = textwrap.wrap(harmless(text), WIDTH - indent - len("/*  */"))
    if len(lines) < 2:
        return [f"/* {line} */" for line in lines]
    return [f"/* {lines[0]}", *(f" * {line}" for line in lines[1:-1]), f" * {lines[-1]} */"]


def harmless(text: str) -> str:
    return re.sub(r"[^ -~]|[*?\\]", "_", text)


def _literal(value: float) -> str:
    """Return the shortest text that gives the same float."""
    text = str(np.float32(value))
    return text.replace("inf", "INFINITY").replace("nan", "NAN") if "n" in text else f"{text}f"


def _without_repeats(values: Tensor) -> Tensor:
    """Shrink each axis along which nothing changes to one entry."""
    for axis in sorted(range(values.dim()), key=values.stride):
        first = values.narrow(axis, 0, 1)
        if values.stride(axis) == 0 or (values == first).all():
            values = first
    return values


def _joined(paths: tuple[str, ...], role: str) -> str:
    """Return the path of the module that holds all of these weights, and then a role."""
    levels = zip(*(path.split(".")[:-1] for path in paths), strict=False)
    shared = itertools.takewhile(lambda names: len(set(names)) == 1, levels)
    return ".".join([*(names[0] for names in shared), role])


def _share_arrays(loops: list[Loop]) -> tuple[dict[Array, str], dict[str, int]]:
    """Let results take turns in a few arrays. Return each one's array, and each array's size."""
    last_read = {array: loop for loop in loops for array, _ in reads(loop.value)}
    names: dict[Array, str] = {}
    sizes: dict[str, int] = {}
    free: set[str] = set()
    for loop in loops:
        target, read = loop.target.array, [*reads(loop.value)]
        ending = [array for array, _ in read if array in names and last_read[array] is loop]
        if not target.name and target not in names:
            in_place = [names[array] for array in ending if _may_replace(loop, array)]
            # The best array needs the least growth, and then wastes the least room.
            fits = sorted((max(target.size - sizes[n], 0), sizes[n], n) for n in free)
            name = names[target] = [*in_place, *(fit[2] for fit in fits), f"t{len(sizes)}"][0]
            sizes[name] = max(sizes.get(name, 0), target.size)
        free = (free | {names[array] for array in ending}) - {names.get(target, "")}
    return names, sizes


def _may_replace(loop: Loop, array: Array) -> bool:
    """A loop may write over an array of which it reads only the entry that it is writing."""
    if loop.reduction or loop.target.places.numel() < loop.target.array.size:
        return False
    read = [places for other, places in reads(loop.value) if other is array]
    return all(places is not None and places.equal(loop.target.places) for places in read)


Statement = tuple[str, list[str]]  # the layer that it belongs to, and its lines


def _rolled(statements: list[Statement]) -> list[Statement]:
    """A trace unrolls loops, such as a solver's. Statements that repeat become a loop again."""
    rolled, start = [], 0
    while start < len(statements):
        length = times = 1
        for period in range(1, LONGEST_REPEAT + 1):
            unit, count = statements[start : start + period], 1
            while statements[start + count * period : start + (count + 1) * period] == unit:
                count += 1
            if count > 1 and count * period > length * times:
                length, times = period, count
        origin, lines = statements[start]
        if times > 1:
            inner = _commented(statements[start : start + length], origin)
            lines = _block(f"for (int pass = 0; pass < {times}; pass++)", inner)
        rolled.append((origin, lines))
        start += length * times
    return rolled


def _commented(statements: list[Statement], layer: str = "") -> list[str]:
    lines: list[str] = []
    for origin, own in statements:
        lines += own if origin == layer else ["", *comment(origin, len(INDENT)), *own]
        layer = origin
    return lines


def _block(opening: str, lines: list[str]) -> list[str]:
    return [f"{opening} {{", *_indented(lines), "}"]


def _indented(lines: list[str]) -> list[str]:
    return [line and INDENT + line for line in lines]
