"""A first run finds the kernels that other processes compiled for it."""

import subprocess
import sys

import pytest

from rl_runner.backends.cpu.precompile import ARGUMENT_TYPES

FIRST_RUN = """
import rl_runner, rl_runner.run.build
from rl_runner.backends.cpu.precompile import ARGUMENT_TYPES
rl_runner.run.build.usable_cores = lambda: 2
rl_runner.train("steps=1 env.num_envs=16 eval.episodes=0 device=cpu out=run")
print([(len(kernel.stats.cache_hits), len(kernel.stats.cache_misses)) for kernel in ARGUMENT_TYPES])
"""


@pytest.mark.slow
def test_a_first_run_loads_what_was_compiled_for_it(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    printed = subprocess.check_output([sys.executable, "-c", FIRST_RUN], cwd=tmp_path, text=True)
    assert printed.splitlines()[-1] == str([(1, 0)] * len(ARGUMENT_TYPES))
