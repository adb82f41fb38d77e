"""A GPU path that fails never costs the run. Each failure is injected into the stand-in GPU."""

import os
import sys
from pathlib import Path

import pytest
import torch

from rl_runner import RunError
from rl_runner.backends.fast_path import root_cause
from rl_runner.run import build, recovery
from tests.backends import stand_in_gpu
from tests.backends.stand_in_gpu import StandInGraph
from tests.helpers import REPOSITORY, policy_of, rows_of, train

JOB = (
    "algo=ppo network=mlp env.num_envs=4 algo.n_steps=4 algo.batch_size=8 algo.n_epochs=1 "
    "steps=96 checkpoint.every=32 eval.episodes=0 device=cuda"
)
NEW_PROCESS = f"""
import sys; sys.path.insert(0, {str(REPOSITORY)!r})
import pytest
from rl_runner.run.recovery import serve
from tests.backends.stand_in_gpu import install
with install(pytest.MonkeyPatch()):
    serve()
"""


def failing(message):
    def fail(*_args, **_keywords):
        raise RuntimeError(message)

    return fail


def assert_whole_run(summary, words):
    assert summary["status"] == "finished"
    assert [row["step"] for row in rows_of("run")] == [16, 32, 48, 64, 80, 96]
    assert words in Path("run/train.log").read_text()
    assert any(words in reason for reason in summary["backend"]["plain"].values())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "words", "fast"),
    [
        (torch.cuda, "graph", "operation not permitted when stream is capturing", {"task"}),
        (StandInGraph, "replay", "CUDA error: an illegal memory access", set()),
    ],
    ids=["capture", "kernel"],
)
def test_the_run_goes_on_in_a_new_process(gpu, monkeypatch, owner, name, words, fast):
    unbroken = policy_of(train(JOB)["out"])
    monkeypatch.setattr(recovery, "COMMAND", [sys.executable, "-c", NEW_PROCESS])
    monkeypatch.setattr(owner, name, failing(words))
    summary = train(f"{JOB} out=run", callback=lambda run: run.metrics.update(pid=os.getpid()))
    assert_whole_run(summary, words)
    assert summary["backend"]["fast"].keys() == fast
    first, *_, last = (row["pid"] for row in rows_of("run"))
    assert first == os.getpid() != last
    torch.testing.assert_close(policy_of("run"), unbroken)


def test_a_failed_compilation_leaves_the_graphs_and_names_the_compilers_own_error(gpu, monkeypatch):
    cause = "ValueError: Scalar -7 is out of range for type int32"
    message = (
        f"SubprocException: An exception occurred:\nTraceback\n  File x\n{cause}\n\nSet LOGS=1"
    )
    monkeypatch.setattr(build, "COMPILED_STEPS_PER_ENV", 1)
    monkeypatch.setattr(torch, "compile", lambda *_, **__: failing(message))
    summary = train(f"{JOB} out=run")
    assert_whole_run(summary, f"compiling failed with {cause}")
    assert summary["backend"]["fast"].keys() == {"task", "rollout", "update"}


def test_compiled_code_that_is_wrong_is_not_used(gpu, monkeypatch):
    def miscompile(function, **_options):
        return lambda *args: map_floats(function(*args))

    def map_floats(results):
        return torch.utils._pytree.tree_map(
            lambda t: 2 * t if t.is_floating_point() else t, results
        )

    unbroken = policy_of(train(JOB)["out"])
    monkeypatch.setattr(build, "COMPILED_STEPS_PER_ENV", 1)
    monkeypatch.setattr(torch, "compile", miscompile)
    assert_whole_run(train(f"{JOB} out=run"), "its results differ from the plain code's")
    torch.testing.assert_close(policy_of("run"), unbroken)


def test_a_task_whose_kernel_fails_stays_on_the_cpu(gpu, monkeypatch):
    monkeypatch.setattr("rl_runner.envs.drone.batch.compare_with_cpu", failing("no libcuda.so.1"))
    summary = train(f"{JOB} eval.episodes=1 eval.every=0 out=run")
    assert_whole_run(summary, "no libcuda.so.1")
    assert summary["backend"]["fast"].keys() == {"act", "update"}


def test_a_layer_whose_kernel_fails_runs_its_plain_code(gpu, monkeypatch):
    monkeypatch.setattr("rl_runner.backends.cuda.ltc.integrate", failing("Triton is missing"))
    small = "network=ltc network.units=8 network.motor_units=2 network.ode_unfolds=1"
    assert_whole_run(train(f"{JOB} {small} algo.sequence_length=2 out=run"), "Triton is missing")


def test_a_fault_that_no_fast_path_explains_is_reported_as_it_is(monkeypatch):
    monkeypatch.setattr("rl_runner.agents.ppo.agent.Ppo.targets", failing("CUDA error: ECC"))
    with stand_in_gpu.install(monkeypatch), pytest.raises(RunError, match="CUDA error: ECC"):
        train(f"{JOB} algo.fused=false")


def test_the_root_cause_is_the_innermost_error():
    outer = RuntimeError("backend='inductor' raised")
    outer.__cause__ = FileNotFoundError("No C compiler\nInstall one")
    assert root_cause(outer) == "FileNotFoundError: No C compiler"
