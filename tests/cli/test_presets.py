"""A preset is found from a task's id, and its encoder gives way to the user's."""

from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import yaml

from rl_runner.cli.arguments import plan_training
from rl_runner.cli.locations import CONF
from rl_runner.cli.presets import TASKS_BY_ID


def config_of(overrides, config_dir=None):
    return plan_training(f"algo=ppo {overrides}".split(), config_dir).config


def write_preset(task, text):
    path = Path("mine/preset/tuned/ppo", f"{task}.yaml")
    path.parent.mkdir(parents=True)
    path.write_text(text)


@pytest.mark.parametrize(
    ("task_id", "task"), [("Hopper-v5", "hopper"), ("minigrid:MiniGrid-Empty-5x5-v0", "minigrid")]
)
def test_an_id_brings_the_settings_of_its_task(task_id, task):
    by_id, by_name = config_of(f"env=gym env.id={task_id}"), config_of(f"env={task}")
    assert (by_id.algo, by_id.network, by_id.steps) == (
        by_name.algo,
        by_name.network,
        by_name.steps,
    )
    assert by_id.algo != config_of(f"env=gym env.id={task_id} preset=none").algo


def test_each_id_has_a_preset_and_is_its_ready_task():
    for ids, task in TASKS_BY_ID.items():
        assert fnmatchcase(yaml.safe_load((CONF / f"env/{task}.yaml").read_text())["id"], ids)
        assert (CONF / f"preset/tuned/ppo/{task}.yaml").is_file()


def test_a_name_and_the_users_own_preset_come_before_the_id():
    assert config_of("env=gym env.id=Hopper-v5 env.name=mine").algo.gamma == 0.99
    write_preset("gym", "algo: {n_epochs: 3}")
    algo = config_of("env=gym env.id=Hopper-v5", "mine").algo
    assert (algo.gamma, algo.n_epochs) == (0.995, 3)


def test_a_presets_encoder_holds_until_the_user_chooses_another_kind():
    write_preset("minigrid", "encoder: {kind: grid, units: 7}")
    assert config_of("env=minigrid", "mine").encoder.units == 7
    assert config_of("env=minigrid encoder=grid", "mine").encoder.units == 7
    assert config_of("env=minigrid encoder=nature", "mine").encoder.units == 512
