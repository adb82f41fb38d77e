"""How the groups, presets and the command line combine."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from omegaconf import OmegaConf

from rl_runner.cli.arguments import plan_training
from rl_runner.cli.locations import CONF, GROUPS
from rl_runner.run.config import SCHEMAS
from rl_runner.run.training import Run
from rl_runner.settings import flatten
from tests.helpers import TINY_DRONE, train

# test_robot_libraries.py has the presets that a task's own library adds to.
UNLISTED = ("any_task", "mjlab", "playground")
PRESETS = [p for p in sorted(CONF.glob("preset/*/*/*.yaml")) if p.stem not in UNLISTED]


def config(overrides, config_dir=None):
    return plan_training(overrides.split(), config_dir).config


def test_the_plain_command_is_the_main_job():
    plain = config("")
    assert plain == config("algo=ppo_ltc env=drone3d") == config("algo=ppo network=ltc")
    assert (plain.network.kind, plain.env.vectorize) == ("ltc", "native")


@pytest.mark.parametrize(
    ("overrides", "network"),
    [
        ("algo=ppo", "mlp"),
        ("algo=ppo_cfc", "cfc"),
        ("algo=ppo_lstm", "lstm"),
        ("algo=ppo_ltc network=gru", "gru"),
        ("algo=sac_discrete env=trictrac", "afterstate"),
        ("algo=sac_discrete env=trictrac network=mlp", "mlp"),
        ("algo=sac_discrete env=trictrac preset=classic", "mlp"),
        ("algo=ppo_lstm env=trictrac", "lstm"),
    ],
)
def test_the_command_line_then_the_algorithm_then_the_preset_choose_the_network(overrides, network):
    assert config(overrides).network.kind == network


def test_the_command_line_beats_a_preset_which_beats_the_defaults():
    default, tuned = config("preset=none").algo, config("").algo
    assert default == SCHEMAS["algo"]["ppo"](kind="ppo", batch_size=512, sequence_length=32)
    assert default.gamma != tuned.gamma != config("algo=ppo").algo.gamma
    said = config(f"algo.learning_rate={default.learning_rate}").algo
    assert (said.learning_rate, said.n_steps) == (default.learning_rate, tuned.n_steps)


@pytest.mark.parametrize(
    ("overrides", "batch_size", "sequence_length"),
    [
        ("network=gru", 2048, 32),
        ("network=gru env.num_envs=4", 32, 32),
        ("network=gru env.num_envs=100 algo.n_steps=48", 1200, 24),
        ("network=gru algo.batch_size=16", 16, 16),
        ("algo.n_steps=4", 256, 4),
        ("algo.n_steps=100", 6400, 25),
        ("algo=ppo env.num_envs=1 algo.n_steps=37", 37, None),
    ],
)
def test_sizes_left_unsaid_are_chosen_to_fit(overrides, batch_size, sequence_length):
    sizes = "preset=none env.num_envs=256 algo.n_steps=32 algo.n_minibatches=4"
    algo = config(f"{sizes} {overrides}").algo
    assert (algo.batch_size, algo.sequence_length) == (batch_size, sequence_length)


@pytest.mark.parametrize("path", PRESETS, ids=lambda path: "/".join(path.parts[-3:]))
@pytest.mark.slow
def test_every_preset_passes_the_schemas(path):
    preset, algo = path.parts[-3:-1]
    settings = OmegaConf.to_container(OmegaConf.load(path))
    for network in {"mlp", *settings.get("by_network", {})}:
        task = f"env={path.stem} {'env.id=Pong' * (path.stem == 'atari')}"
        composed = config(f"preset={preset} algo={algo} {task} network={network}")
        own = settings.get("by_network", {}).get(network, {})
        asked = flatten(settings) | flatten(own)
        if "algo.batch_size" in asked and asked["algo.batch_size"] is None:
            del asked["algo.batch_size"]  # The run fills it in.
        given = flatten(composed.to_dict())
        assert all(given[key] == asked[key] for key in asked.keys() & given.keys())
        assert "steps" in asked


def test_a_users_yaml_joins_a_group_and_beats_the_preset():
    Path("mine/algo").mkdir(parents=True)
    Path("mine/algo/careful.yaml").write_text("defaults: [ppo_ltc]\nlearning_rate: 1e-4\n")
    composed = config("algo=careful", "mine")
    assert (composed.algo.learning_rate, composed.network.kind) == (1e-4, "ltc")
    assert composed.algo.n_steps == config("").algo.n_steps


@pytest.mark.parametrize(
    ("spelling", "folder"),
    [
        ("o/${hydra.job.name}", "o/rl-train"),
        ("o/${hydra:runtime.choices.algo}_${seed}", "o/ppo_ltc_0"),
    ],
)
def test_hydras_run_dir_names_the_folder(spelling, folder):
    assert plan_training([f"hydra.run.dir={spelling}"], None).folder.path.match(folder)


def test_env_set_holds_for_the_run_alone(command, monkeypatch):
    seen, count = set(), Run.count_episodes

    def look(run, iteration):
        seen.add(os.environ.get("COLOUR"))
        return count(run, iteration)

    monkeypatch.setattr(Run, "count_episodes", look)
    train(f"{TINY_DRONE} +hydra.job.env_set.COLOUR=red")
    command("rl-train", *TINY_DRONE.split(), "+hydra.job.env_set.COLOUR=blue")
    assert (seen, os.environ.get("COLOUR")) == ({"red", "blue"}, None)


def test_a_key_marked_as_text_is_taken_as_typed():
    composed = config("env=execution env.data=2024,a out=1e3")
    assert (composed.env.data, composed.out) == ("2024,a", "1e3")


def test_cfg_prints_the_resolved_config_and_trains_nothing(command):
    ending = command("rl-train", "--cfg", "job", "steps=2e6", "eval.every=${steps}")
    printed = yaml.safe_load(ending.out)
    assert printed["steps"] == printed["eval"]["every"] == 2_000_000
    assert not list(Path().iterdir())


@pytest.mark.parametrize("module", ["train", "evaluate"])
def test_help_does_not_wait_for_torch(module):
    program = f"import sys; from rl_runner.cli.{module} import main; main(); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", program, "--help"], text=True).split()
    assert "Examples:" in words
    assert not {"torch", "numba"} & set(words)


@pytest.mark.slow
def test_our_own_algorithms_do_not_wait_for_sb3():
    program = "import sys; from rl_runner.cli.train import main; main(); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", program, "--cfg", "job"], text=True)
    assert {"torch", "stable_baselines3"} & set(words.split()) == {"torch"}


def test_help_lists_every_choice(command):
    listed = set(command("rl-train", "--help").out.split())
    assert {path.stem for group in GROUPS for path in (CONF / group).glob("*.yaml")} <= listed


def test_on_a_gpu_the_main_job_takes_the_sizes_of_preset_gpu(monkeypatch):
    usual, large = (config(f"preset={name}").env.num_envs for name in ("tuned", "gpu"))
    named = config("preset=gpu")
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert (config("").algo, config("").network) == (named.algo, named.network)
    assert config("").env.num_envs == config("device=cuda").env.num_envs == large > usual
    assert config("env.num_envs=64").env.num_envs == 64
    assert config("algo.fused=false").env.num_envs == large
    for on_cpu in ("device=cpu", "env.vectorize=subproc"):
        assert config(on_cpu).env.num_envs == usual
