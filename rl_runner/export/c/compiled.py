"""An exported C file, compiled for this machine and called from Python."""

import ctypes
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from rl_runner.errors import RunError
from rl_runner.export.c.files import prefix_of

COMPILERS = ("cc", "gcc", "clang")


def find_compiler() -> str | None:
    """CC is passed over, since beside firmware it often names a compiler for another machine."""
    return next(filter(None, map(shutil.which, COMPILERS)), None)


class CompiledPolicy:
    """It holds the state of one episode at a time."""

    def __init__(self, path: Path) -> None:
        prefix, header = prefix_of(path), path.with_suffix(".h").read_text()
        sizes = dict(re.findall(rf"(?m)^#define {prefix.upper()}_(\w+)_SIZE (\d+)$", header))
        self.sizes = {name.lower(): int(size) for name, size in sizes.items()}
        self.action_type = np.intc if re.search(r"int\s+\*action", header) else np.float32
        self.state = np.zeros(self.sizes["state"], np.float32)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            library, compiler = Path(folder, "policy.so"), find_compiler() or COMPILERS[0]
            flags = ["-std=c99", "-O1", "-shared", "-fPIC", "-o", str(library)]
            try:
                command = [compiler, *flags, "-x", "c", str(path.absolute()), "-lm"]
                subprocess.run(command, capture_output=True, check=True)
                self._step = ctypes.CDLL(str(library))[f"{prefix}_step"]
            except subprocess.CalledProcessError as error:
                lines = error.stderr.decode(errors="replace").splitlines() or ["it gave no reason"]
                cause = next((line for line in lines if "error" in line), lines[0])
                raise RunError(f"{compiler} could not compile the policy: {cause}") from None
            except OSError as error:
                raise RunError(f"The compiled policy could not be run: {error}") from None
        self._step.restype = None

    def reset(self) -> None:
        self.state.fill(0)

    def step(
        self, observation: ArrayLike, elapsed: float = 1.0, mask: ArrayLike | None = None
    ) -> np.ndarray:
        """Return the flat action."""
        # C checks no size, so `reshape` does.
        seen = np.ascontiguousarray(observation, np.float32).reshape(self.sizes["observation"])
        arrays: list[np.ndarray] = [seen]
        if "mask" in self.sizes:
            arrays.append(np.ascontiguousarray(mask, np.uint8).reshape(self.sizes["mask"]))
        action = np.empty(self.sizes["action"], self.action_type)
        pointers = [array.ctypes for array in (*arrays, self.state)]
        self._step(*pointers, ctypes.c_float(elapsed), action.ctypes)
        return action
