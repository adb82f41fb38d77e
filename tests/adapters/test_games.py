"""A turn-based game as a task for one agent: seats, rewards, endings and opponents."""

from contextlib import closing
from pathlib import Path

import pytest
import torch
from PIL import Image

import rl_runner
from rl_runner import UserError
from rl_runner.adapters.pettingzoo_task import PettingZooConfig
from tests.games import Nim
from tests.helpers import SMALL_PPO, assert_same_tensors, tensors_of, train

NIM = "env=pettingzoo env.id=tests.games"
BOTH = ["north", "south"]


def steps_of(rows, count, cut=False):
    """The learner is north in the first env, and south in the second."""
    kwargs = {"rows": rows, "cut": cut}
    env = PettingZooConfig(id="tests.games:Script", kwargs=kwargs, opponent="random").build(2, True)
    with closing(env):
        first = env.reset(0).features.flatten().tolist()
        return first, [env.step(torch.zeros(2, 2)) for _ in range(count)]


def results(step):
    return [step.metrics[f"{name}_rate"].tolist() for name in ("win", "draw", "loss")]


def test_rewards_from_the_other_turn_reach_the_learner_who_then_changes_seats():
    rows = [("north", 1, 2, []), ("south", 4, 8, []), ("south", 16, 32, []), ("north", 0, 0, BOTH)]
    first, steps = steps_of(rows, 4)
    assert first == [0, 1]
    assert [step.reward.tolist() for step in steps] == [[21, 10], [0, 32], [10, 21], [32, 0]]
    assert [step.terminated.tolist() for step in steps] == [[False] * 2, [True] * 2] * 2
    assert results(steps[1]) == [[0, 1], [0, 0], [1, 0]]
    assert results(steps[3]) == [[1, 0], [0, 0], [0, 1]]


def test_a_game_that_is_cut_shows_the_learner_its_last_view_and_is_drawn():
    _, (step,) = steps_of([("north", 0, 0, []), ("south", 0, 0, BOTH)], 1, cut=True)
    assert (step.truncated.tolist(), step.terminated.tolist()) == ([True] * 2, [False] * 2)
    assert step.final_observation.features.flatten().tolist() == [2, 2]
    assert results(step) == [[0, 0], [1, 1], [0, 0]]


def test_a_game_that_ends_before_the_learner_moves_still_counts():
    _, (step,) = steps_of([("north", -1, 1, BOTH)], 1)
    assert (step.reward.tolist(), step.terminated.tolist()) == ([-1, 1], [True, True])
    assert results(step) == [[0, 1], [0, 0], [1, 0]]


def test_one_player_may_play_on_after_the_other_is_out():
    rows = [("north", 1, 0, ["north"]), ("south", 0, 1, []), ("south", 0, 1, ["south"])]
    _, (first, second) = steps_of(rows, 2)
    assert (first.terminated.tolist(), first.metrics["loss_rate"][0]) == ([True, False], 1)
    assert (second.terminated[1], second.metrics["win_rate"][1]) == (True, 1)


def wrong_moves(run, observed=True):
    """List the piles from which a policy misses the winning move."""
    policy, wrong = rl_runner.load_policy(run), []
    for stones in (n for n in range(1, 11) if n % 4):
        legal = [stones >= taken for taken in (1, 2, 3)]
        if observed:
            move, _ = policy.predict({"stones": stones, "action_mask": legal})
        else:
            move, _ = policy.predict(stones, action_masks=legal)
        wrong += [stones] * int(move != stones % 4)
    return wrong


@pytest.mark.slow
def test_ppo_learns_nim_perfectly_by_self_play_and_wins_from_either_seat():
    sizes = "env.num_envs=32 algo.n_steps=8 algo.n_epochs=2 algo.learning_rate=0.005"
    settings = "env.pool_every=256 env.pool_size=2 algo.ent_coef=0.1 eval.every=0"
    summary = train(f"algo=ppo {NIM} {sizes} {settings} steps=5120 out=run")
    assert wrong_moves("run") == []
    metrics = summary["eval"]["metrics"]
    assert (
        summary["eval"]["score"] == metrics["win_rate"] == pytest.approx(1 - metrics["loss_rate"])
    )

    policy, game = rl_runner.load_policy("run"), Nim()
    for stones, winner in ((10, "north"), (8, "south")):
        game.reset(seed=0)
        game.leave(stones)
        while game.stones:
            game.step(policy.predict(game.observe(game.agent_selection))[0])
        assert game.rewards[winner] == 1


