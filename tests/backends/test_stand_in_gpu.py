"""Whole commands with the task and the policy on different devices, and the logic of capturing.

They run on a stand-in, so they show that tensors are in the right place, and not that CUDA works.
"""

from pathlib import Path

import pytest
import torch

import rl_runner
from rl_runner import RunError
from rl_runner.agents.ppo.agent import Ppo
from rl_runner.backends import machine
from rl_runner.backends.nested import map_leaves
from rl_runner.run.config import SCHEMAS
from tests.backends import stand_in_gpu
from tests.backends.stand_in_gpu import CUDA, StandInGraph
from tests.helpers import TINY_SPECTRUM, policy_of, rows_of, summary_of, toy, train

SMALL = "env.num_envs=4 algo.n_steps=4 algo.batch_size=8 algo.n_epochs=1 steps=64"
REPLAY = (
    "env.num_envs=64 algo.learning_starts=300 algo.batch_size=8 algo.buffer_size=999 steps=1500"
)
STOCK = (
    "network.hidden_sizes=[8] env.num_envs=50 algo.gradient_steps=1 algo.buffer_size=999 steps=200"
)
BOX = toy("Match", action="lopsided")
RUNS = {
    "ppo": f"{toy('Masked')} network=gru {SMALL}",
    "pqn": f"{toy('Masked')} {SMALL}",
    "opd": f"{toy('Cue', length=2, privileged='true')} {SMALL} steps=96",
    "reppo": f"{BOX} {SMALL}",
    "sac_discrete": f"{toy('Masked')} {REPLAY}",
    # Eight coins can all be alike, and a batch norm of equal rows magnifies mere rounding.
    "flash_sac": f"{BOX} network=gru {REPLAY} algo.train_freq=2 algo.gradient_steps=1 "
    "algo.batch_size=32",
    "maddpg": f"{TINY_SPECTRUM} steps=1500",
    "sac": f"{BOX} {STOCK}",
    "td3": f"{BOX} {STOCK}",
    "ddpg": f"{BOX} {STOCK}",
    "dqn": f"{toy('Match')} {STOCK}",
    "a2c": f"{toy('Match')} env.num_envs=50 steps=200",
    "sb3_ppo": f"{BOX} env.num_envs=16 algo.n_steps=16 algo.n_epochs=1 steps=200",
}
FEW_EPISODES = "eval.episodes=2 eval.every=0"


@pytest.fixture
def gpu(monkeypatch):
    with stand_in_gpu.install(monkeypatch):
        yield


def move_task_to_gpu(monkeypatch, schema):
    """Make every env of a task give tensors on the GPU, and insist on actions there."""
    build = schema.build

    def building(config, num_envs, training):
        env = build(config, num_envs, training)
        reset, step, env.device = env.reset, env.step, CUDA

        def stepping(action):
            assert action.is_cuda, "The action is not on the task's device."
            return map_leaves(step(action.cpu()), lambda part: part.to(CUDA))

        env.reset, env.step = lambda seed: reset(seed).map(lambda part: part.to(CUDA)), stepping
        env.baselines = dict
        return env

    monkeypatch.setattr(schema, "build", building)


def test_the_stand_in_keeps_a_gpus_rules(gpu):
    x = torch.ones(2, device="cuda")
    for mistake in (lambda: x + torch.ones(2), x.numpy, lambda: torch.ones(2)[x.long()]):
        with pytest.raises(AssertionError):
            mistake()
    graph, factor = torch.cuda.CUDAGraph(), 2
    with torch.cuda.graph(graph):
        x.mul_(factor)
    assert x.tolist() == [1, 1]
    graph.replay()
    assert x.tolist() == [2, 2]


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize("algo", SCHEMAS["algo"])
def test_every_algorithm_trains_resumes_and_is_scored_across_devices(
    gpu, monkeypatch, algo, device
):
    if device == "cpu":
        move_task_to_gpu(monkeypatch, SCHEMAS["env"]["spectrum" if algo == "maddpg" else "gym"])
    summary = train(f"algo={algo} {RUNS[algo]} {FEW_EPISODES} device={device} out=run")
    assert (summary["hardware"]["device"], summary["backend"]["plain"]) == (device, {})
    assert (StandInGraph.replays > 0) == (device == "cuda" and bool(summary["backend"]["fast"]))
    assert rl_runner.evaluate("run", episodes=2, device=device, trust=True) == summary["eval"]
    more = summary["steps"] + 1
    assert train(f"resume=run steps={more} device={device} trust=true")["steps"] >= more


