"""Simulators made for rsl_rl: their interface, counters and logs, and `env.history`."""

from contextlib import closing
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box

import rl_runner
from rl_runner import UserError
from rl_runner.adapters.task_log import TaskLog
from rl_runner.adapters.vector_task import VectorConfig
from rl_runner.cli.arguments import plan_training
from tests.adapters import robots
from tests.adapters.robots import LIMIT
from tests.helpers import assert_same_tensors, policy_of, rows_of, tensors_of, train

SMALL = "env.num_envs=8 algo.n_steps=8 algo.n_epochs=1 eval.episodes=8 algo.fused=false"


def task(name):
    return f"env=vector env.id=tests.adapters.robots:{name}"


def opened(name, training=True, **keys):
    return closing(VectorConfig(id=f"tests.adapters.{name}", **keys).build(16, training))


@pytest.fixture(autouse=True)
def _nothing_made():
    robots.made.clear()


@pytest.mark.parametrize("name", ["Walkers", "isaac_lab"])
def test_one_simulator_trains_scores_and_logs_with_no_glue(name):
    summary = train(f"algo=ppo {task(name)} {SMALL} steps=320 eval.every=128 out=run")
    assert robots.made == [8]
    assert (summary["eval"]["return_mean"], summary["eval"]["return_std"]) == (LIMIT, 0)
    rows = rows_of("run")
    assert {row["rollout/return_mean"] for row in rows if row["rollout/episodes"]} <= {LIMIT}
    assert {row["Episode_Reward/track"] for row in rows} == {2}
    # Evaluation's steps neither reach the log nor advance the task's own curricula.
    assert max(np.diff([row["task/clock"] for row in rows])) <= 9
    train("resume=run trust=true steps=384")
    assert 8 <= rows_of("run")[-1]["task/clock"] - rows[-1]["task/clock"] <= 9


@pytest.mark.parametrize("make", [robots.Walkers, robots.isaac_lab])
def test_python_takes_such_a_simulator_as_it_is(make):
    simulator = make(8)
    try:
        assert train(f"algo=ppo {SMALL} steps=64", env=simulator)["eval"]["return_mean"] == LIMIT
    finally:
        robots.IsaacLab.is_open = False


def test_no_probe_comes_before_a_large_simulator():
    keys = "env.num_envs=2048 algo.n_steps=1 algo.n_epochs=1 steps=1 eval.episodes=2"
    metric = "env.info_metrics=[episode.success_once]"
    summary = train(f"algo=ppo {task('ManiSkill')} {keys} {metric} algo.fused=false")
    assert robots.made == [2048, 2]
    assert summary["eval"]["metrics"]["episode.success_once"] == 1


@pytest.mark.parametrize(
    ("training", "stagger", "is_spread"),
    [(True, None, True), (True, False, False), (False, None, False)],
)
def test_only_training_staggers_its_first_episodes(training, stagger, is_spread):
    with opened("robots:Walkers", training, stagger=stagger) as env:
        env.reset(0)
        steps = [env.step(torch.zeros(16, 2)) for _ in range(2 * LIMIT)]
    ended, partial = (torch.stack([step.truncated for step in steps]), [s.partial for s in steps])
    assert (ended.any(1).sum() > 2) == is_spread
    assert not any(marks.any() for marks in partial[LIMIT - 1 :] if marks is not None)
    assert all(partial[t].equal(ended[t]) for t in range(LIMIT - 1) if ended[t].any())


@pytest.mark.parametrize("name", ["Walkers", "isaac_lab"])
@pytest.mark.parametrize("finite", [False, True])
def test_a_finite_horizon_ends_with_no_bootstrap(name, finite):
    with opened(f"robots:{name}", training=False, kwargs={"finite": finite}) as env:
        env.reset(0)
        last = [env.step(torch.zeros(16, 2)) for _ in range(LIMIT)][-1]
    assert (last.terminated.all(), last.truncated.all()) == (finite, not finite)


def test_a_log_has_means_of_numbers_under_safe_names():
    log = TaskLog()
    marked = {"v": np.array([5.0, 0.0]), "_v": np.array([True, False])}
    log.add({"log": {"A/x": 1, "note": "text", "=SUM(1)/y": 2.0, "train/loss": 3, "n": marked}})
    log.add({"final_info": {"log": {"A/x": torch.tensor([2.0, 4.0]), "B/z": float("nan")}}})
    assert log.take() == {"A/x": 2, "_SUM_1_/y": 2, "task/train/loss": 3, "n/v": 5}
    assert log.take() == {}


