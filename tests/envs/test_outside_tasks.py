"""Tasks that others wrote give the right numbers, or are told what is wrong with them."""

import os
import random
import signal
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import torch
from gymnasium.spaces import Box

import rl_runner
from rl_runner import RunError, UserError
from rl_runner.backends import machine
from rl_runner.envs.adapters.batched_check import check_batched_env
from rl_runner.envs.adapters.gym_task import GymConfig
from rl_runner.envs.adapters.pettingzoo_task import PettingZooConfig
from rl_runner.envs.seeding import env_seeds
from rl_runner.experience.episode_stats import EpisodeStats
from rl_runner.interfaces import Policy
from rl_runner.run.checkpoints.format import Checkpoint
from rl_runner.run.config import EvalConfig
from rl_runner.run.evaluation import episodes
from rl_runner.run.randomness import Stream
from tests.envs import odd_tasks
from tests.helpers import SMALL_PPO, assert_same_tensors, policy_of, rows_of, train, wait_until
from tests.user_parts import Signs

HERE = odd_tasks.__name__
ATARI = "stable_baselines3.common.atari_wrappers"
RECORDER = "gymnasium.wrappers.RecordEpisodeStatistics"
PPO = f"algo=ppo {SMALL_PPO} steps=256 eval.episodes=4 eval.every=0"


def task(name, mode=None, **settings):
    kwargs = settings.pop("kwargs", {}) | ({"mode": mode} if mode else {})
    return GymConfig(id=f"{HERE}:{name}-v0", kwargs=kwargs, num_envs=4, **settings)


def odd(name, mode="plain"):
    return f"env=gym env.id={HERE}:{name}-v0 +env.kwargs.mode={mode}"


class Idle(Policy):
    state_size = 0

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def act(self, observation, state, first, deterministic):
        return torch.zeros(len(first), dtype=torch.long), state


def evaluate(config, seed=1, **settings):
    settings = EvalConfig(**{"episodes": 8} | settings)
    with closing(episodes.evaluation_env(config, settings)) as env:
        return episodes.evaluate(Idle(), env, settings, seed, Stream.SCORING)


def collect(config, steps=24, seed=0):
    """Return the episodes of a few training steps, their metrics, and the task's notes."""
    with closing(config.build(config.num_envs, training=True)) as env:
        env.reset(seed)
        stats = EpisodeStats(env.num_envs)
        for _ in range(steps):
            stats.add(env.step(torch.zeros(env.num_envs, *env.spec.action_space.shape)))
        played = stats.take()
        return played, episodes.task_metrics(env, played), " ".join(env.notes)


def as_an_old_run(folder):
    """Take from a run's checkpoints the key that version 0.1.0 did not write."""
    for path in Path(folder, "checkpoints").glob("*.safetensors"):
        checkpoint = Checkpoint.read(path)
        del checkpoint.config["env"]["legacy"]
        checkpoint.write(path)


# Means


@pytest.mark.parametrize("mode", ["absent", "none"])
@pytest.mark.parametrize("limit", [{}, {"max_episode_steps": 3}], ids=["cut", "time_limit"])
def test_an_episode_that_tells_of_no_success_has_failed(mode, limit):
    config = task("Winning", mode, kwargs=limit, info_metrics=["is_success", "prize", "steps"])
    result = evaluate(config, episodes=40, max_steps=3)
    metrics, share_won = result["metrics"], result["return_mean"]
    assert 0 < metrics["success_rate"] == share_won < 0.5
    assert (metrics["prize"], metrics["prize_episodes"]) == (5, 40 * share_won)
    assert metrics["steps"] == result["length_mean"]
    assert "steps_episodes" not in metrics


def test_training_counts_failures_even_in_an_iteration_with_no_success():
    config = task("Winning", kwargs={"max_episode_steps": 3})
    played, metrics, _ = collect(config)
    assert 0 < metrics["success_rate"] == played["return"].mean() < 1
    with closing(config.build(1, training=True)) as env:
        env.summarize({"success_rate": np.ones(1)})
        assert env.summarize({"success_rate": np.full(2, np.nan)})["success_rate"] == 0


