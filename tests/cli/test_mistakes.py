"""A user's mistake gives exit code 2 and one message, before any folder is made."""

import sys
from pathlib import Path

import gymnasium
import pytest
import torch

from tests.helpers import toy

TRAINING_MISTAKES = {
    "algo.lerning_rate=1": "Did you mean algo.learning_rate?",
    "+algo.lrr=1": "Unknown key algo.lrr",
    "algo.lr=1": "Did you mean algo.learning_rate?",
    "gamma=0.9": "Did you mean algo.gamma?",
    "stepz=5": "Did you mean steps?",
    "env.wind_scal=3": "Did you mean env.wind_scale?",
    "algo=ppo network.units=3": "Unknown key network.units",
    "algo=ppo_lct": "Did you mean ppo_ltc?",
    "env=drone": "Did you mean drone3d?",
    "network=lstn": "Did you mean lstm?",
    "preset=clasic": "Did you mean classic?",
    "device=gpu": "The choices are auto, cpu, cuda",
    "preset=classic env=cartpole": "has no settings for algo=ppo env=cartpole",
    "algo.gamma=9.9": "algo.gamma must be at least 0 and at most 1, not 9.9",
    "algo.gamma=nan": "algo.gamma must be a finite number",
    "steps=-5": "steps must be at least 1, not -5",
    "steps=1.5": "steps must be a whole number",
    "steps=many": "steps must be a whole number",
    "env.num_envs=0": "env.num_envs must be at least 1",
    "env.vectorize=subprocess": "Did you mean subproc?",
    "eval=3": "eval",
    "preset=none algo.batch_size=1000": "Try algo.batch_size=1024",
    "algo.n_steps=48 algo.sequence_length=32": "so that the second divides the first",
    "algo.n_steps=37": "none of 8 to 32 steps divides algo.n_steps=37",
    "env.num_envs=4 algo.n_steps=32 algo.batch_size=256": "must divide the rollout of 128 steps",
    "env.num_envs=1 algo.n_steps=1": "A minibatch needs two steps",
    "network.units=16 network.motor_units=32": "network.motor_units=32 does not fit",
    "env.num_envs=64 env.workers=65": "env.workers=65 is more than env.num_envs=64",
    "seed=1,2": "--multirun",
    "seed": "Write KEY=VALUE",
    "--seed=1": "KEY=VALUE",
    "steps=${nowhere}": "nowhere",
    "--config-dir nowhere": "is not a folder",
    "--multirun algo.gamma=0.9,9.9": "algo.gamma must be",
    "--multirun algo.gamma=interval(0,1)": "add hydra/sweeper=optuna",
    "--multirun hydra/sweeper=optuna algo.gamma=interval(0,2)": "algo.gamma must be",
    "--multirun hydra/sweeper=optuna hydra.sweeper.pruner=halfing": "Did you mean halving?",
    "--multirun hydra/sweeper=optuna hydra.sweeper.seeds=2 seed=1,2": "do not sweep seed",
    "--multirun hydra/sweeper=optuna algo.gamma=tag(log,interval(0,1))": "Cannot search",
    "--multirun hydra/sweeper=optuna eval.episodes=0": "eval.episodes cannot be 0",
    "hydra/launcher=joblib": "use rl-train --multirun",
    "hydra.sweep.dir=s": "use rl-train --multirun",
    "+hydra.callbacks.a._target_=a.A": "hydra.callbacks acts only on a sweep",
    "hydra.verbose=true": "hydra.verbose acts only on a sweep",
    "hydra/job_logging=default": "hydra.job_logging has no effect",
    "hydra.job.env_copy=[NO_SUCH_VARIABLE]": "NO_SUCH_VARIABLE",
    "hydra.run.dir=${hydra.job.num}": "hydra.job.num",
    "--multirun hydra.run.dir=o": "no effect on a sweep",
    "--multirun hydra.sweep.subdir=${nowhere}": "nowhere",
    "--multirun seed=range(1000000000)": "at most 10,000 jobs",
    "--multirun seed=range(1000) steps=range(1,1001) threads=range(1,1001)": "has 1,000,000,000",
    "--multirun seed=range(0,5,0)": "is not a list of values",
    "--multirun hydra/sweeper=optuna hydra.sweeper.n_trials=1000000000": "at most 10,000 jobs",
    "hydra.run.dir=${out}": "refers to itself",
    "algo.by_task={drone3d:3}": "algo.by_task must hold a section",
    "~algo": "algo.kind",
    "eval.episodes=1e12": "at most 1000000",
    "steps=${seed} seed=${steps}": "refers to itself",
    "init_from=nowhere": "no run folder or checkpoint at nowhere",
    "resume=nowhere": "no run folder or checkpoint at nowhere",
    "env.num_envs=1e9": "Lower algo.n_steps or env.num_envs",
    "algo=sac algo.buffer_size=1e12": "Lower algo.buffer_size",
    "env=gym": "needs an id",
    "env=gym env.id=CartPol-v1": "Did you mean CartPole-v1",
    "env=gym env.id=nowhere:Task-v0": "No module named 'nowhere'",
    "env=cartpole +env.kwargs.colour=red": "unexpected keyword argument 'colour'",
    "env=cartpole env.wrappers=[gymnasium.wrappers.Nothing]": "gymnasium.wrappers.Nothing",
    "algo=sac env=cartpole": "Use algo=ppo or algo=pqn or algo=sac_discrete",
    "algo=dqn": "algo=reppo or algo=flash_sac or algo=sac or algo=td3",
    "algo=reppo env=cartpole": "cannot act in Discrete(2). Use algo=ppo",
    "algo=reppo network=gru": "is recurrent. Use network=mlp, or algo=ppo",
    "algo=reppo algo.vmin=3 algo.vmax=3": "is empty",
    "algo=reppo algo.vmin=3": "together",
    f"algo=reppo {toy('Match', action='unbounded')}": "no finite bounds",
    "algo=ppo preset=paper": "only for algo=flash_sac, algo=reppo.",
    "algo=sac network=ltc": "algo=ppo",
    "algo=flash_sac env=cartpole": "cannot act in Discrete(2)",
    "algo=flash_sac algo.buffer_size=1e11": "Lower algo.buffer_size",
    "algo=sac_discrete env=trictrac algo.privileged_critic=true": "or use network=mlp",
    "algo=sac_discrete": "it cannot act in Box",
    "algo=sac_discrete env=cartpole network=afterstate": "needs a board game",
    "env=trictrac env.opponent=heuristc": "Did you mean heuristic?",
    f"algo=dqn {toy('Masked')}": "action mask. Use algo=ppo or algo=pqn or",
    toy("Match", observation="text"): "Text space",
    f"algo=a2c {toy('Match', action='dict')}": "Discrete(2)). Use algo=ppo.",
    f"algo=sac {toy('Match', action='unbounded')}": "no finite bounds. Use algo=ppo, or give",
    toy("Match", action="words"): "cannot act in Dict('say': Text",
    toy("Match", observation="mismatched"): "The observation['speed'] has the shape (3,)",
}
EVALUATION_MISTAKES = {
    "checkpoint=nowhere": "no run folder or checkpoint at nowhere",
    "checkpoint=.": "holds no checkpoints/best.safetensors",
    "checkpoint=": "Name what to evaluate",
    "episodes=0": "episodes must be at least 1",
    "episods=5": "Did you mean episodes?",
    "format=xml": "must be one of table, json",
    "env.wind_scal=3": "Did you mean env.wind_scale?",
    "env.wind_scale=-1": "env.wind_scale must be at least 0",
    "env=cartpole": "A checkpoint brings its own env",
    "algo.gamma=0.5": "Unknown key algo",
}


