"""The two files of a C export: their names, their text, and what one step costs."""

import math
import re
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

from gymnasium.spaces import Box, Dict, Space, flatdim

from rl_runner import spaces
from rl_runner.errors import UserError
from rl_runner.export.c.source import INDENT, WIDTH, Source, comment, harmless
from rl_runner.export.c.tracing import NoCFormError, trace
from rl_runner.export.deployed import Deployed, Tensors
from rl_runner.run.paths import absolute

MARK = "Written by rl-export"
FLOAT_BYTES = 4
LARGEST_START = 2**23  # The C counts in floats, which hold every whole number up to twice this.


class CFiles(NamedTuple):
    code: str
    header: str
    signature: str
    costs: str


def prefix_of(path: Path) -> str:
    """Return what starts every name in a C file."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_. -]*", path.stem):
        raise UserError(
            f"out={path.name!r} cannot name a C function. Start the file's name with a letter from "
            "A to Z, and go on with such letters, digits, _ or -, as in hover_2.c."
        )
    return re.sub(r"[. -]", "_", path.stem)


def check_names(path: Path) -> None:
    if prefix_of(path).lower() == "math":
        raise UserError(f"The header of out={path} would hide <math.h>. Choose another name.")
    header = path.with_suffix(".h")
    if absolute(header).exists() and MARK.encode() not in absolute(header).read_bytes():
        raise UserError(
            f"out={path} would also replace {header}, which rl-export did not write. Move that "
            "file, or choose another name."
        )


def generate(deployed: Deployed, example: Tensors, path: Path, title: str) -> CFiles:
    """`example` holds the inputs of one step, and `title` says which policy this is."""
    prefix, state_size = prefix_of(path), deployed.policy.state_size
    action, _ = deployed.step(example)
    is_whole = not action.is_floating_point()
    for _, leaf in spaces.leaves(deployed.action_space):
        if not isinstance(leaf, Box) and abs(spaces.choices(leaf)[1]).max() > LARGEST_START:
            raise NoCFormError(f"a float cannot tell the actions of {leaf} apart")
    source = Source(trace(deployed, example, is_whole), prefix)

    parameters = ["const float *observation", "float *state", "float elapsed"]
    parameters.append(f"{'int' if is_whole else 'float'} *action")
    sizes = {"OBSERVATION": example["observation"].numel(), "ACTION": action.numel()}
    sizes["STATE"] = state_size
    if "action_mask" in example:
        parameters.insert(1, "const unsigned char *action_mask")
        sizes["MASK"] = example["action_mask"].numel()
    signature = f"void {prefix}_step({', '.join(parameters)})"

    opening = comment(f"{MARK}: the deterministic policy of {title}.")
    guard = f"{prefix.upper()}_POLICY_H"
    header = [
        [*opening, f"#ifndef {guard}", f"#define {guard}"],
        [f"#define {prefix.upper()}_{name}_SIZE {size}" for name, size in sizes.items()],
        ["#ifdef __cplusplus", 'extern "C" {', "#endif"],
        [*_usage(deployed, "action_mask" in example), *_wrapped(f"{signature};")],
        ["#ifdef __cplusplus", "}", "#endif"],
        ["#endif"],
    ]
    names = [re.split("[ *]", parameter)[-1] for parameter in parameters]
    body = [f"float {name}[{size}];" for name, size in source.work_arrays.items()]
    body += [f"(void){name};" for name in names if name in source.unread]
    lines = [part for line in body + source.body for part in _wrapped(INDENT + line)]
    code = [
        [*opening, f'#include "{path.stem}.h"'],
        ["#include <math.h>"],
        *([text] for text in source.constants + source.helpers),
        [*_wrapped(signature), "{", *lines, "}"],
    ]
    return CFiles(_text(code), _text(header), signature, _costs(source, state_size))


def _usage(deployed: Deployed, masked: bool) -> list[str]:
    flat = "flat, as gymnasium.spaces.flatten gives it"
    remembers = "zeros at an episode's start, and updated in place"
    timed = "the time since the last observation, where a usual step is 1"
    view = Dict(list(deployed.groups.items())) if deployed.groups else deployed.view
    notes = [
        "Takes one step. It keeps nothing between calls but `state`.",
        f"observation: raw and {flat}.{_layout(view, flatdim)}",
        *(["action_mask: nonzero for each legal option."] if masked else []),
        f"state: {remembers if deployed.policy.state_size else 'unused, so it may be NULL'}.",
        f"elapsed: {timed if deployed.timed else 'unused'}.",
        "action: in the task's own units."
        + _layout(deployed.action_space, lambda leaf: math.prod(leaf.shape)),
    ]
    lines = [line for note in notes for line in textwrap.wrap(harmless(note), WIDTH - len(" * "))]
    return ["/*", *(f" * {line}" for line in lines), " */"]


def _layout(space: Space[Any], size_of: Any) -> str:
    """Say where each part of a Dict or a Tuple lies."""
    places, start = [], 0
    for path, leaf in spaces.leaves(space):
        end = start + size_of(leaf)
        span = f"{start} to {end - 1}" if end - start > 1 else start
        places += [f"{'.'.join(map(str, path))} at {span}"] if path else []
        start = end
    return f" It has {', '.join(places)}." if places else ""


def _costs(source: Source, state_size: int) -> str:
    stack = FLOAT_BYTES * sum(source.work_arrays.values())
    return (
        f"flash:      {source.constant_bytes:,} bytes of constants, besides the code\n"
        f"RAM:        {FLOAT_BYTES * state_size:,} bytes of state, and {stack:,} of arrays on the "
        "stack\n"
        f"operations: {source.operations:,} a step, of which {source.slow_calls:,} call <math.h>"
    )


def _wrapped(line: str) -> list[str]:
    """Break a long line at spaces, other than those inside an index."""
    indent = line[: len(line) - len(line.lstrip())] + INDENT
    unbroken = re.sub(r"\[[^][]*\]", lambda index: index[0].replace(" ", "\0"), line)
    lines = textwrap.wrap(
        unbroken, WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return [part.replace("\0", " ") for part in lines] or [""]


def _text(paragraphs: list[list[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in paragraphs) + "\n"
