"""A resumed run is the run that never stopped."""

import shutil
from pathlib import Path

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rl_runner import UserError
from rl_runner.agents.sb3.config import Sb3Config
from rl_runner.cli.arguments import plan_training
from rl_runner.cli.locations import CONF
from rl_runner.run.checkpoints.format import Checkpoint
from tests.helpers import (
    SMALL_PPO,
    TINY_DRONE,
    TINY_EXECUTION,
    TINY_FLASH_SAC,
    TINY_SPECTRUM,
    TINY_TRICTRAC,
    assert_same_tensors,
    policy_of,
    rows_of,
    summary_of,
    tensors_of,
    toy,
    train,
)

CONFIGS = {p.stem: plan_training([f"algo={p.stem}"], None).config for p in CONF.glob("algo/*.yaml")}
STOCK = sorted(name for name, config in CONFIGS.items() if isinstance(config.algo, Sb3Config))
OURS = sorted(CONFIGS.keys() - STOCK)
# By family. A new one fails here until it is given four short iterations on a task of our own.
SHORT_RUNS = {
    "ppo": f"{TINY_DRONE} algo.n_steps=64 steps=2048 eval.every=1536",
    "pqn": f"env=trictrac env.max_decisions=9 {SMALL_PPO} eval.episodes=2 eval.every=384",
    "opd": f"{TINY_EXECUTION} algo.teacher_share=0.6 steps=640 eval.every=0",
    "reppo": f"{TINY_DRONE} algo.n_steps=64 algo.batch_size=256 steps=2048 eval.every=1536",
    "sac_discrete": f"{TINY_TRICTRAC} steps=2048 eval.every=1536 algo.buffer_size=700",
    "flash_sac": f"{TINY_FLASH_SAC} steps=2048 eval.every=1536 algo.buffer_size=700",
    "maddpg": f"{TINY_SPECTRUM} steps=2048 eval.every=1536 algo.buffer_size=700",
    "mappo": f"env=spectrum env.episode_steps=3 {SMALL_PPO} eval.episodes=2 eval.every=384",
    "ippo": f"env=spectrum network=gru {SMALL_PPO} eval.episodes=2 eval.every=384",
}
KEEP_ALL = "checkpoint.every=1 checkpoint.keep=9"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def as_if_killed(source, copy):
    """Copy a run, and return a checkpoint that its logs reach past, as they do after a kill."""
    shutil.copytree(source, copy)
    Path(copy, "checkpoints/best.safetensors").unlink()
    return sorted(Path(copy, "checkpoints").glob("step-*"))[2]


def assert_same_run(this, that):
    for which in ("last", "best"):
        assert_same_tensors(tensors_of(this, which), tensors_of(that, which))
    assert rows_of(this) == rows_of(that)
    assert summary_of(this)["eval"] == summary_of(that)["eval"]


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        *(
            slow(algo, "") if algo in ("ppo_cfc", "ppo_lstm", "ippo") else (algo, "")
            for algo in OURS
        ),
        slow("ppo", "network=gru algo.critic=same env.interval_jitter=0.5 env.sensor_noise=0.1"),
        slow("opd", "algo.teacher_share=0.1 env.side=both env.volume_limit=0.001"),
        slow("ppo", "preset=shared network.previous_action=true network.mixed_memory=true"),
        slow("opd", "env.training_days=5 algo.teacher_share=0.1"),
        slow("opd", "env=drone3d network=mlp algo.teacher_share=0.1"),
        slow("ppo_ltc", "env.vectorize=subproc env.workers=2"),
        slow("sac_discrete", "env.opponent=self env.pool_every=500 env.pool_size=2"),
        slow("flash_sac", "network=ltc network.previous_action=true env.interval_jitter=0.5"),
        slow("sac_discrete", "network=mlp network.previous_action=true algo.n_steps=3"),
        slow("ppo_lstm", "env=trictrac env.opponent=self env.pool_every=500"),
    ],
)
def test_our_algorithms_resume_bit_for_bit_in_a_copied_folder(algo, settings):
    short_run = SHORT_RUNS.get(algo) or SHORT_RUNS[CONFIGS[algo].algo.kind]
    train(f"algo={algo} {short_run} {KEEP_ALL} {settings} out=whole")
    checkpoint = as_if_killed("whole", "copy")
    assert 0 < Checkpoint.read(checkpoint).steps < summary_of("whole")["steps"]
    train(f"resume={checkpoint}")
    assert_same_run("whole", "copy")
    events = EventAccumulator("copy/tensorboard", purge_orphaned_data=False).Reload()
    assert [e.step for e in events.Scalars("time/seconds")] == [r["step"] for r in rows_of("whole")]


