"""Policies that are exported as C act as the loaded ones do."""

import re
import shutil
import subprocess
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Dict, Discrete

import rl_runner
from rl_runner.export.c import writing
from rl_runner.export.c.compiled import CompiledPolicy, find_compiler
from rl_runner.export.deployed import Deployed
from rl_runner.run.checkpoints.weights import restore_policy
from rl_runner.run.config import SCHEMAS, RunConfig
from rl_runner.run.output.folder import open_checkpoint
from tests.agents.test_mixed_actions import TASK as MIXED_ACTIONS
from tests.helpers import (
    SMALL_PPO,
    TINY_EXECUTION,
    TINY_FLASH_SAC,
    TINY_SPECTRUM,
    TINY_TRICTRAC,
    toy,
    train,
)
from tests.networks.test_layouts import LAYOUTS

pytestmark = pytest.mark.skipif(not find_compiler(), reason="needs a C compiler")

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wdouble-promotion", "-O2"]
# A new policy barely depends on what it sees, which would hide a fault in its network.
BOLD = f"{SMALL_PPO} algo.learning_rate=0.01 eval.episodes=0"
LAST = "checkpoint=run/checkpoints/last.safetensors"
OWN = "+network._target_=tests.export.c_cores"
CORES = [
    "network=mlp",
    "network=normed_mlp",
    "network=normed_mlp network.norm=layer network.activation=relu",
    "network=ltc",
    "network=cfc",
    "network=gru",
    "network=lstm",
    f"{OWN}.Attending",
    f"{OWN}.edited_ltc",
    *LAYOUTS,
]
FEW = "algo.buffer_size=999 steps=1"
NESTED = f"{toy('Match', observation='nested', action='multi_discrete')} encoder=flat"
OTHERS = [
    f"algo=ppo network=gru {toy('Masked')} {BOLD}",
    f"algo=ppo {NESTED} {BOLD}",
    f"algo=ppo network.previous_action=true {NESTED} {BOLD}",
    f"algo=ppo {toy('Match', observation='grid', action='lopsided')} {BOLD}",
    f"algo=ppo {toy('Match', observation='scalar', action='unbounded')} {BOLD}",
    f"{MIXED_ACTIONS} {BOLD}",
    f"algo=pqn {toy('Masked')} {BOLD}",
    f"algo=pqn {toy('Match', action='offset')} {BOLD}",
    f"algo=reppo env=pendulum {BOLD}",
    f"algo=opd network=opd network.market_units=8 network.private_units=8 {TINY_EXECUTION}",
    f"algo=maddpg {TINY_SPECTRUM}",
    f"algo=sac_discrete network=mlp {toy('Masked')} {FEW}",
    f"algo=sac_discrete network=mlp {NESTED} {FEW}",
    f"algo=sac_discrete network=gru network.previous_action=true {NESTED} {FEW}",
    f"{TINY_FLASH_SAC} env=pendulum algo.residual=true",
    f"{TINY_FLASH_SAC} network=ltc network.previous_action=true",
]
BOTH = r"""
#include <stdio.h>
#include "hover-v2.h"
#include "pick.h"

int main(void)
{
    float seen[HOVER_V2_OBSERVATION_SIZE] = {1.0f}, state[HOVER_V2_STATE_SIZE] = {0.0f};
    float thrust[HOVER_V2_ACTION_SIZE], nothing[PICK_OBSERVATION_SIZE] = {0.0f};
    hover_v2_step(seen, state, 1.0f, thrust);
    hover_v2_step(seen, state, 0.5f, thrust);
    printf("%.8f", (double)thrust[0]);
    for (int legal = 0; legal < PICK_MASK_SIZE; legal++) {
        unsigned char mask[PICK_MASK_SIZE] = {0};
        int choice[PICK_ACTION_SIZE];
        mask[legal] = 255;
        pick_step(nothing, mask, NULL, 1.0f, choice);
        printf(" %d", choice[0]);
    }
    return 0;
}
"""


