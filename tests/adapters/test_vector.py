"""`env=vector` and `env.vectorize=native`, on simulators whose episodes are known."""

import json
from contextlib import closing
from pathlib import Path

import gymnasium
import pytest
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import rl_runner
from rl_runner.adapters.vector_task import VectorConfig
from rl_runner.backends.nested import leaves
from rl_runner.errors import UserError
from tests.adapters.simulators import MODES, Countdown, Grouped, length_of, transition
from tests.backends import stand_in_gpu
from tests.helpers import SMALL_PPO, rows_of, summary_of, train

PPO = f"algo=ppo {SMALL_PPO} algo.fused=false eval.episodes=8"
OWN = "env=vector env.id=tests.adapters.simulators"
MEAN_RETURN = (3 + 6 + 10 + 15) / 4  # The first episodes of four envs last 2, 3, 4 and 5 steps.


def batch_of(name, num_envs=3, **kwargs):
    config = VectorConfig(id=f"tests.adapters.simulators:{name}", kwargs=kwargs, num_envs=num_envs)
    return closing(config.build(num_envs, training=True))


def play(env, steps=20):
    """Return (env, episode, observation, step) for each true step. It reads them at the end."""
    observation, played = env.reset(0), []
    for _ in range(steps):
        action = (observation.features[:, 0] % 2).long()
        played.append((observation, step := env.step(action)))
        observation = step.observation
    true, episodes = [], [0] * env.num_envs
    for observation, step in played:
        for i in range(env.num_envs):
            if step.idle is None or not step.idle[i]:
                true.append((i, episodes[i], observation, step))
                episodes[i] += bool(step.terminated[i] | step.truncated[i])
    return true


@pytest.mark.parametrize("mode", [*MODES, "sb3"])
@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("Countdown", {"extra": True}),
        ("Countdown", {"extra": True, "device": "cpu"}),
        ("of_single_envs", {"masks": "info"}),
        ("of_single_envs", {"masks": "method"}),
        ("of_single_envs", {"masks": "info", "wrapped": True}),
    ],
)
def test_steps_are_the_known_ones_and_later_steps_do_not_change_them(name, kwargs, mode):
    if (name, mode) == ("Countdown", "sb3"):
        name, kwargs = "of_single_envs", {}
    with batch_of(name, mode=mode, **kwargs) as env:
        can_reset_some = name == "of_single_envs" and not kwargs.get("wrapped")
        assert env.has_idle_steps == (mode == "next_step" and not can_reset_some)
        for i, episode, observation, step in play(env):
            time, length = observation.features[i].tolist()
            assert length == length_of(i, episode)
            assert (step.reward[i], step.terminated[i], step.truncated[i]) == transition(
                time, length
            )
            assert step.final_observation.features[i].tolist() == [time + 1, length]
            if step.terminated[i]:
                assert step.metrics["success_rate"][i] == 1
            if "masks" in kwargs:
                assert observation.mask[i].tolist() == [time % 2 == 0, time % 2 == 1]
            for seen in (observation, step.final_observation) if "extra" in kwargs else ():
                assert torch.equal(seen.privileged[i], 2 * seen.features[i])


def test_the_last_observation_seen_stands_in_for_a_missing_final_one(caplog):
    with batch_of("Grouped") as env:
        cut = [(i, seen, step) for i, _, seen, step in play(env) if step.truncated[i]]
    assert len(cut) > 5
    for i, seen, step in cut:
        assert torch.equal(step.final_observation.features[i], seen.features[i])
        assert seen.privileged[i] == seen.features[i, 1]
    assert caplog.text.count("stands in") == 1


@pytest.mark.parametrize("mode", MODES)
def test_tensors_stay_on_the_simulators_device(mode, monkeypatch):
    with stand_in_gpu.install(monkeypatch):
        with batch_of("Countdown", mode=mode, device="cuda", extra=True) as env:
            assert env.device.type == "cuda"
            for _, _, observation, step in play(env, steps=6):
                assert all(map(stand_in_gpu.on_gpu, leaves((observation, step))))
        task = f"{OWN}:Countdown +env.kwargs.mode={mode} +env.kwargs.device=cuda"
        summary = rl_runner.train(f"{PPO} {task} steps=128 device=cuda threads=1")
    assert summary["eval"]["return_mean"] == MEAN_RETURN


@pytest.mark.parametrize("mode", ["next_step", "sb3"])
def test_methods_and_attributes_are_reached(mode):
    with batch_of("of_single_envs", mode=mode) as env:
        env.set("level", 1)
        assert (env.call("level"), env.call("doubled", 4)) == ([1] * 3, [9] * 3)
        with pytest.raises(UserError, match="attribute 'levle'"):
            env.set("levle", 1)
    with batch_of("Countdown") as env:
        env.set("extra", True)
        assert env.call("info")[0].keys() == {"privileged"}


def test_a_run_resumes_and_is_scored_and_exported(command):
    train(f"{PPO} {OWN}:Countdown +env.kwargs.mode=next_step out=run")
    assert command("rl-eval", "checkpoint=run").code == 2  # The run names the user's module.
    summary = rl_runner.train("resume=run steps=1024 trust=true")
    assert summary["steps"] >= 1024
    assert summary["eval"]["metrics"]["success_rate"] == 0.5
    printed = command("rl-eval", "checkpoint=run", "trust=true", "episodes=4", "format=json").out
    assert json.loads(printed)["return_mean"] == MEAN_RETURN
    assert rl_runner.load_policy("run").predict([0.0, 2.0])[0] in (0, 1)


