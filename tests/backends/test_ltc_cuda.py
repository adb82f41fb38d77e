"""The Triton kernels without a GPU: interpreted against their twin, and compiled for real cards."""

import subprocess
import sys

import pytest
import torch

from rl_runner.backends import ltc_cuda, ltc_plain
from rl_runner.networks.ltc import LtcConfig
from tests.helpers import REPOSITORY

triton = pytest.importorskip("triton")

# Triton reads its switch as it is imported, so this needs a process of its own.
INTERPRETED = """
import os; os.environ["TRITON_INTERPRET"] = "1"
from rl_runner.backends import ltc_cuda
from rl_runner.networks.ltc import LtcConfig
ltc_cuda.TOLERANCE = 1e-5
for config in (LtcConfig(ode_unfolds=3), LtcConfig(units=5, motor_units=1, ode_unfolds=1)):
    circuit = config.build(7).circuit()
    ltc_cuda.check(ltc_cuda.lay_out(circuit.recurrent, config.units), circuit, 7)
"""


def test_interpreted_outputs_and_gradients_are_the_twins():
    subprocess.run([sys.executable, "-c", INTERPRETED], check=True, cwd=REPOSITORY)


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("name", ["forward", "backward"])
def test_each_kernel_compiles_ahead_of_time(name, capability, monkeypatch, tmp_path):
    from triton.backends.compiler import GPUTarget

    from rl_runner.backends import ltc_triton

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    layout = ltc_cuda.lay_out(LtcConfig().build(12).circuit().recurrent, 48)
    kernel, sizes = getattr(ltc_triton, name), layout[name == "backward"].sizes()
    constants = {"UNITS": 48, "UNFOLDS": 6, "TRACING": True} | sizes
    constants = {key: value for key, value in constants.items() if key in kernel.arg_names}
    kinds = {"steps": "i32", "batch": "i32", "sources": "*i32", "targets": "*i32"}
    kinds |= dict.fromkeys(constants, "constexpr")
    signature = {argument: kinds.get(argument, "*fp32") for argument in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    built = triton.compile(
        source, GPUTarget("cuda", capability, 32), {"num_warps": sizes["num_warps"]}
    )
    assert f"sm_{capability}" in built.asm["ptx"]
    assert built.asm["cubin"]


@pytest.mark.parametrize(("error", "warnings"), [(0.0, 0), (0.01, 1)])
def test_a_wrong_kernel_says_so_once_and_the_twin_runs(error, warnings, monkeypatch, caplog):
    def stand_in(_layout, *arguments):
        return ltc_plain.run_plain(*arguments) * (1 + error)

    monkeypatch.setattr(ltc_cuda, "run_triton", stand_in)
    core, before = LtcConfig().build(3), torch.get_rng_state()
    sequence = torch.ones(2, 1, 3), torch.zeros(1, 48), torch.zeros(2, 1).bool(), torch.ones(2, 1)
    for _ in range(2):
        voltages = ltc_cuda.run(core.circuit(), *sequence)
        assert torch.equal(voltages, ltc_plain.run_plain(core.circuit(), *sequence))
    assert caplog.text.count("FAILED ITS CHECK") == warnings
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.cuda
def test_the_kernels_pass_their_check_on_a_gpu():
    circuit = LtcConfig().build(12).cuda().circuit()
    ltc_cuda.check(ltc_cuda.lay_out(circuit.recurrent, 48), circuit, 12)