def compile_strictly(*arguments):
    result = subprocess.run([find_compiler(), *STRICT, *arguments], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.fixture
def export(command):
    """Export a run, which must pass the command's own check and compile with no warning."""

    def run(checkpoint="run", out="policy.c"):
        ending = command("rl-export", f"checkpoint={checkpoint}", f"out={out}", "trust=true")
        assert ending.code == 0, ending.err
        assert "Compiled here, it is within" in ending.out
        compile_strictly("-c", out)
        return ending.out

    return run


@pytest.fixture
def refusal(command):
    def run(*arguments, code=2):
        before = set(Path().iterdir())
        ending = command("rl-export", *arguments)
        assert (ending.code, ending.err.count("\n"), set(Path().iterdir())) == (code, 1, before)
        return ending.err

    return run


def assert_flies_as_loaded(run):
    """Each carries its own state through whole episodes, in which the steps are uneven."""
    loaded, compiled = rl_runner.load_policy(run, trust=True), CompiledPolicy(Path("policy.c"))
    env, actions = gymnasium.make("rl_runner/Drone3D-v0", interval_jitter=0.5), []
    for seed in (1, 2):
        (observation, info), state, ended = env.reset(seed=seed), None, False
        compiled.reset()
        while not ended:
            action, state = loaded.predict(observation, state, elapsed=info["elapsed"])
            assert compiled.step(observation, info["elapsed"]) == pytest.approx(action, abs=1e-4)
            observation, _, terminated, truncated, info = env.step(action)
            ended = terminated or truncated
            actions.append(action)
    return np.std(actions, axis=0).max()


def test_every_algorithm_and_network_of_our_own_is_tried():
    tried = {word for run in CORES + OTHERS for word in run.split()} | {"network=afterstate"}
    ours = [
        f"{group}={kind}"
        for group in ("algo", "network")
        for kind, schema in SCHEMAS[group].items()
        if "sb3" not in repr(schema)
    ]
    assert set(ours) <= tried


@pytest.mark.slow
def test_the_ltc_keeps_only_its_synapses_and_counts_its_costs(export, drone_run):
    printed, code = export(drone_run), Path("policy.c").read_text()
    assert_flies_as_loaded(drone_run)
    flash, state, stack, _, calls = (
        int(number.replace(",", "")) for number in re.findall(r" (\d[\d,]*) [a-z]", printed)[-5:]
    )
    tables = re.findall(r"static const (?:unsigned )?(\w+) \w+\[(\d+)\]", code)
    assert flash == sum({"float": 4, "short": 2, "char": 1}[kind] * int(n) for kind, n in tables)
    assert stack == 4 * sum(map(int, re.findall(r"float t\d+\[(\d+)\];", code)))

    _, checkpoint = open_checkpoint(drone_run, prefer="best")
    weights, network = checkpoint.state["policy"], checkpoint.config["network"]
    sensory, recurrent = (
        len(weights[f"actor.core.{kind}.weight"]) for kind in ("sensory", "recurrent")
    )
    assert (state, calls) == (4 * network["units"], sensory + network["ode_unfolds"] * recurrent)
    assert max(int(n) for _, n in tables) == 2 * recurrent
    assert re.findall("#include (.*)", code) == ['"policy.h"', "<math.h>"]


@pytest.mark.slow
@pytest.mark.parametrize("core", CORES)
def test_every_core_matches_over_whole_episodes(export, core):
    train(f"algo=ppo {core} {BOLD} out=run")
    export()
    assert assert_flies_as_loaded("run") > 0.01


@pytest.mark.slow
@pytest.mark.parametrize("overrides", OTHERS, ids=lambda run: "-".join(run.split()[:2]))
def test_every_algorithm_and_kind_of_action_matches(export, overrides):
    train(f"{overrides} eval.episodes=0 out=run")
    export()
    # These tasks' episodes are short, so the command's own check has seen few choices.
    path, checkpoint = open_checkpoint("run", prefer="last")
    policy = restore_policy(RunConfig.from_dict(checkpoint.config, trusted=True), checkpoint, path)
    compiled, count = CompiledPolicy(Path("policy.c")), 50
    sizes = compiled.sizes
    inputs = {"observation": 3 * torch.randn(count, sizes["observation"])}
    inputs["state"] = torch.zeros(count, sizes["state"])
    masks = [None] * count
    if "mask" in sizes:
        masks = inputs["action_mask"] = torch.rand(count, sizes["mask"]).argsort() < 2
    with torch.no_grad():
        expected = Deployed(policy, checkpoint.spec).step(inputs)[0].reshape(count, -1)
    # A new OPD policy always makes one choice, so its network has a test of its own.
    assert len(expected.unique(dim=0)) > 1 or "opd" in overrides
    for observation, mask, action in zip(inputs["observation"], masks, expected, strict=True):
        compiled.reset()
        assert compiled.step(observation, mask=mask) == pytest.approx(
            action.numpy(), abs=1e-4, rel=1e-6
        )


@pytest.mark.slow
def test_two_policies_link_together_and_a_mask_binds(export, drone_run):
    train(f"algo=ppo {toy('Masked')} {BOLD} out=run")
    export(drone_run, "hover-v2.c")
    export("run", "pick.c")
    loaded, seen = rl_runner.load_policy(drone_run), np.eye(12, dtype=np.float32)[0]
    thrust, _ = loaded.predict(seen, loaded.predict(seen)[1], elapsed=0.5)
    Path("main.c").write_text(BOTH)
    Path("all.c").write_text('#include "hover-v2.c"\n#include "pick.c"\n#include "main.c"\n')
    for sources in (["main.c", "hover-v2.c", "pick.c"], ["all.c"]):
        compile_strictly(*sources, "-lm", "-o", "both")
        first, *choices = subprocess.check_output(["./both"], text=True).split()
        assert (float(first), choices) == (pytest.approx(thrust[0], abs=1e-6), [*"0123"])


@pytest.mark.slow
def test_a_users_text_stays_text(export):
    key = "a */ #error ??/\n#error \\\n/* é"

    def make():
        env = CartPoleEnv()
        space = Dict({key: env.observation_space, "b": Discrete(2)})
        return gymnasium.wrappers.TransformObservation(env, lambda x: {key: x, "b": 1}, space)

    train(f"algo=ppo {BOLD} out=run", env=make)
    export()
    header = Path("policy.h").read_text("ascii")
    assert "at 0 to 3, b at 4 to 5" in " ".join(header.replace(" * ", " ").split())


@pytest.mark.parametrize("name", ["3d.c", '"a\\"b.c"', '"a*/.c/x*.c"', '"полёт.c"', "math.c"])
def test_a_name_that_c_cannot_take_is_refused(refusal, name):
    message = refusal("checkpoint=run", f"out={name}")
    assert "cannot name a C function" in message or "would hide <math.h>" in message


def test_a_header_of_the_users_own_is_kept(refusal):
    Path("controller.h").write_text("void controller(void);\n")
    assert "controller.h, which rl-export did not" in refusal("checkpoint=run", "out=controller.c")


@pytest.mark.slow
def test_with_no_compiler_it_says_so_and_writes_the_same(command, export, monkeypatch):
    train(f"algo=ppo {toy('Match')} {BOLD} out=run")
    export()
    checked = Path("policy.c").read_text()
    monkeypatch.setattr(shutil, "which", lambda _: None)
    ending = command("rl-export", LAST, "out=policy.c", "trust=true")
    assert (ending.code, Path("policy.c").read_text()) == (0, checked)
    assert "NOT checked" in ending.out
    assert "within" not in ending.out


@pytest.mark.slow
def test_code_that_disagrees_or_does_not_compile_is_not_written(refusal, monkeypatch):
    train(f"algo=ppo env=pendulum {SMALL_PPO} eval.episodes=0 out=run")
    generate = writing.generate

    def generate_another(deployed, *others):
        deployed.policy.head.mean.bias.add_(torch.tensor(1e-3))
        return generate(deployed, *others)

    monkeypatch.setattr(writing, "generate", generate_another)
    assert "In C the action is off by 0.002" in refusal(LAST, "out=a.c", code=1)
    monkeypatch.setattr(writing, "generate", lambda *a: generate(*a)._replace(code="#error no"))
    assert "could not compile" in refusal(LAST, "out=a.c", code=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (f"algo=ppo {toy('Match', observation='picture')} {BOLD}", "(Conv2d) uses"),
        (f"algo=sac_discrete network=afterstate {TINY_TRICTRAC}", "the game's rules"),
        (f"algo=ppo {toy('Match')} {OWN}.Sorting {BOLD}", "(Sorting) uses PyTorch's sort"),
        (
            f"algo=ppo {toy('Match')} +network._target_=tests.user_parts.Branching {BOLD}",
            "branches",
        ),
    ],
    ids=["picture", "afterstate", "sort", "branch"],
)
def test_a_policy_with_no_c_form_is_refused_by_name(refusal, overrides, cause):
    train(f"{overrides} eval.episodes=0 out=run")
    message = refusal(LAST, "out=policy.c", "trust=true")
    assert "has no C form" in message
    assert cause in message
