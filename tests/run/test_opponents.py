"""Trained policies as Trictrac's opponent."""

import shutil
from pathlib import Path

import gymnasium
import pytest
import torch

import rl_runner
from rl_runner.run.checkpoints.format import Checkpoint
from tests.helpers import SMALL_PPO, TINY_TRICTRAC, policy_of, rows_of, tensors_of, train

SAC = f"algo=sac_discrete {TINY_TRICTRAC}"


@pytest.fixture(scope="module")
def strong(tmp_path_factory):
    settings = (
        "env.num_envs=16 network.hidden_sizes=[32] algo.batch_size=32 algo.learning_rate=0.01"
    )
    return train(f"{SAC} {settings} steps=6000 eval.every=0 out={tmp_path_factory.mktemp('a')}")[
        "out"
    ]


@pytest.fixture(scope="module")
def weak(tmp_path_factory):
    settings = f"{SMALL_PPO} eval.episodes=4 out={tmp_path_factory.mktemp('b')}"
    return train(f"algo=ppo_lstm env=trictrac {settings}")["out"]


def win_rate(player, opponent):
    return rl_runner.evaluate(player, [f"env.opponent={opponent}"], episodes=200)["score"]


@pytest.mark.slow
def test_a_short_run_beats_random_play(strong):
    result = rl_runner.evaluate(strong, ["env.opponent=random"], episodes=200)
    assert result["score"] == result["metrics"]["win_rate"] > 0.85
    assert result["metrics"]["hole_difference"] > 10 * result["metrics"]["hole_difference_stderr"]
    assert 0.35 < result["baselines"]["random"]["win_rate"] < 0.65


@pytest.mark.slow
def test_any_two_policies_can_meet_in_either_seat(strong, weak):
    assert win_rate(strong, weak) > 0.8
    assert win_rate(weak, strong) < 0.2
    assert 0.35 < win_rate(strong, "self") < 0.65


@pytest.mark.slow
def test_masked_ppo_learns_from_afterstates():
    sizes = "env.num_envs=64 network.hidden_sizes=[32] algo.batch_size=128 algo.learning_rate=0.01"
    summary = train(f"algo=ppo env=trictrac {sizes} env.opponent=random steps=12000 eval.every=0")
    assert summary["eval"]["score"] > 0.85


@pytest.mark.slow
def test_self_play_keeps_the_newest_frozen_copies():
    settings = (
        "env.opponent=self env.pool_every=512 env.pool_size=2 checkpoint.every=1 checkpoint.keep=20"
    )
    train(f"{SAC} {settings} steps=2048 out=run")
    saved = tensors_of("run")
    ends = [int(row["step"]) for row in rows_of("run")]
    older, newest = (min(end for end in ends if end >= due) for due in (1024, 1536))
    assert {int(name.split("/")[5]) for name in saved if "/pool/" in name} == {older, newest}
    frozen = f"agent/collector/simulator/rival/pool/{newest}"
    for name, values in policy_of("run", f"step-{newest:012d}").items():
        assert torch.equal(saved[name.replace("policy", frozen, 1)], values)


@pytest.mark.slow
def test_a_loaded_policy_plays_the_gymnasium_game_given_its_masks(strong):
    policy = rl_runner.load_policy(strong)
    env = gymnasium.make(
        "rl_runner/Trictrac-v0",
        opponent=lambda seen, mask: policy.predict(seen, action_masks=mask)[0],
    )
    (observation, info), over = env.reset(seed=0), False
    with pytest.raises(rl_runner.UserError, match="pass action_masks="):
        policy.predict(observation)
    while not over:
        action, _ = policy.predict(observation, action_masks=info["action_mask"])
        observation, _, over, _, info = env.step(action)
    assert info["hole_difference"] != 0


def test_an_opponent_from_another_task_is_refused(drone_run):
    with pytest.raises(rl_runner.UserError, match="trained on another task, env=drone3d"):
        train(f"{SAC} env.opponent={drone_run}")
    assert not Path("outputs").exists()


def test_a_stored_trust_does_not_reach_the_opponents_file(strong):
    rival = Path(shutil.copy(Path(strong, "checkpoints/best.safetensors"), "rival.safetensors"))
    train(f"{SAC} env.opponent={rival} trust=true out=run")
    stored = Checkpoint.read(rival)
    config = stored.config | {"network": {"_target_": "planted.Core"}}
    Checkpoint(**vars(stored) | {"config": config}).write(rival)
    with pytest.raises(rl_runner.UserError, match=r"planted\.Core.*add trust=true"):
        train("resume=run steps=2048")