def test_a_key_that_never_comes_is_named(caplog):
    assert evaluate(task("Plain"))["metrics"] == {}
    assert not caplog.text
    assert evaluate(task("Plain", info_metrics=["sucess"]))["metrics"]["sucess"] is None
    assert "holds sucess, but none of 8 episodes" in caplog.text


# Randomness


def global_draws():
    return random.random(), np.random.random(), torch.rand(()).item()


def seed_the_caller():
    random.seed(5)
    np.random.seed(5)
    torch.manual_seed(5)


@pytest.mark.parametrize("generator", ["numpy", "python", "torch", "space"])
def test_an_evaluation_repeats_and_leaves_the_callers_generators_alone(generator):
    config = task("Drawing", generator)
    seed_the_caller()
    undisturbed = global_draws()
    seed_the_caller()
    first = evaluate(config)
    assert global_draws() == undisturbed
    assert first == evaluate(config) != evaluate(config, seed=2) | {"seed": 1}


@pytest.mark.slow
@pytest.mark.parametrize("generator", ["numpy", "python", "torch"])
def test_workers_have_streams_of_their_own_that_repeat(generator):
    config = task("Drawing", generator, vectorize="subproc")
    first, again, other = (collect(config, 8, seed)[0]["return"].tolist() for seed in (0, 0, 1))
    assert first == again
    assert len({*first, *other}) == 16


@pytest.mark.parametrize("generator", ["numpy", "torch"])
def test_training_repeats_however_often_it_evaluates(generator):
    seed_the_caller()
    undisturbed = global_draws()[:2]
    seed_the_caller()
    evaluated = train(f"{PPO} {odd('Drawing', generator)} eval.every=128")
    assert global_draws()[:2] == undisturbed
    alone = train(f"{PPO} {odd('Drawing', generator)} eval.episodes=0")
    assert_same_tensors(policy_of(evaluated["out"]), policy_of(alone["out"]))


def test_a_task_that_ignores_its_seed_is_named():
    assert "Drawing played two different episodes" in collect(task("Drawing", "unseeded"))[2]
    assert collect(task("Drawing", "numpy"))[2] == ""


def test_seeds_fit_a_c_int_except_in_old_runs():
    def past_a_c_int(config):
        with closing(config.build(16, training=True)) as env:
            return env.reset(0).features[:, 0].bool().tolist()

    assert not any(past_a_c_int(task("SmallSeed")))
    old = past_a_c_int(task("SmallSeed", legacy=True))
    assert old == [seed >= 2**31 for seed in env_seeds(0, 16)] != [False] * 16


# Wrappers


def test_a_wrapper_that_learns_statistics_is_refused_or_named():
    normalized = task("Plain", wrappers=["gymnasium.wrappers.NormalizeObservation"])
    for attempt in (collect, evaluate):
        with pytest.raises(UserError, match=r"NormalizeObservation.*algo\.normalize_observation"):
            attempt(normalized)
    assert "NormalizeObservation learns" in collect(replace(normalized, legacy=True))[2]
    assert "wrapper Centring gave two" in collect(task("Plain", wrappers=[f"{HERE}.Centring"]))[2]


@pytest.mark.parametrize(
    "wrappers",
    [
        ["gymnasium.wrappers.NormalizeReward"],
        [f"{ATARI}.EpisodicLifeEnv", f"{ATARI}.ClipRewardEnv"],
        ["stable_baselines3.common.monitor.Monitor", f"{HERE}.OneLife", "tests.tasks.Bonus"],
        [RECORDER, "tests.tasks.Bonus"],
        [f"{ATARI}.ClipRewardEnv", RECORDER],
        [{"_target_": "tests.tasks.Bonus", "amount": 3, "training_only": True}],
        [{"_target_": f"{HERE}.OneLife", "training_only": True}],
    ],
    ids=str,
)
def test_the_score_is_the_games_own(wrappers):
    config = task("Arcade", wrappers=wrappers)
    played, _, notes = collect(config)
    assert (set(played["return"]), set(played["length"])) == ({120}, {12})
    assert "two different episodes" not in notes
    result = evaluate(config)
    assert (result["episodes"], result["return_mean"], result["length_mean"]) == (8, 120, 12)
    cut = evaluate(config, max_steps=4)
    assert (cut["episodes"], cut["return_mean"], cut["return_std"]) == (8, 40, 0)