@pytest.mark.slow
def test_discrete_sac_learns_nim_with_its_masks_in_the_info():
    sizes = "algo.learning_starts=300 algo.batch_size=64 algo.learning_rate=0.005 steps=8192"
    task = f"{NIM} +env.kwargs.mask=info env.opponent=self env.pool_every=512 env.pool_size=2"
    train(f"algo=sac_discrete {task} {sizes} eval.every=0 out=run")
    assert wrong_moves("run", observed=False) == []


@pytest.mark.slow
def test_workers_play_the_same_games():
    settings = f"algo=ppo network=gru {NIM} {SMALL_PPO} env.pool_every=128 eval.episodes=0"
    train(f"{settings} out=here")
    train(f"{settings} env.vectorize=subproc env.workers=2 out=there")
    assert_same_tensors(tensors_of("here"), tensors_of("there"))


@pytest.mark.slow
def test_a_resumed_run_keeps_its_pool_and_is_filmed_to_the_last_move():
    train(f"algo=ppo {NIM} {SMALL_PPO} env.pool_every=128 env.pool_size=3 eval.every=0 out=run")
    before = {k: v.clone() for k, v in tensors_of("run").items() if k.startswith("pool/384/")}
    train("resume=run steps=640 trust=true")
    after = tensors_of("run")
    assert {k.split("/")[1] for k in after if k.startswith("pool/")} == {"256", "384", "512"}
    assert_same_tensors(before, {name: after[name] for name in before})

    rl_runner.evaluate("run", episodes=2, trust=True, video="game.gif")
    with Image.open("game.gif") as film:
        film.seek(film.n_frames - 1)
        assert film.convert("L").getpixel((0, 0)) == 0  # No stone is left.


@pytest.mark.parametrize("env", [Nim, Nim(), lambda: Nim()], ids=["class", "env", "function"])
def test_a_game_may_be_passed_in_python(env):
    summary = train(f"algo=ppo {SMALL_PPO} steps=1 eval.episodes=2 out=run", env=env)
    assert list(summary["eval"]["baselines"]) == ["random"]
    assert "draw_rate" in rl_runner.evaluate("run", env=env, episodes=2)["metrics"]


@pytest.mark.slow
def test_connect_four_trains_and_opens_with_no_trust():
    pytest.importorskip("pygame")
    train("algo=ppo env=connect_four env.num_envs=8 steps=128 eval.episodes=2 out=run")
    result = rl_runner.evaluate("run", ["env.opponent=run"], episodes=4, video="game.gif")
    rates = [result["metrics"][f"{name}_rate"] for name in ("win", "draw", "loss")]
    assert sum(rates) == 1


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("+env.kwargs.players=3", "among 3 players, and self-play needs exactly two"),
        ("env.id=tests.games:Lopsided", "south observes"),
        ("env.opponent=randm", "Did you mean random?"),
        ("+env.kwargs.mask=short", "needs 3 entries"),
        ("algo=mappo", "Use algo=ppo"),
        ("algo=dqn", "Use algo=ppo or algo=pqn or algo=sac_discrete"),
    ],
)
def test_what_does_not_fit_is_refused(command, overrides, words):
    ending = command("rl-train", "algo=ppo", *NIM.split(), overrides)
    assert (ending.code, Path("outputs").exists()) == (2, False)
    assert words in ending.err


@pytest.mark.parametrize("other", ["env.id=tests.games:OtherNim", "+env.kwargs.most=5"])
def test_an_opponent_from_another_game_is_refused(other):
    train(f"algo=ppo {NIM} {SMALL_PPO} steps=1 eval.episodes=0 out=run")
    with pytest.raises(UserError, match=r"another task, env\.id=tests\.games.*Name a run of this"):
        train(f"algo=ppo {NIM} {other} env.opponent=run")
