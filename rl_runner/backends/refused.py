"""The GPU paths that this process must not use, because they failed in an earlier one."""

from rl_runner.errors import GpuPath

REFUSED: set[GpuPath] = set()
