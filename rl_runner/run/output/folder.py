"""The run folder: its name, its files, its lock, and which of its checkpoints to open."""

import errno
import json
import logging
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from rl_runner.errors import UserError
from rl_runner.run.checkpoints.format import Checkpoint, DamagedCheckpointError
from rl_runner.run.checkpoints.replay_files import delete_unused
from rl_runner.run.output.atomic import held_files, latest, remove, settle, write_atomically
from rl_runner.run.paths import absolute

log = logging.getLogger(__name__)

RESERVED_BYTES = 16_384
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # Some network filesystems answer so.


def new_folder_name(title: str) -> Path:
    """A timestamp alone is not unique, and Hydra's grammar refuses some other characters."""
    plain_title = re.sub(r"[^A-Za-z0-9_-]", "-", title)
    return Path(
        "outputs", f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{plain_title}_{secrets.token_hex(2)}"
    )


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path = absolute(path)
        self.config = path / "config.yaml"
        self.summary = path / "summary.json"
        self.metrics = path / "metrics.csv"
        self.episodes = path / "training_episodes.csv"
        self.videos = path / "videos"
        self.tensorboard = path / "tensorboard"
        self.log = path / "train.log"
        self.checkpoints = path / "checkpoints"
        self.last = self.checkpoints / "last.safetensors"
        self.best = self.checkpoints / "best.safetensors"
        self.reserve = path / ".reserve"
        self.sweep_config = path / "multirun.yaml"
        self.job = path / "job.json"  # A sweep writes this even for a job that never began.

    def check_free(self, for_sweep: bool = False) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"out={self.path} is a file. Name a new or empty folder.")
        ours = self.config, self.summary, self.metrics, self.tensorboard, self.checkpoints
        for path in ours if for_sweep else (*ours, self.sweep_config):
            if path.exists():
                mend = f", or continue it with resume={self.path}" if self.last.exists() else ""
                raise UserError(
                    f"{self.path} already holds a run ({path.name} is there), and nothing is ever "
                    f"overwritten. Choose another `out`{mend}."
                )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folder and hold it. The system drops the lock if this process is killed."""
        # The marker file of a soft lock would outlive a kill, and stop the resume.
        lock = FileLock(self.path / ".lock", fallback_to_soft=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except Timeout:
            raise UserError(f"Another process is writing {self.path}. Stop it, or wait.") from None
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise UserError(f"Cannot write to {self.path}: {error.strerror}.") from None
            log.warning(
                "The filesystem of %s has no locks, so let no other process train there.",
                self.path,
            )
        try:
            yield
        finally:
            with suppress(OSError):
                settle(sorted(held_files(self.path) | held_files(self.checkpoints)))
            lock.release()

    @contextmanager
    def room_reserved(self) -> Iterator[None]:
        """Reserve some disk space, so that a run that fills the disk can still record why."""
        try:
            write_atomically(self.reserve, secrets.token_bytes(RESERVED_BYTES))
            yield
        finally:
            remove(self.reserve)

    def write_config(self, config: dict[str, Any]) -> None:
        write_atomically(self.config, yaml.safe_dump(config, sort_keys=False).encode())

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.summary, json.dumps(summary, indent=2).encode() + b"\n")

    def read_summary(self) -> dict[str, Any]:
        """Return an empty summary if there is none to read."""
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads(latest(self.summary).read_bytes()))
        return {}

    def save_last(self, checkpoint: Checkpoint, keep: int) -> None:
        """Also keep the `keep` newest under their step numbers, in case `last` is damaged."""
        self.checkpoints.mkdir(exist_ok=True)
        numbered = self.checkpoints / f"step-{checkpoint.steps:012d}.safetensors"
        checkpoint.write(*([self.last, numbered] if keep else [self.last]))
        # Any with a higher number is from before a resume went back to an earlier checkpoint.
        kept = [path for path in self.numbered() if path <= numbered][:keep]
        left_by_kills = self.checkpoints.glob(".*.partial")
        for path in {*self.numbered(), *left_by_kills} - set(kept):
            remove(path)  # If another program holds it, a later save deletes it.
        delete_unused(self.checkpoints)

    def numbered(self) -> list[Path]:
        """List the numbered checkpoints, with the newest first."""
        return sorted(self.checkpoints.glob("step-" + "[0-9]" * 12 + ".safetensors"), reverse=True)


def open_checkpoint(source: str | Path, prefer: str) -> tuple[Path, Checkpoint]:
    """Open a checkpoint file, or the one in a run folder that `prefer` names: "best" or "last"."""
    path = absolute(source)
    if not path.exists():
        raise UserError(f"There is no run folder or checkpoint at {source}.")
    if path.is_dir():
        path = _choose(RunFolder(path.parent if path.name == "checkpoints" else path), prefer)
    try:
        return path, Checkpoint.read(latest(path))
    except DamagedCheckpointError as error:
        raise UserError(f"{error}{_name_usable(RunFolder(path.parent.parent))}") from None


def _choose(folder: RunFolder, prefer: str) -> Path:
    if prefer == "best" and folder.best.exists():
        return folder.best
    if folder.last.exists():
        if prefer == "best":
            log.warning("%s has no best checkpoint, so its last one is used.", folder.path)
        return folder.last
    if folder.sweep_config.exists():
        raise UserError(f"{folder.path} is a sweep. Name one job, such as {folder.path / '0'}.")
    hint = _name_usable(folder) or " Name a run folder or a .safetensors file."
    raise UserError(f"{folder.path} holds no checkpoints/{prefer}.safetensors.{hint}")


def _name_usable(folder: RunFolder) -> str:
    for path in (folder.last, *folder.numbered(), folder.best):
        with suppress(UserError):
            return f" {path} is intact, at step {Checkpoint.read(path).steps:,}: name that instead."
    return ""
