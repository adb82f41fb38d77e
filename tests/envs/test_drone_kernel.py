"""The drones' one kernel, as a GPU would get it."""

import ctypes
import subprocess
from dataclasses import asdict
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from llvmlite import binding as llvm

from rl_runner.backends.cuda import ptx
from rl_runner.backends.nested import leaves
from rl_runner.envs.drone import step_op, task
from rl_runner.envs.drone.batch import compare_with_cpu
from rl_runner.envs.drone.config import DroneConfig
from rl_runner.envs.drone.settings import DroneSettings, RewardSettings
from rl_runner.settings import flatten

HARDER = {"interval_jitter": 0.5, "sensor_noise": 0.1, "hide_velocity": True, "target_speed": 1.0}
HARDER |= {"mass_spread": 0.2, "thrust_spread": 0.1, "airframe": "crazyflie", "control": "motors"}
HARDER |= {"wind_scale": 14.0, "wind_speed": 8.0, "start_distance": 1.0, "crash_distance": 4.0}
HARDER |= {"delay": 0.035, "delay_spread": 0.05, "inertia_spread": 0.2, "lag_spread": 0.3}
HARDER |= {
    "preview": 2,
    "action_history": 32,
    "reward": RewardSettings(1.0, 2.0, 3.0, 4.0, 5.0),
}
RANDOM = HARDER | {"trajectory": "random", "target_speed": 0.0, "control_rate": 100}
LAP = {"trajectory": "figure8", "period": 4.0, "preview": 5, "delay": 0.2, "crash_distance": 6.0}
FILE = {"trajectory": "path.csv", "preview": 50}
ANY = {
    "airframe": "any",
    "control": "throttle",
    "control_rate": 100,
    "trajectory": "random",
    "preview": 4,
}
ANY |= {"most_thrust": 9.0, "drop_rate": 0.3, "episode_seconds": 5.0, "success_distance": 2.0}
CASES = [{}, HARDER, RANDOM, LAP, LAP | {"trajectory": "circle"}, FILE, ANY]


@pytest.fixture(scope="module")
def compiled():
    DroneConfig().build(1, training=True).reset(0)
    (overload,) = task.advance.overloads.values()
    return overload


@pytest.fixture(scope="module")
def kernel_on_cpu(compiled):
    """Return the GPU kernel's own entry, for the CPU, with its thread's number a variable."""
    source = ptx.kernel_ir(compiled).replace("ptx_kernel ", "")
    for name in ("ctaid", "ntid", "tid"):
        call = f"i32 @llvm.nvvm.read.ptx.sreg.{name}.x()"
        source = source.replace(f"call {call}", f"load i32, ptr @{name}")
        source += f"\n@{name} = global i32 0"
    machine = llvm.Target.from_default_triple().create_target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source), machine)
    engine.finalize_object()
    return engine


@pytest.mark.slow
@pytest.mark.parametrize("settings", CASES)
def test_the_kernel_as_it_is_launched_flies_the_cpus_episodes(settings, compiled, kernel_on_cpu):
    """This runs all of the GPU's path but the driver: arguments, threads, and the last block."""
    Path("path.csv").write_text("t,x,y,z\n0,1,2,3\n2,2,2,4\n5,0,3,3")
    plain, other = (DroneConfig(**settings).build(40, training=True) for _ in range(2))
    plain.reset(3), other.reset(3)
    ctaid, ntid, tid = (
        ctypes.c_int32.from_address(kernel_on_cpu.get_global_value_address(name))
        for name in ("ctaid", "ntid", "tid")
    )
    ntid.value, ends = ptx.BLOCK_SIZE, np.zeros(2)
    for _ in range(250):
        action = 0.8 * torch.randn(40, 4) - torch.tensor([0.7, 0, 0, 0])
        arrays = other.state, other.record, other.table
        outputs = step_op.allocate(*arrays, other.sizes, action)
        words = ptx.argument_words(compiled, 40, [task.STEP, *arrays, action, *outputs])
        entry = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(words))
        for thread in range(2 * ptx.BLOCK_SIZE):
            ctaid.value, tid.value = divmod(thread, ptx.BLOCK_SIZE)
            entry(kernel_on_cpu.get_function_address(ptx.ENTRY))(*words)
        step = plain.step(action)
        expected = leaves([step.observation, step.final_observation, *step[1:4], step.partial])
        torch.testing.assert_close(
            list(outputs), [*expected, *step.metrics.values()], equal_nan=True
        )
        ends += int(step.terminated.sum()), int(step.truncated.sum())
    assert ends.min() > 0


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton's copy of ptxas")
@pytest.mark.parametrize("card", ["sm_80", "sm_90"])
def test_the_kernel_compiles_for_a_gpu(compiled, card):
    Path("drone.ptx").write_text(ptx.to_ptx(compiled))
    ptxas = distribution("triton").locate_file("triton/backends/nvidia/bin/ptxas")
    subprocess.run([ptxas, f"-arch={card}", "drone.ptx", "-o", "drone.cubin"], check=True)
    assert ptx.ENTRY.encode() in Path("drone.cubin").read_bytes()


@pytest.mark.cuda
@pytest.mark.parametrize("settings", CASES)
def test_a_gpu_flies_the_cpus_episodes(settings):
    Path("path.csv").write_text("t,x,y,z\n0,1,2,3\n2,2,2,4\n5,0,3,3")
    compare_with_cpu(DroneSettings(**settings), torch.device("cuda"))


def test_they_are_compared_with_every_setting_changed():
    usual = flatten(asdict(DroneSettings()))
    cases = [flatten(asdict(DroneSettings(**case))) for case in CASES]
    same = [name for name in usual if all(case[name] == usual[name] for case in cases)]
    assert same == ["decimal", "encoding"]  # These only say how a file is read.
