"""A user's own files in --config-dir: names that are ours too, presets, algorithms and limits."""

from pathlib import Path

import pytest

from rl_runner import UserError
from rl_runner.cli.arguments import plan_training
from rl_runner.cli.compose import complete, compose, new_loader
from rl_runner.cli.overrides import read_overrides

ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(30))
REFERENCES = "a0: x\n" + "".join(f"a{i + 1}: ${{.a{i}}}${{algo.a{i}}}\n" for i in range(40))


def write(files):
    for name, text in files.items():
        path = Path("mine", f"{name}.yaml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def config(overrides, config_dir="mine"):
    return plan_training(overrides.split(), config_dir).config


def values(overrides):
    loader = new_loader("mine")
    composed = compose(loader, read_overrides(overrides.split()))
    return complete(loader, composed, composed.hydra)


@pytest.mark.parametrize(
    "text",
    [
        "gamma: 0.5",
        "defaults: [ppo]\ngamma: 0.5",
        "defaults: [_self_]\ngamma: 0.5",
        "defaults: [/schema/algo/ppo@_here_]\ngamma: 0.5",
        "# @package _global_\nalgo: {gamma: 0.5}",
    ],
)
def test_a_file_with_a_built_in_name_is_laid_over_ours(text):
    write({"algo/ppo": text})
    for choice in ("algo=ppo", "algo=ppo_ltc"):
        assert config(choice) == config(f"{choice} algo.gamma=0.5", None)
    assert config("algo=ppo algo.gamma=0.25").algo.gamma == 0.25


@pytest.mark.parametrize(
    ("name", "text", "choice", "said"),
    [
        ("algo/ppo_ltc", "gamma: 0.5", "", "algo.gamma=0.5"),
        ("algo/ppo_ltc", "defaults: [ppo_lstm]", "", "network=lstm"),
        ("algo/reppo", "gamma: 0.5", "algo=reppo env=pendulum", "algo.gamma=0.5"),
        ("env/cartpole", "num_envs: 4", "env=cartpole", "env.num_envs=4"),
        ("network/ltc", "units: 77", "", "network.units=77"),
        ("train", "seed: 5", "", "seed=5"),
        ("preset/tuned", "seed: 5", "", "seed=5"),
        ("preset/tuned/ppo/drone3d", "algo: {gamma: 0.5}", "", "algo.gamma=0.5"),
        ("preset/tuned/ppo/any_task", "steps: 77", "", "steps=77"),
    ],
)
@pytest.mark.slow
def test_every_kind_of_file_wins_over_ours(name, text, choice, said):
    write({name: text})
    assert config(choice) == config(f"{choice} {said}", None) != config(choice, None)


@pytest.mark.parametrize("beside", [{}, {"preset/fast": "# @package _global_\npreset: fast"}])
def test_a_new_preset_is_found_by_algorithm_task_and_network(beside):
    write(beside | {"preset/fast/ppo/any_task": "steps: 77\nseed: 3"})
    write({"preset/fast/ppo/cartpole": "steps: 88\nby_network: {gru: {seed: 4}}"})
    choices = ("", "env=cartpole network=mlp", "env=cartpole network=gru", "steps=9")
    found = [config(f"preset=fast {choice}") for choice in choices]
    assert [(own.steps, own.seed) for own in found] == [(77, 3), (88, 3), (88, 4), (9, 3)]
    with pytest.raises(UserError, match="only for algo=ppo, algo=ppo env=cartpole"):
        config("preset=fast algo=sac")


def test_a_users_algorithm_composes_with_the_presets_of_its_kind():
    write(
        {
            "algo/pqn": "_target_: pqn.Config\nrate: 1\nwidth: 2",
            "algo/wide": "defaults: [pqn]\nwidth: 3",
            "algo/cousin": "_target_: pqn.Cousin\nkind: pqn",
            "algo/sac": "_target_: pqn.Sac",
            "preset/tuned/pqn/cartpole": "steps: 77\nalgo: {rate: 5, trace: 6}",
        }
    )
    own = {"_target_": "pqn.Config", "kind": "pqn", "rate": 1, "width": 2}
    assert values("algo=pqn")["algo"] == own
    changed = values("algo=wide env=cartpole algo.rate=7 algo.extra=8")["algo"]
    assert changed == own | {"rate": 7, "width": 3, "trace": 6, "extra": 8}
    assert values("algo=cousin env=cartpole")["steps"] == 77
    assert values("algo=sac preset=none")["algo"] == {"_target_": "pqn.Sac", "kind": "sac"}


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"algo/a": "x: &x [*x]"}, "a.yaml refers to itself"),
        ({"algo/a": ALIASES}, "50,000 values"),
        ({"algo/a": f"x: {'[' * 5000}{']' * 5000}"}, "32 levels"),
        ({"algo/a": "defaults: [ppo]", "preset/tuned/ppo/any_task": ALIASES}, "any_task.yaml"),
        ({"algo/a": "defaults: [a]"}, "includes itself"),
        ({"algo/a": "defaults: [b]", "algo/b": "defaults: [a]"}, "includes itself"),
        ({"algo/a": "defaults: [ppo]\ngamma: ${algo.gamma}"}, "algo.gamma refers to itself"),
        ({"algo/a": "x: {y: '${algo.z}'}\nz: ['${algo.x}']"}, "refers to itself"),
        ({"algo/a": REFERENCES}, "more than 1,000"),
        ({"algo/a": "[1, 2]"}, "key: value"),
        ({"algo/a": "x: ["}, "Cannot read"),
    ],
)
def test_yaml_without_end_or_shape_is_refused(files, words):
    write(files)
    with pytest.raises(UserError, match=words):
        config("algo=a")
