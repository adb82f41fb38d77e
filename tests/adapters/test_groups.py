"""The actor never reads a privileged group by accident, whatever serves the task."""

from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from stable_baselines3.common.vec_env import DummyVecEnv

import rl_runner
from rl_runner import UserError
from rl_runner.cli.arguments import plan_training
from rl_runner.interfaces import TaskSpec
from rl_runner.run.checkpoints.migrations import tasks
from tests.helpers import SMALL_PPO, train

NUMBERS = {"policy": 1, "actor": 2, "state": 3, "command": 4, "critic": 5, "teacher": 6}
NUMBERS |= {"privileged": 7, "privileged_state": 8}


class Grouped(gymnasium.Env):
    """Each group always shows its own number."""

    action_space = Discrete(2)

    def __init__(self, names):
        self.observation_space = Dict([(name, Box(0, 9, (1,))) for name in names])
        self.shown = {name: np.float32([NUMBERS[name]]) for name in names}

    def reset(self, *, seed=None, options=None):
        return self.shown, {}

    def step(self, action):
        return self.shown, 1.0, False, True, {}


def gymnasium_vector(num_envs, names):
    return gymnasium.vector.SyncVectorEnv([lambda: Grouped(names)] * num_envs)


def sb3_vector(num_envs, names):
    return DummyVecEnv([lambda: Grouped(names)] * num_envs)


KINDS = {
    "gym": f"env=gym env.id={__name__}:Grouped",
    "vector": f"env=vector env.id={__name__}:gymnasium_vector",
    "sb3": f"env=vector env.id={__name__}:sb3_vector",
}


def views(kind, names, more="algo=ppo"):
    """Return the groups in the features and in the privileged view of a final observation."""
    settings = f"{KINDS[kind]} +env.kwargs.names=[{names}] {more}"
    with closing(plan_training(settings.split(), None).config.env.build(2, training=True)) as env:
        first = env.reset(0)
        final = env.step(first.features[:, 0].long() * 0).final_observation
    by_number = {number: name for name, number in NUMBERS.items()}
    parts = final.features, final.privileged
    return [part is not None and ",".join(by_number[n] for n in part[1].tolist()) for part in parts]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("names", "more", "expected"),
    [
        ("command,policy", "", ["command,policy", False]),
        ("critic,policy", "", ["policy", "critic"]),
        ("actor,critic", "", ["actor", "critic"]),
        ("privileged_state,state", "", ["state", "privileged_state"]),
        ("critic,policy,teacher", "", ["policy", "critic"]),
        ("critic,policy,teacher", "algo=opd network=mlp", ["policy", "teacher"]),
        (
            "command,critic,policy",
            "env.groups.actor=[policy,command]",
            ["command,policy", "critic"],
        ),
        ("command,policy", "env.groups.critic=[command]", ["policy", "command"]),
        ("critic,policy", "env.groups.actor=[policy,critic]", ["critic,policy", False]),
    ],
)
def test_who_reads_what(kind, names, more, expected):
    assert views(kind, names, more if "algo" in more else f"algo=ppo {more}") == expected


@pytest.mark.parametrize(
    ("names", "more", "words"),
    [
        ("command,critic,policy", "", r"unclear.*env\.groups\.actor=\[policy\]"),
        ("actor,policy,privileged", "", "unclear"),
        ("critic,policy", "env.groups.actor=[polcy]", "Did you mean policy"),
    ],
)
def test_what_is_unclear_is_refused_with_the_line_to_type(names, more, words):
    with pytest.raises(UserError, match=words):
        views("gym", names, f"algo=ppo {more}")


def test_a_run_says_who_reads_what_and_its_policy_needs_only_the_actors_group():
    train(f"algo=ppo {KINDS['gym']} +env.kwargs.names=[actor,critic] {SMALL_PPO} steps=1 out=run")
    said = "The actor reads actor. The critic's privileged view is critic."
    assert said in Path("run/train.log").read_text()
    assert rl_runner.load_policy("run").observation_space == Box(0, 9, (1,))


def test_a_stored_run_keeps_what_its_actor_read():
    config, space = {"env": {"kind": "gym"}}, Grouped(["actor", "critic"]).observation_space
    tasks.upgrade_contents(config, TaskSpec(space, Discrete(2)), {})
    assert config["env"]["groups"] == {"actor": ["actor", "critic"]}


@pytest.mark.slow
def test_envpools_groups_are_read_alike():
    pytest.importorskip("envpool")
    settings = "algo=ppo env=envpool env.id=Game2048-v1 env.groups.actor=[board]"
    with closing(plan_training(settings.split(), None).config.env.build(2, training=True)) as env:
        assert (env.reset(0).features.shape, env.spec.masked) == ((2, 16), True)