@pytest.mark.parametrize("mode", ["same_step", "next_step", "disabled"])
def test_a_history_holds_only_its_own_episode(mode):
    """The task shows [time, length], so each stack is known from its newest time."""

    def expected(features):
        time, length = features[:, -2], features[:, -1]
        return torch.stack([x for age in (2, 1, 0) for x in ((time - age).clamp_min(0), length)], 1)

    with opened("simulators:Countdown", history=3, kwargs={"mode": mode}) as env:
        first = env.reset(0).features
        assert first.equal(expected(first))
        for _ in range(12):
            step = env.step(torch.zeros(16, dtype=torch.long))
            real = torch.ones(16, dtype=torch.bool) if step.idle is None else ~step.idle
            goes_on = ~(step.terminated | step.truncated) | ~real | (mode != "next_step")
            for seen, rows in ((step.observation, goes_on), (step.final_observation, real)):
                assert seen.features[rows].equal(expected(seen.features)[rows])


def test_a_history_resumes_exactly():
    keys = f"algo=ppo env=pendulum env.history=3 {SMALL} algo.lr_schedule=adaptive eval.episodes=0"
    train(f"{keys} steps=192 out=whole")
    train(f"{keys} steps=64 out=parts")
    train("resume=parts steps=192")
    assert_same_tensors(policy_of("whole"), policy_of("parts"))


@pytest.mark.slow
@pytest.mark.parametrize("network", ["mlp", "gru"])
def test_an_export_takes_the_actors_groups_by_name_and_keeps_the_history(command, network):
    train(f"algo=ppo {task('Walkers')} {SMALL} network={network} env.history=3 steps=128 out=run")
    for out in ("policy.c", "policy.onnx"):
        assert command("rl-export", "checkpoint=run", "trust=true", f"out={out}").code == 0
    assert "It has policy at 0 to 1." in " ".join(
        Path("policy.h").read_text().replace("*", "").split()
    )
    session, policy = onnxruntime.InferenceSession("policy.onnx"), rl_runner.load_policy("run")
    assert [each.name for each in session.get_inputs()] == ["observation.policy", "state"]

    # The trained network, on stacks that are made by hand, is the reference.
    frames = np.random.default_rng(0).normal(size=(5, 1, 2)).astype(np.float32)
    trained = policy._policy.policy
    own, state, theirs = torch.zeros(1, trained.state_size), None, session.get_inputs()[1].shape[1]
    theirs = np.zeros((1, theirs), np.float32)
    for t, frame in enumerate(frames):
        stack = torch.tensor(np.hstack([frames[max(t - age, 0)] for age in (2, 1, 0)]))
        wanted, own = trained.act(
            rl_runner.interfaces.Observation(stack), own, torch.tensor([False]), True
        )
        action, state = policy.predict({"policy": frame, "critic": None}, state)
        exported, theirs = session.run(None, {"observation.policy": frame, "state": theirs})
        np.testing.assert_allclose([action, exported], [wanted.detach()] * 2, atol=1e-6)


@pytest.mark.parametrize(
    "algo",
    [
        "algo=reppo algo.n_steps=8 algo.n_epochs=1 network.width=8",
        "algo=flash_sac algo.learning_starts=64 algo.gradient_steps=1 algo.batch_size=8",
    ],
)
def test_action_bounds_let_squashed_policies_train_with_a_privileged_critic(algo):
    keys = f"{algo} {task('Walkers')} env.num_envs=8 steps=384 eval.episodes=8 algo.fused=false"
    with pytest.raises(UserError, match=r"env\.action_bounds=1"):
        train(keys)
    train(f"{keys} env.action_bounds=[-1,3] out=run")
    assert rl_runner.load_policy("run").action_space == Box(-1, 3, (2,))
    assert any("train/action_std" in row for row in rows_of("run"))
    views = {k: v.shape for k, v in tensors_of("run").items() if k.endswith("privileged.mean")}
    assert set(views.values()) == {(3,)}
    assert not any("actor" in name for name in views)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Walkers", "ManiSkill"])
def test_evaluation_keeps_its_budget_whether_or_not_a_time_limit_is_known(name):
    """Training takes 160 steps of the simulator, and an evaluation 10."""
    keys = f"algo=ppo {task(name)} {SMALL} steps=1280"
    counts = [
        sum("eval/score" in row for row in rows_of(train(f"{keys} eval.budget={budget}")["out"]))
        for budget in (0.05, 0.2, "null")
    ]
    assert counts == [1, 3, 10]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("env=pendulum env.action_bounds=3", "does not lie within"),
        ("env=cartpole env.action_bounds=1", "does not lie within"),
        ("env=pendulum env.action_bounds=[1,1]", "LOW below HIGH"),
        ("env=pendulum env.action_bounds=wide", "LOW below HIGH"),
        (f"{task('ManiSkill')} env.stagger=true", "needs a simulator with episode_length_buf"),
        ("env=mjlab", "needs the name of a task"),
    ],
)
def test_mistakes_are_named(keys, words):
    with pytest.raises(UserError, match=words):
        train(f"algo=ppo {keys}")


def test_the_locomotion_preset_suits_any_task_and_network():
    config = plan_training(f"algo=ppo {task('Walkers')} preset=locomotion".split(), None).config
    assert (config.env.num_envs, config.algo.batch_size) == (4096, 24576)
    assert config.network.hidden_sizes == [512, 256, 128]
