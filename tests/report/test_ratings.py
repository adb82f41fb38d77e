"""Elo ratings, and the command that plays for them."""

import json
import math

import numpy as np
import pytest

from rl_runner.report.elo import ratings
from tests.helpers import SMALL_PPO, TINY_TRICTRAC, train

NIM = f"algo=ppo env=pettingzoo env.id=tests.games {SMALL_PPO} eval.every=0"


def test_two_players_get_the_textbook_gap_and_interval():
    elo, half_widths = ratings(np.array([[0, 74.5], [24.5, 0]]))  # One more draw makes 75 to 25.
    assert elo == pytest.approx([200 * math.log10(3), -200 * math.log10(3)])
    error_of_gap = 400 / math.log(10) / math.sqrt(100 * 0.75 * 0.25)
    assert half_widths == pytest.approx([1.96 * error_of_gap / 2] * 2)


def test_a_clean_sweep_has_a_finite_rating_and_a_wide_interval():
    elo, half_widths = ratings(np.array([[0, 1e6], [0, 0]]))
    assert elo[0] - elo[1] == pytest.approx(400 * math.log10(2e6 + 1))
    assert half_widths.min() > 200


def test_the_intervals_cover_known_ratings_about_95_times_in_100():
    truth, random, covered = np.array([-200, -50, 50, 200]), np.random.default_rng(0), []
    chances = 1 / (1 + 10 ** ((truth[None] - truth[:, None]) / 400))
    for _ in range(150):
        wins = np.triu(random.binomial(100, chances), 1)
        elo, half_widths = ratings(wins + np.tril(100 - wins.T, -1))
        covered.append(abs(elo - truth) < half_widths)
    assert 0.92 < np.mean(covered) < 0.98


@pytest.fixture(scope="module")
def nim_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nim")
    train(f"{NIM} steps=1 algo.learning_rate=1e-9 out={folder}/new")
    train(f"{NIM} steps=2560 algo.learning_rate=0.01 env.pool_every=128 out={folder}/taught")
    return f"{folder}/new", f"{folder}/taught"


@pytest.mark.slow
def test_the_stronger_player_is_rated_higher_and_equals_overlap(command, nim_runs):
    ending = command("rl-rate", "random", *nim_runs, "trust=true", "format=json", "games=198")
    result = json.loads(ending.out)
    taught, second, third = result["players"]
    assert (result["games"], taught["name"]) == (200, nim_runs[1])
    assert taught["low"] > second["high"] > third["high"] > second["low"]
    assert taught["points"]["random"] > 0.7
    assert second["points"][taught["name"]] == pytest.approx(1 - taught["points"][second["name"]])
    table = command("rl-rate", *nim_runs, "trust=true", "games=40").out.splitlines()
    assert table[1].split()[:2] == ["1", nim_runs[1]]


@pytest.mark.slow
def test_trictracs_own_players_are_rated_too(command):
    train(f"algo=sac_discrete {TINY_TRICTRAC} steps=1 out=run")
    ending = command("rl-rate", "run", "heuristic", "random", "games=8", "format=json")
    met = {player["name"]: set(player["points"]) for player in json.loads(ending.out)["players"]}
    assert met == {"run": {"heuristic", "random"}, "heuristic": {"run"}, "random": {"run"}}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("{new} trust=true", "two or more players"),
        ("{new} {new} trust=true", "named twice"),
        ("{new} random", "add trust=true"),
        ("{new} nobody trust=true", "the game's own players are random"),
        ("{new} {drone} trust=true", "another task, env=drone3d"),
        ("{drone} {new} trust=true", "no turn-based game"),
        ("{new} random gmes=4", "Did you mean games?"),
    ],
)
def test_what_cannot_be_rated_is_refused(command, nim_runs, drone_run, arguments, words):
    ending = command("rl-rate", *arguments.format(new=nim_runs[0], drone=drone_run).split())
    assert ending.code == 2
    assert words in ending.err