@pytest.mark.slow
@pytest.mark.parametrize("algo", SCHEMAS["algo"])
def test_every_algorithm_trained_on_a_gpu_exports(monkeypatch, command, algo):
    with monkeypatch.context() as patches, stand_in_gpu.install(patches):
        train(f"algo={algo} {RUNS[algo]} {FEW_EPISODES} device=cuda out=run")
    assert command("rl-export", "checkpoint=run", "trust=true").code == 0


@pytest.mark.parametrize(
    "settings", [RUNS["ppo"], f"network=mlp {SMALL}"], ids=["cpu_task", "twin"]
)
def test_captured_graphs_learn_what_the_plain_code_does(gpu, settings):
    """The schedules change at each iteration, so a graph that froze one would differ."""
    settings = f"algo=ppo {settings} algo.clip_range=0.01 algo.clip_schedule=linear eval.episodes=0"
    captured, plain = (train(f"{settings} device=cuda algo.fused={on}") for on in (True, False))
    graphs = {name for name, kind in captured["backend"]["fast"].items() if kind == "CUDA graph"}
    assert graphs == {"act", "loss"} | ({"task"} if "mlp" in settings else set())
    assert StandInGraph.replays >= 3 * (4 + 2)
    torch.testing.assert_close(policy_of(captured["out"]), policy_of(plain["out"]))


def test_what_cannot_be_captured_runs_uncaptured_with_a_warning(gpu, monkeypatch):
    def reading(agent, batch, loss=Ppo.loss):
        assert batch.reward.sum().item() < 1e9
        return loss(agent, batch)

    monkeypatch.setattr(Ppo, "loss", reading)
    summary = train(f"algo=ppo {RUNS['ppo']} eval.episodes=0 device=cuda out=run")
    assert summary["backend"]["fast"] == {"act": "CUDA graph"}
    assert "WARNING The CUDA graph is off, because it reads" in Path("run/train.log").read_text()


def test_a_failed_capture_ends_the_run_just_after_a_save(gpu, monkeypatch):
    def failing(agent, batch, loss=Ppo.loss):
        if StandInGraph.capturing:
            raise RuntimeError("operation not permitted")
        return loss(agent, batch)

    monkeypatch.setattr(Ppo, "loss", failing)
    with pytest.raises(RunError, match=r"(?s)algo\.fused=false.*checkpoint of step 16 is intact"):
        train(f"algo=ppo {RUNS['ppo']} checkpoint.every=999 eval.episodes=0 device=cuda out=run")
    train("resume=run algo.fused=false device=cuda trust=true")
    assert [row["step"] for row in rows_of("run")] == [16, 32, 48, 64]


@pytest.mark.parametrize(
    ("settings", "device"),
    [(toy("Match"), "cpu"), (f"{toy('Match')} network=gru", "cuda"), ("env=drone3d", "cuda")],
)
def test_auto_keeps_a_small_network_on_a_cpu_task_on_the_cpu(gpu, settings, device):
    train(f"algo=ppo {settings} {SMALL} steps=1 eval.episodes=0 device=auto out=run")
    assert summary_of("run")["hardware"]["device"] == device
    assert ("the GPU is left idle" in Path("run/train.log").read_text()) == (device == "cpu")


def test_jobs_take_the_gpus_in_turn(monkeypatch):
    taken = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "set_device", taken.append)
    for job in range(4):
        machine.take_gpu_in_turn(job)
    assert taken == [0, 1, 2, 0]
