"""The ways in which a command ends early without the package being at fault."""

import signal
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import Literal


class UserError(ValueError):
    """A mistake in a command or its input. The message names the cause and the mend."""


class RunError(RuntimeError):
    """A fault during a run, such as a dead worker or a NaN. The message names what failed."""

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.details = details  # for the run's log, such as a worker's traceback


GpuPath = Literal["graph", "compile", "kernel", "task"]


class GpuFailure(Exception):
    """A CUDA graph, `torch.compile`, a custom kernel or a task's GPU code has failed.

    CUDA may now be unusable in this process, so the run continues in a new one without that path.
    """

    def __init__(self, path: GpuPath, cause: str) -> None:
        super().__init__(path, cause)  # These let it be sent between processes.
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        what = {
            "graph": "Capturing a CUDA graph",
            "compile": "torch.compile",
            "kernel": "A custom GPU kernel",
            "task": "Running the task on the GPU",
        }
        return f"{what[self.path]} failed: {self.cause.strip().rstrip('.')}."


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run. `folder` is where it can be resumed from, if anywhere."""

    def __init__(self, number: int, folder: Path | None = None) -> None:
        super().__init__(number, folder)  # With these it can cross from a launcher's process.
        self.signal, self.exit_code = number, 128 + number
        self.folder = folder

    def __str__(self) -> str:
        return f"Stopped by {signal.Signals(self.signal).name}."


def suggest(word: str, known: Iterable[str], most: int = 1, prefix: str = "") -> str:
    """Return " Did you mean ...?", or "" if nothing is near. A shared `prefix` is no likeness."""
    by_stem = {name.removeprefix(prefix).lower(): name for name in known}
    nearest = get_close_matches(word.removeprefix(prefix).lower(), by_stem, n=most)
    return f" Did you mean {' or '.join(by_stem[stem] for stem in nearest)}?" if nearest else ""


def missing_extra(what: str, extra: str) -> UserError:
    return UserError(
        f'{what} needs the {extra} extra. In rl_runner\'s folder, run: pip install ".[{extra}]"'
    )


def require_extra(what: str, extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise missing_extra(what, extra)
