"""Whole commands with the task and the policy on different devices, and the logic of capturing.

They run on a stand-in, so they show that tensors are in the right place, and not that CUDA works.
"""

from pathlib import Path

import pytest
import torch
from gymnasium.spaces import Box

import rl_runner
from rl_runner.agents.ppo.agent import Ppo
from rl_runner.backends import machine
from rl_runner.backends.guard import KNOWN_PACKAGES
from rl_runner.backends.nested import map_leaves
from rl_runner.envs.drone.batch import DroneBatch
from rl_runner.interfaces import BatchedEnv, Observation, Step, TaskSpec
from rl_runner.networks.heads import GaussianHead
from rl_runner.run.config import SCHEMAS
from tests.backends import stand_in_gpu
from tests.backends.stand_in_gpu import CUDA, StandInGraph
from tests.helpers import TINY_SPECTRUM, policy_of, summary_of, toy, train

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


CLIPPED = "algo=ppo algo.clip_range=0.01 algo.clip_schedule=linear"
CAPTURED = {
    "adaptive": (
        f"algo=ppo preset=locomotion network.hidden_sizes=[8] {SMALL} steps=128",
        {"rollout", "update"},
    ),
    "opd": (f"algo=opd env=drone_any network=gru {SMALL} steps=192", {"rollout", "update"}),
    "cpu_task": (f"{CLIPPED} {RUNS['ppo']}", {"act", "update"}),
    "drones": (f"{CLIPPED} network=mlp {SMALL} algo.target_kl=1e-5", {"rollout", "update"}),
    "curriculum": (
        f"{CLIPPED} network=mlp {SMALL} steps=96 curriculum.wind_scale=[[0,2],[96,12]]",
        {"rollout", "update"},
    ),
    "flash_sac": (
        f"algo=flash_sac {REPLAY} steps=700 algo.train_freq=1 algo.gradient_steps=2",
        {"rollout", "update"},
    ),
}


@pytest.mark.parametrize("name", CAPTURED)
def test_captured_graphs_learn_what_the_plain_code_does(gpu, name):
    """The schedules change at each iteration, so a graph that froze one would differ."""
    settings, expected = CAPTURED[name]
    settings += " eval.episodes=0 device=cuda"
    captured, plain = (train(f"{settings} algo.fused={on}") for on in (True, False))
    fast = captured["backend"]["fast"]
    assert {name for name, kind in fast.items() if kind == "CUDA graph"} == expected
    assert ("task" in fast, captured["backend"]["plain"]) == ("rollout" in expected, {})
    assert StandInGraph.replays >= 4
    torch.testing.assert_close(policy_of(captured["out"]), policy_of(plain["out"]))


class Walk(BatchedEnv):
    """A user's task on the GPU, with its own generator and a number that a curriculum moves."""

    capturable, device, pull = True, CUDA, 0.0
    spec = TaskSpec(Box(-9, 9, (1,)), Box(-1, 1, (1,)), time_limit=5)

    def __init__(self, num_envs):
        self.num_envs, self.generator = num_envs, torch.Generator()
        self.x = torch.zeros(num_envs, 1, device=CUDA)

    def reset(self, seed):
        self.generator.manual_seed(seed)
        return Observation(self.x.zero_())

    def step(self, action):
        noise = torch.randn(self.x.shape, generator=self.generator, device=CUDA)
        seen = Observation(self.x.add_(action + noise + self.pull))  # It reuses its memory.
        never = torch.zeros(self.num_envs, dtype=torch.bool, device=CUDA)
        return Step(seen, -self.x[:, 0].abs(), never, never, seen)


def test_a_users_capturable_task_is_captured_again_when_its_python_values_change(gpu):
    Path("conf/env").mkdir(parents=True)
    Path("conf/env/walk.yaml").write_text(f"_target_: {__name__}.Walk")
    settings = (
        f"algo=ppo env=walk {SMALL} steps=160 curriculum.pull=[[80,0.0],[81,1.0]] device=cuda"
    )
    captured, plain = (
        train(f"{settings} eval.episodes=0 algo.fused={on}", config_dir="conf")
        for on in (True, False)
    )
    assert captured["backend"]["fast"]["rollout"] == "CUDA graph"
    torch.testing.assert_close(policy_of(captured["out"]), policy_of(plain["out"]))


def test_the_drones_are_evaluated_on_the_gpu_as_on_the_cpu(gpu, monkeypatch):
    summary = train(f"algo=ppo network=mlp {SMALL} {FEW_EPISODES} device=cuda out=run")
    on_cpu = rl_runner.evaluate("run", episodes=2, device="cpu")
    assert summary["eval"]["return_mean"] == pytest.approx(on_cpu["return_mean"], rel=1e-4)
    devices, step = set(), DroneBatch.step
    monkeypatch.setattr(DroneBatch, "step", lambda env, a: devices.add(env.device) or step(env, a))
    monkeypatch.setattr("rl_runner.envs.drone.batch.compare_with_cpu", lambda *_: None)
    rl_runner.evaluate("run", episodes=2, device="cuda", baselines=False)
    assert devices == {CUDA}


@pytest.mark.parametrize("precision", ["auto", "fp32", "bf16"])
def test_precision_reaches_the_layers_and_nothing_else(gpu, monkeypatch, precision):
    seen, forward = set(), GaussianHead.forward

    def noting(head, y, mask):
        means = forward(head, y, mask)
        is_rounded = torch.equal(means, means.bfloat16().float()) and bool(means.any())
        seen.add((means.dtype, is_rounded, torch.backends.cuda.matmul.allow_tf32))
        return means

    monkeypatch.setattr(GaussianHead, "forward", noting)
    train(f"algo=ppo network=mlp {SMALL} eval.episodes=0 device=cuda precision={precision}")
    assert seen == {(torch.float32, precision == "bf16", precision != "fp32")}
    assert not torch.backends.cuda.matmul.allow_tf32


def test_what_cannot_be_captured_runs_uncaptured_with_a_warning(gpu, monkeypatch):
    def reading(agent, batch, loss=Ppo.loss):
        assert batch.reward.sum().item() < 1e9
        return loss(agent, batch)

    monkeypatch.setattr(Ppo, "loss", reading)
    monkeypatch.setattr("rl_runner.backends.guard.KNOWN_PACKAGES", {*KNOWN_PACKAGES, "tests"})
    summary = train(f"algo=ppo {RUNS['ppo']} eval.episodes=0 device=cuda out=run")
    assert summary["backend"]["fast"] == {"act": "CUDA graph"}
    assert "WARNING The CUDA graph is off, because it reads" in Path("run/train.log").read_text()


@pytest.mark.parametrize(
    ("settings", "device"),
    [
        (toy("Match"), "cpu"),
        (f"{toy('Match')} network=gru", "cuda"),
        ("env=drone3d", "cuda"),
        ("env=trictrac network=afterstate", "cpu"),
    ],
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