def assert_refused(ending, words):
    assert ending.code == 2
    assert [line for line in ending.out.splitlines() if not line.endswith("...")] == []
    assert ending.err.startswith("error: ")
    assert ending.err.count("\n") == 1
    assert words in ending.err
    assert not Path("outputs").exists()


@pytest.mark.parametrize(("arguments", "words"), TRAINING_MISTAKES.items())
def test_a_mistake_in_rl_train(command, arguments, words):
    assert_refused(command("rl-train", *arguments.split()), words)


@pytest.mark.parametrize(("argument", "words"), EVALUATION_MISTAKES.items())
def test_a_mistake_in_rl_eval(command, drone_run, argument, words):
    assert_refused(command("rl-eval", f"checkpoint={drone_run}", argument), words)


def test_cuda_with_no_gpu(command, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert_refused(command("rl-train", "device=cuda"), "Use device=cpu")


@pytest.mark.parametrize("flags", [[], ["--multirun"]])
def test_an_out_that_holds_a_run_is_left_untouched(command, drone_run, flags):
    def contents():
        return {path: path.read_bytes() for path in drone_run.rglob("*") if path.is_file()}

    before = contents()
    assert_refused(command("rl-train", *flags, f"out={drone_run}"), "already holds a run")
    assert contents() == before


@pytest.mark.parametrize("content", [b"", b"not a checkpoint at all", b"\x80\x04K\x01."])
def test_a_file_that_is_no_checkpoint(command, content):
    Path("policy.safetensors").write_bytes(content)
    assert_refused(command("rl-eval", "checkpoint=policy.safetensors"), "is damaged")


def test_a_module_that_fails_to_import_gives_its_own_error(command, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("broken_task.py").write_text("raise OSError('no licence server')")
    ending = command("rl-train", "env=gym", "env.id=broken_task:Task-v0")
    assert_refused(ending, "OSError: no licence server")


@pytest.mark.parametrize(
    ("task", "extra", "module"), [("lunarlander", "box2d", "Box2D"), ("hopper", "mujoco", "mujoco")]
)
def test_a_missing_extra_gives_the_install_command(command, monkeypatch, task, extra, module):
    for name in list(sys.modules):
        if name.startswith(f"{gymnasium.envs.__name__}.{extra}"):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, module, None)
    assert_refused(command("rl-train", f"env={task}"), f'pip install ".[{extra}]"')
