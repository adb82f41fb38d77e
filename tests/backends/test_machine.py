"""The machine is what the job may use, under containers' and Slurm's limits."""

import os
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

from rl_runner.backends import machine
from rl_runner.backends.machine import memory_bytes, usable_cores

GIB = 2**30
VERSION_1 = "4:memory:/jobs/7\n2:cpu,cpuacct:/jobs/7\n1:name=systemd:/\n0::/\n"
VERSION_2 = "0::/jobs/7\n"


@pytest.fixture(autouse=True)
def _large_machine(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=256 * GIB))
    monkeypatch.setattr(machine, "OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(machine, "CGROUPS", Path("cgroup"))
    for name in [name for name in os.environ if name.startswith(("SLURM_", "OMP_"))]:
        monkeypatch.delenv(name)


def limits():
    return usable_cores(), memory_bytes(torch.device("cpu")) / GIB


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("", {}, (64, 256)),
        ("0::/\n", {"cpu.max": "250000 100000", "memory.max": 4 * GIB}, (3, 4)),
        (VERSION_2, {"jobs/7/cpu.max": "max 100000", "jobs/7/memory.max": "max"}, (64, 256)),
        (VERSION_2, {"jobs/7/cpu.max": "800 100", "jobs/cpu.max": "200 100"}, (2, 256)),
        (VERSION_2, {"jobs/7/memory.max": GIB, "jobs/memory.max": 8 * GIB}, (64, 1)),
        (VERSION_2, {"jobs/8/memory.max": GIB}, (64, 256)),
        (VERSION_1, {"cpu/jobs/cpu.cfs_quota_us": 50, "cpu/jobs/cpu.cfs_period_us": 100}, (1, 256)),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, (64, 256)),
        (VERSION_1, {"memory/memory.limit_in_bytes": 2 * GIB}, (64, 2)),
        (VERSION_1, {"memory/jobs/7/memory.limit_in_bytes": 2**63 - 4096}, (64, 256)),
    ],
)
def test_the_tightest_cgroup_decides(own, files, expected):
    Path("own").write_text(own)
    for name, content in files.items():
        Path("cgroup", name).parent.mkdir(parents=True, exist_ok=True)
        Path("cgroup", name).write_text(f"{content}\n")
    assert limits() == expected


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"OMP_NUM_THREADS": "4,2"}, (4, 256)),
        ({"OMP_NUM_THREADS": "", "SLURM_MEM_PER_NODE": "0"}, (64, 256)),
        ({"OMP_NUM_THREADS": "128"}, (64, 256)),
        ({"SLURM_CPUS_PER_TASK": "2", "SLURM_CPUS_ON_NODE": "8"}, (2, 256)),
        ({"SLURM_MEM_PER_NODE": "3072"}, (64, 3)),
        ({"SLURM_MEM_PER_CPU": "2048", "SLURM_CPUS_ON_NODE": "8"}, (8, 16)),
        ({"SLURM_MEM_PER_CPU": "2048", "SLURM_CPUS_PER_TASK": "2"}, (2, 4)),
    ],
)
def test_the_environment_can_only_lower_the_limits(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert limits() == expected
