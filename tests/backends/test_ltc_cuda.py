"""The Triton kernels without a GPU: interpreted against their twin, and compiled for real cards."""

import subprocess
import sys

import pytest
import torch

from rl_runner.backends.cuda import ltc as ltc_cuda
from rl_runner.networks.ltc import LtcConfig
from tests.helpers import REPOSITORY

triton = pytest.importorskip("triton")

# Triton reads its switch as it is imported, so this needs a process of its own.
INTERPRETED = """
import os; os.environ["TRITON_INTERPRET"] = "1"
import torch
from rl_runner.backends.cuda import ltc as ltc_cuda
from rl_runner.networks.ltc import LtcConfig
for config in (LtcConfig(ode_unfolds=3), LtcConfig(units=5, motor_units=1, ode_unfolds=1)):
    core = config.build(7)
    core.fused.kernel = ltc_cuda.integrate
    for steps in (1, 3):
        first, elapsed = torch.rand(steps, 2) < 0.25, torch.rand(steps, 2)
        with torch.set_grad_enabled(steps > 1):
            core(torch.rand(steps, 2, 7), torch.rand(2, config.units), first, elapsed)
    assert core.fused.grads_checked and not core.fused.refusal, core.fused.refusal
"""


@pytest.mark.slow
def test_interpreted_outputs_and_gradients_are_the_twins():
    subprocess.run([sys.executable, "-c", INTERPRETED], check=True, cwd=REPOSITORY)


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("name", ["forward", "backward"])
def test_each_kernel_compiles_ahead_of_time(name, capability, monkeypatch, tmp_path):
    from triton.backends.compiler import GPUTarget

    from rl_runner.backends.kernels import ltc_triton

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel, sizes = getattr(ltc_triton, name), ltc_cuda.sizes(synapses=132, units=48, unfolds=6)
    constants = sizes | {"TRACING": True}
    constants = {key: value for key, value in constants.items() if key in kernel.arg_names}
    kinds = {"steps": "i32", "batch": "i32", "ends": "*i32", "bounds": "*i32"}
    kinds |= dict.fromkeys(constants, "constexpr")
    signature = {argument: kinds.get(argument, "*fp32") for argument in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    built = triton.compile(
        source, GPUTarget("cuda", capability, 32), {"num_warps": sizes["num_warps"]}
    )
    assert f"sm_{capability}" in built.asm["ptx"]
    assert built.asm["cubin"]


@pytest.mark.cuda
@pytest.mark.parametrize("steps", [1, 8])
def test_the_kernels_pass_their_check_on_a_gpu(steps):
    core = LtcConfig().build(12).cuda()
    with torch.device("cuda"):
        first, elapsed = torch.rand(steps, 3) < 0.25, torch.rand(steps, 3)
        core(torch.rand(steps, 3, 12), torch.rand(3, 48), first, elapsed)
    assert (core.fused.grads_checked, core.fused.refusal) == (True, None)
