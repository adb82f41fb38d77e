"""Tasks that were never registered: named in a command, or passed to `train` and `evaluate`."""

import subprocess
import sys
import threading
from pathlib import Path

import cloudpickle
import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import rl_runner
from rl_runner import UserError
from rl_runner.cli.dictionaries import as_arguments
from rl_runner.cli.handed_env import Copier
from rl_runner.cli.overrides import read_overrides
from rl_runner.envs.spectrum import parallel_env
from rl_runner.report.comparison import compare
from rl_runner.report.runs import read_runs
from tests.helpers import assert_same_tensors, policy_of

HERE = __name__
SMALL = {
    "algo": "ppo",
    "env.num_envs": 2,
    "algo.n_steps": 8,
    "algo.batch_size": 16,
    "algo.n_epochs": 1,
    "algo.fused": False,
    "steps": 32,
    "eval": {"episodes": 2, "every": 0},
    "threads": 1,
    "device": "cpu",
}


class Wage(gymnasium.Env):
    """It pays `wage` at each of `length` steps."""

    observation_space, action_space = Box(-1, 1, (2,)), Discrete(2)
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, wage=1.0, length=3):
        self.wage, self.length, self.closed = wage, length, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return self.observe(), {}

    def step(self, action):
        self.clock += 1
        return self.observe(), float(np.sum(self.wage)), self.clock == self.length, False, {}

    def observe(self):
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)

    def render(self):
        return np.full((8, 8, 3), 40 * self.clock, np.uint8) if self.render_mode else None

    def set_wage(self, wage):
        self.wage = wage

    def close(self):
        self.closed = True


def make_wage(wage=2.0):
    return Wage(wage)


def make_nothing():
    Wage()


CartPole = Wage


def train(settings=None, **arguments):
    return rl_runner.train(SMALL | (settings or {}), **arguments)


def named(name, **kwargs):
    return {"env": "gym", "env.id": f"{HERE}:{name}", "env.kwargs": kwargs}


@pytest.mark.parametrize(
    ("settings", "score"),
    [
        (named("Wage"), 3),
        (named("make_wage", wage=5), 15),
        (named("Wage", length=99, max_episode_steps=4), 4),
        (named("Wage", wage={"_target_": "numpy.arange", "stop": 4}), 18),
        (named("Wage", wage=[{"_target_": "math.sqrt", "_args_": [4]}, 1]), 9),
    ],
)
def test_an_id_may_name_a_class_or_a_function(settings, score):
    summary = train(settings)
    assert summary["eval"]["score"] == score
    with pytest.raises(UserError, match="trust=true"):
        rl_runner.evaluate(summary["out"])
    assert rl_runner.evaluate(summary["out"], episodes=2, trust=True)["score"] == score


def test_a_registered_id_wins_with_a_warning(caplog):
    assert train(named("CartPole"))["eval"]["length_mean"] > 3
    assert "CartPole is also a registered id" in caplog.text


def test_a_target_among_the_arguments_needs_trust():
    limit = {"_target_": "builtins.int", "_args_": ["5"]}
    summary = train({"env": "cartpole", "env.kwargs.max_episode_steps": limit})
    assert summary["eval"]["length_mean"] == 5
    with pytest.raises(UserError, match=r"_target_=builtins\.int"):
        rl_runner.evaluate(summary["out"])


def test_every_form_of_env_trains_the_same_policy():
    reference = policy_of(train(named("Wage"))["out"])
    for env in (Wage, Wage(), lambda: Wage()):
        assert_same_tensors(policy_of(train(env=env)["out"]), reference)


def test_a_run_resumes_and_is_scored_only_when_handed_its_env_again():
    out = train({"env.kwargs.wage": 2}, env=Wage)["out"]
    for call in (lambda: rl_runner.train({"resume": out}), lambda: rl_runner.evaluate(out)):
        with pytest.raises(UserError, match="Pass it again as env="):
            call()
    summary = rl_runner.train({"resume": out, "steps": 64}, env=Wage)
    assert (summary["steps"], summary["eval"]["score"]) == (64, 6)
    assert rl_runner.evaluate(out, env=Wage, episodes=2)["score"] == 6
    assert rl_runner.evaluate(out, {"env.kwargs.wage": 3}, env=Wage, episodes=2)["score"] == 9
    assert rl_runner.evaluate(out, env=Wage(7), episodes=2)["score"] == 21
    assert rl_runner.evaluate(out, env=lambda: Wage(4), episodes=2)["score"] == 12
    assert rl_runner.evaluate(out, env={"id": f"{HERE}:Wage"}, episodes=2)["score"] == 6
    assert rl_runner.load_policy(out).predict(np.zeros(2))[0] in (0, 1)
    rl_runner.evaluate(out, env=Wage(), episodes=1, video=Path("wage.gif"))
    assert Path("wage.gif").read_bytes().startswith(b"GIF")


def test_a_built_in_task_s_policy_is_scored_on_any_env_that_fits(drone_run):
    make = lambda: gymnasium.make("rl_runner/Drone3D-v0", max_episode_steps=5)  # noqa: E731
    assert rl_runner.evaluate(drone_run, env=make, episodes=2)["length_mean"] == 5
    with pytest.raises(UserError, match="but this task has"):
        rl_runner.evaluate(drone_run, env=Wage)
    with pytest.raises(UserError, match="leave out env="):
        rl_runner.train({"resume": drone_run}, env=Wage)


