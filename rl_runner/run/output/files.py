"""Writing the files that a command is asked for, and never over one that must be kept."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rl_runner.errors import RunError, UserError
from rl_runner.run.checkpoints.trust import text_values
from rl_runner.run.output.atomic import settle, write_atomically
from rl_runner.run.paths import absolute


def check_output(key: str, path: Path, *suffixes: str) -> None:
    """Refuse, before any work, a file that cannot be written or that belongs to a run."""
    if path.suffix.lower() not in suffixes:
        raise UserError(f"{key} must name a {' or '.join(suffixes)} file, not {path}.")
    try:
        target = absolute(path).resolve()
        folder = next(parent for parent in target.parents if parent.exists())
        writable = folder.is_dir() and os.access(folder, os.W_OK) and not target.is_dir()
    except (OSError, RuntimeError):  # The name is too long, or its links form a loop.
        writable = False
    if not writable:
        raise UserError(f"Cannot write {path}. Name a file in a folder that you can write to.")
    # A run's videos can be filmed again, and no other file of it has an output's suffix.
    in_run = any((target.parent / name).exists() for name in ("summary.json", "checkpoints"))
    if in_run and target.name.lower() in ("metrics.csv", "training_episodes.csv"):
        raise UserError(f"{key} names the log of the run in {target.parent}. Choose another file.")


def check_not_input(key: str, path: Path, config: Mapping[str, Any]) -> None:
    """Refuse a file that a run's config names, or a table that its task would take for data."""
    target = absolute(path).resolve()
    for name, value in text_values(config):
        try:
            source = absolute(value).resolve(strict=True)
        except (OSError, RuntimeError, ValueError):
            continue  # Most text is not a path.
        among_data = name == "env.data" and source in target.parents
        if source == target or (among_data and target.suffix.lower() == ".csv"):
            raise UserError(
                f"{key} would write to an input of the run, {name}={value}. Choose another file."
            )


def write_output(path: Path, content: bytes) -> None:
    try:
        absolute(path).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(absolute(path), content)
        settle([absolute(path)])
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}.") from None
