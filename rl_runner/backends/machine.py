"""The machine and the software that a run finds itself on."""

import math
import os
import platform
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil
import torch

from rl_runner.errors import UserError
from rl_runner.version import __version__

PACKAGES = ("torch", "numpy", "numba", "gymnasium", "ncps", "stable-baselines3")
CORE_VARIABLES = ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE")
OWN_CGROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def choose_device(name: str, key: str = "device") -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        cause = (
            "finds no GPU" if torch.version.cuda else "was built without CUDA, so it sees no GPU"
        )
        raise UserError(f"{key}=cuda, but torch {torch.__version__} {cause}. Use {key}=cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def take_gpu_in_turn(job: int) -> None:
    """Spread jobs that run side by side over the GPUs, by making one this process's own."""
    if torch.cuda.device_count() > 1:
        torch.cuda.set_device(job % torch.cuda.device_count())


def usable_cores() -> int:
    """Count the cores that this job may use, under every limit that has been put on it."""
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [own, *map(_variable, CORE_VARIABLES)]
    for group in _control_groups("cpu"):
        quota = _numbers(group / "cpu.max") or [
            *_numbers(group / "cpu.cfs_quota_us"),
            *_numbers(group / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2:  # A group with no limit has only its period.
            limits.append(math.ceil(quota[0] / quota[1]))
    return min(filter(None, limits), default=1)


@contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads or usable_cores())
    try:
        yield
    finally:
        torch.set_num_threads(before)


def memory_bytes(device: torch.device) -> int:
    """Return a GPU's memory, or as much of the host's as this job may use."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[1]
    # Slurm counts in MiB, and need not enforce what it has granted.
    cores = _variable("SLURM_CPUS_ON_NODE") or _variable("SLURM_CPUS_PER_TASK")
    by_core = _variable("SLURM_MEM_PER_CPU") * cores
    limits = [psutil.virtual_memory().total, 2**20 * (_variable("SLURM_MEM_PER_NODE") or by_core)]
    for group in _control_groups("memory"):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return min(filter(None, limits))


def memory_in_use() -> int:
    """Return the bytes of host memory that this process and its workers hold."""
    process = psutil.Process()
    total = process.memory_info().rss
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            memory = child.memory_info()
            total += memory.rss - getattr(memory, "shared", 0)  # Libraries are loaded only once.
    return total


def hardware(device: torch.device) -> dict[str, Any]:
    lines = _read(Path("/proc/cpuinfo")).splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "system": platform.platform(),
        "cpu": models[0] if models else platform.machine(),
        "cores": usable_cores(),
        "threads": torch.get_num_threads(),
        "device": device.type,
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
    }


def versions() -> dict[str, str]:
    own = {"python": platform.python_version(), "rl-runner": __version__}
    return own | {name: version(name) for name in PACKAGES}


def git_state() -> dict[str, Any] | None:
    """Return the working folder's commit and whether it is clean, or None if it has none."""

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", *arguments]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()

    try:
        return {"commit": git("rev-parse", "HEAD"), "clean": not git("status", "--porcelain")}
    except (OSError, subprocess.CalledProcessError):
        return None


def _variable(name: str) -> int:
    """Read a number from the environment, or 0. OpenMP's may be a list, whose first counts."""
    value = os.environ.get(name, "").partition(",")[0].strip()
    return int(value) if value.isdecimal() else 0


def _control_groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup and of those above it, whose limits all apply."""
    for line in _read(OWN_CGROUPS).splitlines():
        _, controllers, name = line.split(":", 2)
        # Version 2 has one tree and names no controller. Version 1 has a tree for each.
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            root = CGROUPS / controller if controllers else CGROUPS
            yield from (root / level for level in (group, *group.parents))


def _numbers(path: Path) -> list[int]:
    """Read a cgroup's limits, leaving out "max" and -1, which mean that there is none."""
    return [int(word) for word in _read(path).split() if word.isdecimal()]


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text()
    return ""