def test_the_learner_still_gets_what_a_training_wrapper_gives():
    config = task("Arcade", wrappers=[{"_target_": "tests.tasks.Bonus", "training_only": True}])
    for training, reward in ((True, 110), (False, 10)):
        with closing(config.build(1, training)) as env:
            env.reset(0)
            assert env.step(torch.zeros(1)).reward.item() == reward


def test_a_time_limit_outside_the_recorder_still_ends_an_episode():
    limit = {"_target_": "gymnasium.wrappers.TimeLimit", "max_episode_steps": 5}
    assert set(collect(task("Arcade", wrappers=[RECORDER, limit]))[0]["return"]) == {50}


def test_a_tasks_own_report_of_an_episode_is_honoured():
    result = evaluate(task("Arcade", "reports"))
    assert (result["return_mean"], result["length_mean"]) == (7000, 48)


def test_an_old_run_keeps_its_clipped_score_and_is_told_so():
    config = task("Arcade", wrappers=[f"{ATARI}.ClipRewardEnv"], legacy=True)
    assert evaluate(config)["return_mean"] == 12
    assert "Scores include the effect of the wrapper ClipRewardEnv" in collect(config)[2]


def test_a_wrapper_that_restarts_the_game_at_a_lost_life_is_named(monkeypatch):
    monkeypatch.setattr(odd_tasks.OneLife, "terminal_on_life_loss", True, raising=False)
    assert "scores are for one life" in collect(task("Arcade", wrappers=[f"{HERE}.OneLife"]))[2]


def test_a_wrapper_that_evaluation_needs_cannot_be_for_training_only():
    wrapper = {"_target_": "gymnasium.wrappers.TimeAwareObservation", "training_only": True}
    with pytest.raises(UserError, match="changes the task's spaces"):
        collect(task("Plain", kwargs={"max_episode_steps": 9}, wrappers=[wrapper]))


# Masks


def test_a_mask_in_the_observation_is_used_in_training_evaluation_and_predict():
    summary = train(f"{PPO} {odd('Guarded', 'observation')}")
    assert rows_of(summary["out"])[0]["rollout/return_mean"] == summary["eval"]["score"] == 4
    policy = rl_runner.load_policy(summary["out"], trust=True)
    actions, _ = policy.predict({"action_mask": np.eye(3), "x": [0] * 3}, deterministic=False)
    assert actions.tolist() == [0, 1, 2]
    assert policy.predict({"action_mask": [0, 0, 1], "x": 0})[0] == 2


def test_an_old_run_acts_without_that_mask_and_is_told_so(caplog):
    summary = train(f"{PPO} {odd('Guarded', 'observation')} env.legacy=true")
    as_an_old_run(summary["out"])
    caplog.clear()
    assert rl_runner.evaluate(summary["out"], trust=True, episodes=4) == summary["eval"]
    assert "observation['action_mask'] is not used" in caplog.text
    rl_runner.load_policy(summary["out"], trust=True)
    assert "may take illegal actions" in caplog.text
    train(f"resume={summary['out']} trust=true steps=384")
    assert rows_of(summary["out"])[-1]["rollout/return_mean"] < 3


@pytest.mark.parametrize(
    ("mode", "steps", "words"),
    [("late", 0, "not with reset"), ("later", 4, "not with reset"), ("logits", 0, "Give 1 for")],
)
def test_a_mask_that_cannot_be_used_is_refused(mode, steps, words, caplog):
    with pytest.raises(UserError, match=words):
        collect(task("Guarded", mode), steps)
    assert words in collect(task("Guarded", mode, legacy=True), steps=4)[2] + caplog.text


def test_a_mask_under_another_name_is_pointed_out():
    assert "info['legal_moves'] is not used" in collect(task("Guarded", "misnamed"))[2]


