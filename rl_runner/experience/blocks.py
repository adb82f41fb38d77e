"""A long column as blocks of rows, so that a checkpoint need write only those that have changed."""

from typing import Any

from torch import Tensor

BLOCK_BYTES = 2**24


def in_blocks(column: Tensor) -> Any:
    """Return the state of a column, which is the column itself if short. Nothing is copied."""
    if column.nbytes <= BLOCK_BYTES:
        return column
    blocks = column.split(max(BLOCK_BYTES // column[0].nbytes, 1))
    return {"blocks": {str(number): block for number, block in enumerate(blocks)}}


def blocks_of(state: Any) -> list[Tensor]:
    """Undo `in_blocks`, without joining the blocks."""
    if isinstance(state, Tensor):
        return [state]
    return [state["blocks"][str(number)] for number in range(len(state["blocks"]))]


def fill_from(state: Any, column: Tensor) -> None:
    """Copy a state from `in_blocks` into the first rows of a column."""
    start = 0
    for block in blocks_of(state):
        column[start : start + len(block)] = block
        start += len(block)