@pytest.mark.slow
@pytest.mark.parametrize("algo", [a if a in ("dqn", "sb3_ppo") else slow(a) for a in STOCK])
def test_stock_algorithms_keep_their_replay_counters_and_schedules(algo):
    task = "env=cartpole" if algo == "dqn" else "env=drone3d"
    sizes = {"sb3_ppo": "algo.n_steps=25", "a2c": ""}.get(algo, "algo.gradient_steps=1")
    settings = "env.num_envs=8 steps=800 algo.lr_schedule=linear eval.episodes=1 eval.every=0"
    train(f"algo={algo} preset=none {task} {settings} {sizes} {KEEP_ALL} out=whole")
    checkpoint = as_if_killed("whole", "copy")
    before = Checkpoint.read(checkpoint).state["agent"]
    train(f"resume={checkpoint}")

    whole, resumed = (
        Checkpoint.read(Path(folder, "checkpoints/last.safetensors")).state["agent"]
        for folder in ("whole", "copy")
    )
    assert resumed["counters"]["num_timesteps"] == whole["counters"]["num_timesteps"]
    assert resumed["counters"]["_n_updates"] == whole["counters"]["_n_updates"]
    for name, moments in whole["optimizers"].items():
        assert resumed["optimizers"][name]["0"]["step"] == moments["0"]["step"]
    rates = [[row["train/learning_rate"] for row in rows_of(f)] for f in ("whole", "copy")]
    assert rates[0] == rates[1] == sorted(set(rates[0]), reverse=True)
    if "replay" in whole:
        kept = before["replay"]["observations"]
        assert torch.equal(resumed["replay"]["observations"][: len(kept)], kept)
        assert resumed["replay"]["pos"] == whole["replay"]["pos"] > len(kept)
    assert all(name.startswith("policy/") for name in tensors_of("copy", "best"))


@pytest.mark.slow
@pytest.mark.parametrize("vectorize", ["native", slow("subproc")])
def test_a_seed_decides_the_weights(vectorize, drone_run):
    settings = f"{TINY_DRONE} env.vectorize={vectorize} env.workers=2"
    assert_same_tensors(policy_of(train(settings)["out"]), policy_of(drone_run))
    with pytest.raises(AssertionError):
        assert_same_tensors(policy_of(train(f"{settings} seed=1")["out"]), policy_of(drone_run))


@pytest.fixture
def run(drone_run):
    return shutil.copytree(drone_run, Path("run"))


def test_a_new_total_stretches_the_schedule_and_changes_are_logged(run):
    old_rate = yaml.safe_load((run / "config.yaml").read_text())["algo"]["learning_rate"]
    summary = train(f"resume={run} steps=1024 algo.learning_rate=0.008")
    rates = [row["train/learning_rate"] for row in rows_of(run)]
    assert rates[4:] == pytest.approx([0.004, 0.003, 0.002, 0.001])
    assert (summary["steps"], len(summary["resumed_with"])) == (1024, 1)
    assert yaml.safe_load((run / "config.yaml").read_text())["steps"] == 1024
    assert (
        f"Changing algo.learning_rate from {old_rate} to 0.008" in (run / "train.log").read_text()
    )


def test_resuming_a_finished_run_changes_nothing(run, drone_run):
    train(f"resume={run}")
    assert_same_run(run, drone_run)
    assert summary_of(run)["selection_score"] == summary_of(drone_run)["selection_score"]
    assert "WARNING" not in (run / "train.log").read_text()


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("seed=5", "seed cannot change"),
        ("env.wind_scale=15", "use init_from=.*run"),
        ("network.units=64", "network.units cannot change"),
        ("algo=sac", "keeps its own algo"),
        ("out=elsewhere", "out cannot change"),
        ("algo.gama=0.5", "Did you mean algo.gamma"),
        ("steps=100", "has already taken 512"),
    ],
)
def test_an_override_that_cannot_apply_is_refused(run, override, words):
    with pytest.raises(UserError, match=words):
        train(f"resume={run} {override}")
    assert summary_of(run)["status"] == "finished"


def test_an_outside_task_restarts_its_episodes_and_says_so():
    train(f"algo=ppo {toy('Cue')} {SMALL_PPO} out=run")
    train("resume=run steps=768 trust=true")
    assert [row["step"] for row in rows_of("run")] == list(range(128, 769, 128))
    assert tensors_of("run")["agent/optimizers/policy/steps"] == 6 * 4
    assert "its episodes restart" in Path("run/train.log").read_text()


def test_init_from_takes_the_weights_and_their_normaliser(drone_run):
    train(f"init_from={drone_run} {TINY_DRONE} env.wind_scale=15 seed=3 {KEEP_ALL} out=new")
    start, source = policy_of("new", f"step-{0:012d}"), policy_of(drone_run, "best")
    assert_same_tensors(start, source)
    assert rows_of("new")[0]["step"] == 128


@pytest.mark.parametrize(
    ("change", "words"),
    [("network.units=41", r"is \[\d+\] there and \[41\] here"), ("env=pendulum", "do not fit")],
)
def test_init_from_names_a_shape_that_does_not_fit(drone_run, change, words):
    with pytest.raises(UserError, match=words):
        train(f"init_from={drone_run} {change}")
    assert not Path("outputs").exists()


@pytest.mark.cuda
@pytest.mark.parametrize("settings", ["", "env.vectorize=subproc env.workers=2", "network=lstm"])
def test_a_run_moves_between_cuda_and_the_cpu(settings):
    assert train(f"{TINY_DRONE} {settings} device=cuda out=run")["hardware"]["device"] == "cuda"
    assert train("resume=run steps=768 device=cpu")["hardware"]["device"] == "cpu"
    assert train("resume=run steps=1024 device=cuda")["steps"] == 1024
