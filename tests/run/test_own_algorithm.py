"""A user's own algorithm: a copy of PQN's file, outside the package, through every command."""

import ast
import shutil
import sys
from pathlib import Path

import pytest

import rl_runner
from rl_runner import UserError, agents, interfaces
from tests.helpers import REPOSITORY, assert_same_tensors, rows_of, summary_of, tensors_of, train

SOURCE = REPOSITORY / "rl_runner/agents/pqn.py"
FILES = {
    "algo/mine": "_target_: my_pqn.PqnConfig\nn_steps: 8",
    "preset/tuned/mine/trictrac": "steps: 512\nalgo: {q_lambda: 0.25, n_minibatches: 2}",
}
SMALL = "algo=mine env=trictrac env.max_decisions=9 env.num_envs=16 eval.episodes=2 eval.every=0"


@pytest.fixture(autouse=True)
def _own_algorithm(_own_folder_and_seed, monkeypatch):
    shutil.copy(SOURCE, "my_pqn.py")
    for name, text in FILES.items():
        path = Path("conf", f"{name}.yaml")
        path.parent.mkdir(parents=True)
        path.write_text(text)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    sys.modules.pop("my_pqn", None)


def test_pqn_is_short_and_uses_only_public_names():
    assert len(SOURCE.read_text("utf-8").splitlines()) <= 150
    public = {"rl_runner.agents": agents.__all__, "rl_runner.interfaces": interfaces.__all__}
    for node in ast.walk(ast.parse(SOURCE.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("rl_runner"):
            assert {alias.name for alias in node.names} <= set(public[node.module])


def test_it_takes_its_preset_runs_fast_and_resumes_exactly():
    claim = "class Pqn(OnPolicyAgent):\n"
    Path("my_pqn.py").write_text(
        SOURCE.read_text().replace(claim, f"{claim}    capturable = True\n")
    )
    keep = "checkpoint.every=1 checkpoint.keep=9"
    summary = train(f"{SMALL} {keep} algo.final_epsilon=0.5 out=whole", config_dir="conf")
    assert (summary["steps"], summary["backend"]["fast"].keys()) == (512, {"act", "loss"})
    assert [row["train/epsilon"] for row in rows_of("whole")] == [1, 0.5, 0.5, 0.5]
    assert "q_lambda: 0.25" in Path("whole/config.yaml").read_text()
    shutil.copytree("whole", "copy")
    train(f"resume=copy/checkpoints/step-{256:012d}.safetensors trust=true")
    assert_same_tensors(tensors_of("whole"), tensors_of("copy"))
    assert rl_runner.evaluate("whole", trust=True, episodes=2) == summary["eval"]
    with pytest.raises(UserError, match=r"algo\.n_minibatches cannot change"):
        train("resume=copy trust=true algo.n_minibatches=4")


def test_nothing_imports_it_on_a_checkpoints_word_alone(command):
    train(f"{SMALL} out=run", config_dir="conf")
    del sys.modules["my_pqn"]
    for opener in (rl_runner.load_policy, rl_runner.evaluate, lambda run: train(f"resume={run}")):
        with pytest.raises(UserError, match=r"algo\._target_=my_pqn\.PqnConfig.*trust=true"):
            opener("run")
    assert command("rl-export", "checkpoint=run").code == 2
    assert command("rl-report", "run").code == 0
    assert "my_pqn" not in sys.modules


@pytest.mark.slow
def test_it_sweeps_and_exports(command):
    sweep = ["-m", "--config-dir", "conf", *SMALL.split(), "algo.q_lambda=0,0.5", "out=sweep"]
    for _ in range(2):  # The second time, both jobs have already finished.
        ending = command("rl-train", *sweep)
        assert ending.code == 0, ending.err
    assert "algo.q_lambda=0.5" in ending.out
    assert summary_of("sweep/1")["status"] == "finished"
    assert command("rl-export", "checkpoint=sweep/1", "trust=true").code == 0
    assert command("rl-export", "checkpoint=sweep/1", "trust=true", "out=policy.c").code == 0


def test_keys_may_be_plain_fields_with_postponed_annotations():
    Path("plainer.py").write_text(
        "from __future__ import annotations\nfrom typing import Optional\nimport my_pqn\n"
        "class Config(my_pqn.PqnConfig):\n    bonus: float = 0.5\n    cap: Optional[int] = None\n"
    )
    own = f"{SMALL} algo._target_=plainer.Config"
    train(f"{own} algo.cap=3 out=run", config_dir="conf")
    train("resume=run trust=true algo.bonus=2")
    assert "Changing algo.bonus from 0.5 to 2.0" in Path("run/train.log").read_text()
    with pytest.raises(UserError, match=r"algo\.cap must be a whole number"):
        train(f"{own} algo.cap=high", config_dir="conf")


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("algo.q_lambda=2", "algo.q_lambda must be at least 0 and at most 1"),
        ("algo.q_lamda=0.5", "Did you mean algo.q_lambda"),
        ("algo._target_=my_pqn.Pqn", "must name a config class"),
        ("algo._target_=rl_runner.agents.OnPolicyConfig", "must define accepts and build_agent"),
        ("algo._target_=nowhere.Config", "No module named 'nowhere'"),
        ("network=gru", "takes only feed-forward networks"),
    ],
)
def test_a_mistake_is_found_before_a_folder_is_made(mistake, words):
    with pytest.raises(UserError, match=words):
        train(f"{SMALL} {mistake}", config_dir="conf")
    assert not Path("outputs").exists()
