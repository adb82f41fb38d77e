"""Evaluation saves work, and gives the scores that it would have given anyway."""

import re
from contextlib import closing
from pathlib import Path

import pytest
import torch
from gymnasium.envs.classic_control import CartPoleEnv

import rl_runner
from rl_runner.adapters.gym_batch import GymBatch
from rl_runner.adapters.gym_task import GymConfig
from rl_runner.agents import Ppo
from rl_runner.interfaces import Policy
from rl_runner.run.checkpoints.format import Checkpoint
from rl_runner.run.config import EvalConfig
from rl_runner.run.evaluation import episodes
from rl_runner.run.randomness import Stream
from tests.helpers import config_of, rows_of, summary_of, toy, train

# An iteration has 32 steps, and an evaluation at most 2 episodes of 20.
SHORT = (
    "algo=ppo env=pendulum preset=none +env.kwargs.max_episode_steps=20 env.num_envs=2 "
    "algo.n_steps=16 algo.n_epochs=1 steps=320 eval.episodes=2 threads=1 device=cpu"
)
TENTHS = list(range(32, 321, 32))


@pytest.mark.parametrize(
    ("settings", "expected", "episodes"),
    [
        ("eval.budget=1 eval.episodes=8", TENTHS[1::2], 3),
        ("eval.budget=0.01", TENTHS[1::2], 1),
        ("eval.budget=100", TENTHS, 2),
        ("eval.budget=null", TENTHS, 2),
        ("eval.budget=0.01 stop.score=1", TENTHS, 2),
        ("eval.budget=0.01 eval.every=128", [128, 256, 320], 2),
    ],
)
@pytest.mark.slow
def test_a_short_run_plays_fewer_episodes_but_still_has_a_curve(settings, expected, episodes):
    summary = train(f"{SHORT} {settings}")
    assert [row["step"] for row in rows_of(summary["out"]) if "eval/score" in row] == expected
    log = Path(summary["out"], "train.log").read_text()
    assert re.findall(r'Step \d+: {"episodes": (\d+)', log) == [str(episodes)] * len(expected)
    assert summary["eval"]["episodes"] == config_of(summary["out"])["eval"]["episodes"]


def test_a_longer_budget_on_resuming_is_not_taken_for_a_changed_task(caplog):
    folder = train(f"{SHORT} eval.budget=0.4")["out"]
    assert train(f"resume={folder} steps=640")["status"] == "finished"
    assert "Has the task changed" not in caplog.text


@pytest.mark.parametrize("fused", [True, False])
def test_rl_eval_repeats_the_final_score(fused):
    summary = train(f"{SHORT} algo.fused={fused} eval.deterministic=false")
    assert rl_runner.evaluate(summary["out"], episodes=2, device="cpu") == summary["eval"]
    stored = Checkpoint.read(Path(summary["out"], "checkpoints/best.safetensors"))
    assert stored.config["eval"]["fused"] is fused


class Leaning(Policy):
    """Pushes the cart under the pole, with a memory of the pole's angle."""

    state_size = 1

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(0.1))

    def act(self, observation, state, first, deterministic):
        state = observation.features[:, 2:3] + self.weight * state * ~first[:, None]
        return (state[:, 0] > 0).long(), state


class Tiring(Leaning):
    """Counts in Python, where a replay could not follow."""

    calls = 0

    def act(self, *arguments):
        self.calls += 1
        action, state = super().act(*arguments)
        return action * (self.calls < 30), state


def lengths(policy, fused):
    settings = EvalConfig(episodes=6, fused=fused)
    with closing(episodes.evaluation_env(GymConfig(id="CartPole-v1", num_envs=4), settings)) as env:
        return episodes.play(policy, env, settings, 0, Stream.SCORING)["length"].tolist()


@pytest.mark.parametrize("kind", [Leaning, Tiring])
def test_traces_and_pauses_change_no_episode(kind, monkeypatch):
    fast = lengths(kind(), fused=True)
    monkeypatch.setattr(GymBatch, "pause", lambda *_: None)
    assert fast == lengths(kind(), fused=False)
    assert len(set(fast)) > 2


def test_the_policy_is_traced_and_only_the_episodes_that_count_are_stepped(monkeypatch):
    calls = []
    for owner, name in ((Leaning, "act"), (CartPoleEnv, "step")):

        def counted(*arguments, original=getattr(owner, name), name=name):  # noqa: B008
            calls.append(name)
            return original(*arguments)

        monkeypatch.setattr(owner, name, counted)
    monkeypatch.setattr(Leaning, "capturable", True, raising=False)
    played = lengths(Leaning(), fused=True)
    assert calls.count("step") == sum(played)
    assert calls.count("act") < episodes.PLAIN_STEPS + 6 < max(played)


@pytest.mark.parametrize("is_wrecked", [False, True])
def test_a_run_and_its_report_say_when_the_last_checkpoint_is_far_below(
    command, monkeypatch, is_wrecked
):
    iterate = Ppo.iterate

    def wrecking(agent, progress):
        iteration = iterate(agent, progress)
        if is_wrecked and progress > 0.9:
            agent.policy.head.logits.weight.data *= -1
        return iteration

    monkeypatch.setattr(Ppo, "iterate", wrecking)
    keys = "env.num_envs=8 algo.n_steps=16 steps=2048 eval.every=512 algo.fused=false out=run"
    ending = command("rl-train", "algo=ppo", *f"{toy('Cue', length=1)} {keys}".split())
    assert ("it scores 0, against 1 at step 1536" in ending.err) == is_wrecked
    assert summary_of("run").get("last_eval", {}).get("score") == (0 if is_wrecked else None)
    assert ("in 1 of 1 runs, the last checkpoint" in command("rl-report", "run").out) == is_wrecked