@pytest.mark.parametrize(
    "algo",
    [
        PPO,
        pytest.param(
            "algo=sac_discrete algo.fused=false algo.train_freq=32 steps=1500 env.num_envs=8",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_evaluation_borrows_a_single_instance(algo):
    task = f"{algo} {OWN}:Grouped eval.every=128 eval.episodes=8"
    with pytest.raises(UserError, match=r"already exists.*env\.single_instance=true"):
        train(task)
    summary = train(f"{task} env.single_instance=true out=run")
    assert summary["eval"]["return_mean"] == MEAN_RETURN
    assert not Grouped.instances
    # An episode that an evaluation cut short is dropped, and is not joined to the next.
    for row in rows_of("run"):
        assert row["eval/return_mean"] == MEAN_RETURN
        assert 2 <= row["rollout/length_mean"] <= 5


def test_a_borrowed_simulator_restarts_with_an_idle_step():
    config = VectorConfig(id="tests.adapters.simulators:Grouped", num_envs=2, single_instance=True)
    action = torch.zeros(2, dtype=torch.int64)
    with closing(config.build(2, True)) as training, closing(config.build(1, False)) as scoring:
        training.reset(0)
        assert not training.step(action).idle.any()
        scoring.reset(1)
        scoring.step(action)
        step = training.step(action)
        assert (step.idle & step.terminated & step.partial).all()
        assert step.observation.features[:, 0].tolist() == [0, 0]
        assert training.step(action).reward.tolist() == [1, 1]


class Settable(Countdown):
    def set_pay(self, pay):
        self.pay = pay

    set_bonus = set_pay


def test_a_setter_that_evaluation_could_not_undo_is_refused():
    with pytest.raises(UserError, match="cannot undo set_bonus"):
        train(f"{PPO} curriculum.set_bonus=[[0,3]] out=run", env=Settable(8))
    assert not Path("run").exists()


@pytest.mark.parametrize("name", ["pay", "set_pay"])
def test_a_curriculum_on_a_single_instance_applies_to_training_only(name):
    made = Settable(8)
    summary = train(f"{PPO} eval.every=128 curriculum.{name}=[[0,3]] out=run", env=made)
    assert summary["eval"]["return_mean"] == MEAN_RETURN
    assert all(row["rollout/return_mean"] > 2 * MEAN_RETURN for row in rows_of("run"))
    assert made.pay == 1


def test_a_simulator_that_is_handed_over_is_used_itself_and_left_open():
    made = Countdown(4, "next_step")
    settings = PPO.replace("env.num_envs=8", "")
    assert train(f"{settings} eval.episodes=4", env=made)["eval"]["return_mean"] == MEAN_RETURN
    assert made.true_steps > 0
    assert not made.closed


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env=vector env.id=CartPole-v1", "env.vectorize=native"),
        (f"{OWN}:nothing", "gave None, which is no vector simulator"),
        (f"{OWN}:single", "use env=gym"),
        (f"{OWN}:undeclared", "unknown how Countdown resets.*env.autoreset"),
        (f"{OWN}:normalized", "NormalizeObservation learns statistics"),
        (f"{OWN}:misshapen", r"has the shape \(8, 2\)"),
        (f"{OWN}:three_envs", "set env.num_envs=3"),
        (f"{OWN}:Countdown +env.kwargs.size=3", "Cannot make.*size"),
        (f"{OWN}:Countdown +env.kwargs.num_envs=3", "Set env.num_envs"),
        ("env=pendulum env.vectorize=native", "no vector form of its own"),
        ("env=cartpole_novel env.vectorize=native", "env.hidden_entries acts on single envs"),
        ("env=gym env.id=CartPol-v1 env.vectorize=native", "Did you mean CartPole-v1"),
    ],
)
def test_a_mistake_is_named_before_any_file_is_written(overrides, message):
    with pytest.raises(UserError, match=message):
        train(f"{PPO} {overrides} out=run")
    assert not Path("run").exists()


def test_sb3s_normalizer_and_one_step_rollouts_are_refused():
    with pytest.raises(UserError, match="VecNormalize learns statistics"):
        train("algo=ppo", env=VecNormalize(make_vec_env("CartPole-v1", 2)))
    with pytest.raises(UserError, match=r"algo\.n_steps to 2"):
        train("algo=a2c algo.n_steps=1 env=cartpole env.vectorize=native")


@pytest.mark.parametrize(
    ("name", "said", "mend"),
    [
        ("undeclared", "next_step", "=same_step"),
        ("undeclared", "disabled", "=same_step"),
        ("NeverResets", "next_step", " to disabled"),
    ],
)
def test_a_way_of_resetting_that_proves_wrong_is_named(name, said, mend):
    config = VectorConfig(id=f"tests.adapters.simulators:{name}", autoreset=said)
    with pytest.raises(UserError, match=f"autoreset{mend}"):
        play(config.build(16, True))


def test_the_native_form_plays_gymnasiums_own_episodes_and_repeats():
    task = f"{PPO} env=cartpole env.vectorize=native +env.kwargs.max_episode_steps=9"
    train(f"{task} out=first")
    train(f"{task} out=second")
    assert rows_of("first") == rows_of("second")
    for row in rows_of("first"):
        assert 8 <= row["rollout/return_mean"] == row["rollout/length_mean"] <= 9
    assert summary_of("first")["eval"]["return_mean"] <= 9


@pytest.mark.slow
def test_the_preset_learns_native_cartpole():
    summary = train("algo=ppo env=cartpole_native eval.episodes=50")
    assert summary["eval"]["return_mean"] > gymnasium.spec("CartPole-v1").reward_threshold