def test_an_algorithm_without_masks_never_ignores_one():
    run = train(f"algo=dqn {odd('Guarded')} env.num_envs=2 steps=1 eval.episodes=0")["out"]
    with pytest.raises(UserError, match=r"algo=dqn.*would ignore"):
        rl_runner.evaluate(run, "env.kwargs.mode=info", trust=True)
    with pytest.raises(UserError, match="would ignore action_masks"):
        rl_runner.load_policy(run, trust=True).predict([0.0], action_masks=[1, 0, 0])


# Precision and bounds


@pytest.mark.parametrize(
    ("mode", "words"),
    [
        ("epoch", "The observation varies by"),
        ("reward", "The reward varies by"),
        ("bytes", "It is kept as uint8"),
        ("bounded", "outside the bounds"),
    ],
)
def test_numbers_that_do_not_fit_are_named_once(mode, words, caplog):
    collect(task("Scaled", mode), steps=110)
    assert caplog.text.count(words) == 1


def test_an_offset_that_float32_can_bear_passes_in_silence(caplog):
    assert collect(task("Scaled", "offset"), steps=110)[2] + caplog.text == ""


def test_action_bounds_that_no_policy_can_use():
    def notes(low, high, **settings):
        return collect(task("Scaled", kwargs={"low": low, "high": high}, **settings))[2]

    with pytest.raises(UserError, match="stand in for infinity"):
        notes(-3.4e38, 3.4e38)
    assert "stand in for infinity" in notes(-1e30, 1e30, legacy=True)
    assert "over the whole of" in notes(-1e9, 1e9)
    assert "hardly tell" in notes(1e9, 1e9 + 1)
    assert notes(-100, 100) == ""


def test_pictures_of_five_axes_are_said_to_miss_the_cnn():
    assert "which no CNN reads" in collect(task("Scaled", "frames"), steps=4)[2]


def test_init_from_across_action_bounds_warns(caplog):
    bounded = f"{PPO} {odd('Scaled')} steps=1 eval.episodes=0 +env.kwargs.low=-1"
    run = train(f"{bounded} +env.kwargs.high=1")["out"]
    train(f"{bounded} +env.kwargs.high=1 init_from={run}")
    assert "was trained to" not in caplog.text
    train(f"{bounded} +env.kwargs.high=100 init_from={run}")
    assert "was trained to act in Box(-1.0, 1.0" in caplog.text


# The form of reset and step


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (task("OldReset"), r"OldReset\.reset must be declared as"),
        (task("OldForm", "reset"), r"OldForm\.reset must return \(observation, info\)"),
        (task("OldForm", "reset", hidden_entries=[0]), r"OldForm\.reset must return"),
        (task("OldForm", "step"), r"OldForm\.step must return \(observation, reward, terminated"),
        (task("OldForm", "agents"), "use env=pettingzoo"),
        (PettingZooConfig(id=f"{HERE}:Pair", kwargs={"mode": "old_reset"}), r"Pair\.reset must"),
        (PettingZooConfig(id=f"{HERE}:Pair", kwargs={"mode": "old_step"}), r"Pair\.step must"),
    ],
)
def test_the_wrong_form_is_refused_before_training(config, words):
    with pytest.raises(UserError, match=words):
        config.build(1, training=True)


def test_the_old_sign_of_a_time_limit_is_a_truncation():
    with closing(task("OldForm", "limit").build(1, training=True)) as env:
        env.reset(0)
        step = env.step(torch.zeros(1))
    assert (step.terminated.item(), step.truncated.item()) == (False, True)


@pytest.mark.parametrize(
    ("mode", "cut"),
    [
        ("terminated", False),
        ("all", False),
        ("truncated", True),
        ("one_by_one", True),
        ("agents", True),
    ],
)
def test_any_sign_of_a_teams_end_is_enough(mode, cut):
    with closing(PettingZooConfig(id=f"{HERE}:Pair", kwargs={"mode": mode}).build(1, True)) as env:
        env.reset(0)
        steps = [env.step(torch.zeros(1, 2)) for _ in range(6)]
    ends = [(step.terminated.item(), step.truncated.item()) for step in steps]
    assert ends == 2 * [(False, False), (False, False), (not cut, cut)]


def test_the_advice_for_discrete_agents_names_an_algorithm_that_takes_several():
    with pytest.raises(UserError, match="Use algo=mappo"):
        train("algo=pqn env=pettingzoo env.id=tests.teams +env.kwargs.discrete=true")


