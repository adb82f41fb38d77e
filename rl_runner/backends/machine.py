"""The machine and the software that a run finds itself on."""

import os
import platform
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from rl_runner.errors import UserError
from rl_runner.version import __version__

PACKAGES = ("torch", "numpy", "numba", "gymnasium", "ncps", "stable-baselines3")


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        cause = (
            "finds no GPU" if torch.version.cuda else "was built without CUDA, so it sees no GPU"
        )
        raise UserError(f"device=cuda, but torch {torch.__version__} {cause}. Use device=cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def usable_cores() -> int:
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return min(cores, int(os.environ.get("SLURM_CPUS_ON_NODE", cores)))  # Slurm need not pin them


@contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads or usable_cores())
    try:
        yield
    finally:
        torch.set_num_threads(before)


def memory_bytes(device: torch.device) -> int:
    """All the memory of the device, or the container's limit if that is lower."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[1]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit_file = Path("/sys/fs/cgroup/memory.max")
    limit = limit_file.read_text().strip() if limit_file.exists() else ""
    return min(installed, int(limit)) if limit.isdigit() else installed


def hardware(device: torch.device) -> dict[str, Any]:
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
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
    """The working folder's commit and whether it is clean, or None outside a repository."""

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", *arguments]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()

    try:
        return {"commit": git("rev-parse", "HEAD"), "clean": not git("status", "--porcelain")}
    except (OSError, subprocess.CalledProcessError):
        return None
