"""Looking one roll ahead, and playing a checkpoint in the terminal."""

import io
import itertools
import re

import numpy as np
import pytest
import torch

import rl_runner
from rl_runner import UserError
from rl_runner.envs.trictrac import score_roll, text
from rl_runner.envs.trictrac.look_ahead import expected_returns
from rl_runner.envs.trictrac.positions import HIS_MARKS, OWED, ROLLS, compact
from rl_runner.envs.trictrac.settings import TrictracSettings
from tests.envs.test_trictrac_task import GO, decode, make, read_dice
from tests.helpers import TINY_TRICTRAC, train

POINTS_ALONE = TrictracSettings(point_reward=1.0, hole_reward=0.0, win_reward=0.0)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trictrac") / "run"
    return train(f"algo=sac_discrete {TINY_TRICTRAC} out={folder}")["out"]


def decisions(count):
    """Yield the observations and actions of random play, from early in a game."""
    env, random = make(opponent="random"), np.random.default_rng(0)
    observation, info = env.reset(seed=3)
    for _ in range(count):
        action = random.choice(np.flatnonzero(info["action_mask"][:GO]))
        yield observation, int(action), bool(info["action_mask"][GO])
        observation, *_, info = env.step(action)


def worth(observation, action, value):
    features, values = (
        torch.tensor(observation)[None],
        lambda seen: torch.full((len(seen.mask),), value),
    )
    return expected_returns(features, torch.tensor([action]), values, POINTS_ALONE).item()


@pytest.mark.slow
def test_a_play_costs_what_he_marks_over_all_36_throws_and_the_value_of_his_turn():
    costs, goes = [], 0
    for observation, action, may_go in decisions(16):
        position = compact(torch.tensor(observation)).tolist()
        his_board = [-n for n in reversed(decode(position[:24], read_dice(observation), action))]
        throws = itertools.product(range(1, 7), repeat=2)
        marks = [score_roll(his_board, dice, position[HIS_MARKS + ROLLS] + 1)[0] for dice in throws]
        costs.append(position[OWED] + np.mean(marks))
        assert worth(observation, action, value=0.5) == pytest.approx(-costs[-1] - 0.5, abs=1e-5)
        if may_go:
            goes += 1
            assert worth(observation, GO, value=0.5) == pytest.approx(0.5)
    assert (max(costs) > 1, goes > 0) == (True, True)


@pytest.mark.slow
def test_looking_ahead_beats_the_same_network_without_it(run):
    # This network has learnt nothing, so all that it gains comes from seeing the points at stake.
    keys = {"episodes": 60, "baselines": False, "env": {"opponent": "self", "point_reward": 1.0}}
    plain, ahead = (rl_runner.evaluate(run, look_ahead=on, **keys) for on in (False, True))
    assert ahead["score"] > max(0.7, plain["score"] + 0.15)


def test_what_cannot_look_ahead_or_play_is_refused_by_name(run, drone_run, command):
    with pytest.raises(UserError, match="needs a run of algo=sac_discrete env=trictrac"):
        rl_runner.evaluate(drone_run, look_ahead=True)
    with pytest.raises(UserError, match="leave out deterministic=false"):
        rl_runner.evaluate(run, look_ahead=True, deterministic=False)
    ending = command("rl-play", f"checkpoint={drone_run}")
    assert (ending.code, "rl-play plays Trictrac" in ending.err) == (2, True)


@pytest.mark.parametrize(
    ("action", "dice", "by_opponent", "words"),
    [
        (25 * 1 + 7, (6, 2), False, "1 to 7, 7 to 9"),
        (25 * 1 + 7, (6, 2), True, "24 to 18, 18 to 16"),
        (25 * 8 + 10, (5, 3), False, "8 to 12, 10 to 12"),
        (25 * 22, (6, 1), True, "3 to off"),
        (0, (6, 1), False, "no play"),
        (GO, (6, 1), False, "go"),
    ],
)
def test_a_play_is_told_in_the_persons_own_fields(action, dice, by_opponent, words):
    assert text.play_text(action, dice, by_opponent) == words


def test_a_person_plays_a_whole_game_or_leaves(run, command, monkeypatch):
    def play(typed):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        ending = command("rl-play", f"checkpoint={run}", "seed=1", "look_ahead=true")
        assert (ending.code, ending.err) == (0, "")
        return ending.out

    whole = play("1\n" * 2000)
    ours, his = re.findall(r"(\d+) holes", whole)[-2:]
    assert "12" in (ours, his)
    assert whole.endswith("You win.\n" if ours == "12" else "You do not win.\n")
    left = play("what?\n999\n")
    assert (left.count("You roll"), left.count("Your play")) == (1, 3)
    assert left.endswith("You leave the game.\n")