# A user's own batched task


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda step: step[:5], "must return a Step"),
        (lambda step: step._replace(reward=step.reward[:, None]), r"reward with the shape \[3\]"),
        (lambda step: step._replace(reward=step.reward.numpy()), "reward as a tensor"),
        (lambda step: step._replace(truncated=step.truncated.long()), r"type torch\.bool"),
        (
            lambda step: step._replace(
                observation=step.observation._replace(mask=torch.ones(3, 2, dtype=torch.bool))
            ),
            "reset must give one too",
        ),
    ],
)
def test_a_batched_task_of_the_wrong_form_is_refused(change, words):
    check_batched_env(env := Signs(3, prize=1))
    env.step = lambda action: change(Signs.step(env, action))
    with pytest.raises(UserError, match=words):
        check_batched_env(env)


def test_a_batched_tasks_undeclared_mask_and_huge_bounds_are_noticed():
    masked, wide = Signs(3, prize=1), Signs(3, prize=1)
    masked.deal = lambda: Signs.deal(masked)._replace(mask=torch.ones(3, 2, dtype=torch.bool))
    wide.spec = replace(wide.spec, action_space=Box(-1e30, 1e30, ()))
    check_batched_env(masked)
    check_batched_env(wide)
    assert masked.spec.masked
    assert "stand in for infinity" in wide.notes[0]


def test_a_batched_task_may_not_forbid_every_action():
    env = Signs(3, prize=1)
    env.deal = lambda: Signs.deal(env)._replace(mask=torch.zeros(3, 2, dtype=torch.bool))
    with pytest.raises(RunError, match="no legal action"):
        episodes.play(Idle(), env, EvalConfig(), 0, Stream.SCORING)


def test_evaluation_hands_over_actions_on_the_tasks_device():
    env, devices = Signs(3, prize=1), []
    env.device = torch.device("meta")
    env.step = lambda action: devices.append(action.device) or Signs.step(env, torch.zeros(3))
    result = episodes.evaluate(Idle(), env, EvalConfig(deterministic=False), 0, Stream.SCORING)
    assert set(devices) == {env.device}
    assert result["deterministic"] is False


# Workers


def test_workers_are_counted_by_the_cores_that_the_job_may_use(monkeypatch):
    monkeypatch.setattr(machine, "usable_cores", lambda: 3)
    assert task("Plain").worker_count(64) == 3


def test_only_training_needs_an_env_for_each_worker():
    config = replace(task("Plain"), workers=2, num_envs=1)
    assert evaluate(config)["return_mean"] == 4
    with pytest.raises(UserError, match="each worker needs an env"):
        train(f"{PPO} {odd('Plain')} env.workers=9")


@pytest.mark.slow
def test_workers_know_what_only_the_script_has_defined(monkeypatch):
    class Doubling(gymnasium.RewardWrapper):
        def reward(self, reward):
            return 2 * reward

    spec = gymnasium.envs.registration.EnvSpec("Late-v0", odd_tasks.Plain)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    monkeypatch.setattr(sys.modules["__main__"], "Doubling", Doubling, raising=False)
    config = GymConfig(id=spec.id, wrappers=["__main__.Doubling"], vectorize="subproc", num_envs=1)
    assert evaluate(config)["return_mean"] == 8


@pytest.mark.slow
def test_workers_outlast_signals_and_their_simulators_end_with_them():
    def processes(kind):
        return [psutil.Process(int(path.stem)) for path in Path().glob(f"*.{kind}")]

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    with closing(task("Simulated", vectorize="subproc").build(2, training=True)) as env:
        env.reset(0)
        workers, simulators = processes("worker"), processes("simulator")
        assert len(workers) == len(simulators) == 2
        for worker in workers:
            for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT, signal.SIGUSR2):
                worker.send_signal(number)
        assert os.getpgrp() not in [os.getpgid(each.pid) for each in simulators]
        assert env.step(torch.zeros(2)).reward.tolist() == [1, 1]
    wait_until(lambda: all(map(has_ended, workers + simulators)), seconds=10)