def test_an_env_that_cannot_be_copied_is_lent_and_left_open():
    env = Wage()
    env.lock = threading.Lock()
    with pytest.raises(UserError, match="Wage cannot be copied"):
        train(env=env)
    out = train({"env.num_envs": 1, "algo.batch_size": 8, "eval.episodes": 0}, env=env)["out"]
    assert rl_runner.evaluate(out, env=env, episodes=3)["score"] == 3
    assert not env.closed


def test_a_pettingzoo_env_is_known_by_its_class():
    settings = {"algo": "maddpg", "steps": 16, "eval.episodes": 1, "threads": 1, "device": "cpu"}
    out = rl_runner.train(settings, env=lambda: parallel_env(episode_steps=2))["out"]
    result = rl_runner.evaluate(out, env=parallel_env(episode_steps=4), episodes=1)
    assert result["length_mean"] == 4


@pytest.mark.parametrize(
    ("settings", "env", "message"),
    [
        ({}, make_nothing, "make_nothing gave None, which is not a Gymnasium environment"),
        (named("make_nothing"), None, "make_nothing gave None.*Make it return"),
        (named("Wag"), None, "no class or function Wag. Did you mean Wage?"),
        (named("Wage", salary=1), None, "unexpected keyword argument 'salary'"),
        (named("Wage", wage={"_target_": "numpy.nothing"}), None, "Cannot make numpy.nothing"),
        (named("Wage"), Wage, "leave env.id out"),
        ({"env": "drone3d"}, Wage, "env=drone3d makes its own task"),
        ({"env.id": "CartPole-v1"}, None, "add env=gym"),
        ({"env": Wage}, None, "Pass this env beside the settings"),
        ({}, "CartPole-v1", "Give a name in the settings"),
        ({}, lambda only=Wage(): only, "an env that it had returned before"),  # noqa: B008
        ({}, lambda: 1 / 0, "ZeroDivisionError"),
        ({"env.kwargs.wage": object()}, Wage, "env.kwargs.wage holds an object of the type object"),
        ({"env.kwargs.wage": 2}, Wage(), "is made already"),
    ],
)
def test_mistakes_are_named_before_any_work(settings, env, message):
    with pytest.raises(UserError, match=message):
        train(settings, env=env)
    assert not Path("outputs").exists()


@pytest.mark.parametrize(
    "value",
    [
        None,
        True,
        3,
        -1e-5,
        1e22,
        "",
        "1",
        "null",
        "a b,c='d'\\",
        "é",
        [1, [2.5]],
        {"a": {"b": "="}},
    ],
    ids=repr,
)
def test_a_dictionary_s_values_survive_being_spelt(value):
    (override,) = read_overrides(as_arguments({"env.kwargs.x": value}))
    assert (override.value(), type(override.value())) == (value, type(value))


@pytest.mark.slow
def test_the_policy_is_exported_without_its_env(command):
    out = train({"network": "gru", "algo.batch_size": None}, env=Wage)["out"]
    ending = command("rl-export", f"checkpoint={out}")
    assert ending.code == 0, ending.err
    assert Path("policy.onnx").exists()


NOTEBOOK = f"""
import gymnasium, rl_runner
from {HERE} import SMALL, Wage

class Doubled(Wage):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, FACTOR * reward, *rest

FACTOR = 2
if __name__ == "__main__":
    workers = SMALL | {{"env.vectorize": "subproc", "env.workers": 1}}
    for env in (Doubled, Doubled(5), lambda: Doubled(FACTOR)):
        print(rl_runner.train(workers, env=env)["eval"]["score"])
    named = {{"env": "gym", "env.id": "__main__:Doubled"}}
    print(rl_runner.train(workers | named)["eval"]["score"])
"""


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["script.py"], ["-c", NOTEBOOK]], ids=["script", "notebook"])
def test_workers_get_what_a_script_or_a_notebook_defines(arguments, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    Path("script.py").write_text(NOTEBOOK)
    ended = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert list(map(float, ended.stdout.split())) == [6, 30, 12, 6], ended.stderr


def test_a_mujoco_env_keeps_the_changes_that_were_made_to_it():
    pytest.importorskip("mujoco")
    env = gymnasium.make("HalfCheetah-v5")
    env.unwrapped.model.opt.gravity[2], env.unwrapped._ctrl_cost_weight = -1.6, 7
    made = cloudpickle.loads(cloudpickle.dumps(Copier(env)))().unwrapped
    assert (made.model.opt.gravity[2], made._ctrl_cost_weight) == (-1.6, 7)
    assert made.model is made.mujoco_renderer.model is not env.unwrapped.model


def test_a_report_pools_only_the_runs_of_one_function():
    def maker(limit):
        return lambda: gymnasium.make("CartPole-v1", max_episode_steps=limit)

    for seed, limit in enumerate([5, 5, 9]):
        train({"steps": 1, "seed": seed, "out": f"runs/{seed}"}, env=maker(limit))
    tasks = compare(read_runs([Path("runs")]))
    assert [len(task.settings[0].runs) for task in tasks] == [2, 1]
