"""A large replay buffer is saved in blocks beside the checkpoints, which name each by checksum.

A block of rows that has not changed keeps its name, so checkpoints share it and it is written once.
Files are written before the checkpoint that needs them, and deleted only when none does.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from rl_runner.backends.nested import map_leaves
from rl_runner.errors import UserError
from rl_runner.interfaces import State
from rl_runner.run.checkpoints.tensor_files import checksum, lay_out
from rl_runner.run.output.atomic import remove, write_atomically

FOLDER = "replay"


def write_replay(state: State, checkpoints: Path) -> State:
    """Write the blocks that are new, and return the state with a checksum in place of each."""
    state = map_leaves(state, lambda tensor: tensor)  # The caller's dictionaries stay as they are.
    for blocks in _tables(state):
        for number, block in blocks.items():
            blocks[number] = _write_block(block, checkpoints)
    return state


def read_replay(state: State, checkpoints: Path) -> None:
    """Undo `write_replay`. The blocks stay mapped to their files, so they claim no memory."""
    for blocks in _tables(state):
        for number, name in blocks.items():
            blocks[number] = _read_block(name, checkpoints)


def delete_unused(checkpoints: Path) -> None:
    """Delete the blocks that no checkpoint in the folder names."""
    unused = set((checkpoints / FOLDER).glob("*"))
    for path in checkpoints.glob("*.safetensors") if unused else ():
        try:
            with suppress(SafetensorError, ValueError, LookupError), safe_open(path, "pt") as file:
                state = json.loads((file.metadata() or {})["rl_runner"])["state"]
                unused -= {_path(n, checkpoints) for t in _tables(state) for n in t.values()}
        except OSError:
            return  # It may name any of them.
    for path in unused:
        remove(path)  # If another program holds it, a later save deletes it.


def _tables(state: State) -> Iterator[dict[str, Any]]:
    """Yield the blocks of each column that `experience.blocks.in_blocks` has split."""
    sections = [state.get("agent", {}).get("replay")]
    while sections:
        section = sections.pop()
        if isinstance(section, dict) and "blocks" in section:
            yield section["blocks"]
        elif isinstance(section, dict):
            sections += section.values()


def _path(name: str, checkpoints: Path) -> Path:
    return checkpoints / FOLDER / f"{Path(name).name}.safetensors"


def _write_block(block: Tensor, checkpoints: Path) -> str:
    tensors = {"rows": block.cpu()}
    path, parts = _path(name := checksum("", tensors), checkpoints), lay_out(tensors, {})
    if not path.exists() or path.stat().st_size != sum(map(len, parts)):
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, *parts)
    return name


def _read_block(name: str, checkpoints: Path) -> Tensor:
    path = _path(name, checkpoints)
    with suppress(SafetensorError, OSError), safe_open(path, "pt") as file:
        block = file.get_tensor("rows")
        if checksum("", {"rows": block}) == name:
            return block
    raise UserError(
        f"{path} holds part of the run's replay buffer, and is missing or damaged. Restore it, or "
        "add checkpoint.replay=false to go on with an empty buffer."
    )
