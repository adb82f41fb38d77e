"""The rules engine, against 3,000 reference rolls and the cases that those leave out."""

import gzip
import json

import numpy as np
import pytest

from rl_runner import UserError
from rl_runner.envs.trictrac import legal_boards, score_roll
from rl_runner.envs.trictrac.game import GAME, mark
from rl_runner.envs.trictrac.queries import judge
from tests.helpers import DATA

with gzip.open(DATA / "trictrac-positions.jsonl.gz") as lines:
    CASES = [json.loads(line) for line in lines]
MARKS = ("holes", "points", "bredouille")


def board(text):
    counts = dict(map(int, part.split(":")) for part in text.split())
    return [counts.get(field, 0) for field in range(1, 25)]


def game_with(marks):
    game = np.zeros(1, GAME)[0]
    for name in MARKS:
        game[name] = [side[name] for side in marks]
    return game


def has_marks(game, marks):
    expected = game_with(marks)
    expected["holes"] = expected["holes"].clip(max=12)
    return all((game[name] == expected[name]).all() for name in MARKS)


@pytest.mark.slow
def test_every_reference_roll_has_its_boards_jans_and_points():
    assert len(CASES) == 3000
    for case in CASES:
        roll = case["board"], case["dice"], case["roll_number"]
        assert legal_boards(*roll[:2]) == case["legal"], case["id"]
        assert judge(*roll).jans == case["jans"], case["id"]
        assert score_roll(*roll) == tuple(case["points"]), case["id"]


def test_every_reference_roll_is_marked_right():
    for case in CASES:
        game = game_with(case["marks"])
        gained = mark(game, 0, case["points"][0])
        assert has_marks(game, case["marks_after_roll"]), case["id"]
        if game["holes"][0] < 12:
            assert (gained > 0) == case["may_go"], case["id"]
            mark(game, 1, case["points"][1])
        assert has_marks(game, case["marks_after_play"]), case["id"]


FULL_BIG_JAN = "7:2 8:2 9:3 10:3 11:3 12:2"


# The results list my checkers only, or count the boards. None is not checked.
@pytest.mark.parametrize(
    ("position", "dice", "results", "jans"),
    [
        ("1:-7 2:-8 9:1 23:10 24:4", (3, 3), ["15:1 23:10 24:4"], {}),
        ("1:12 10:1 11:2 24:-15", (2, 2), 3, None),
        ("1:-15 23:2", (6, 1), ["24:1"], {}),
        ("1:-15 19:2 20:2 21:2 22:2 23:2 24:5", (5, 3), 8, {}),
        ("1:-15 22:1 24:9", (4, 2), ["24:9"], None),
        ("1:-15 23:1 24:1", (4, 1), [""], {"exit": 1}),
        ("1:-15 23:2", (2, 1), ["24:1"], {}),
        ("1:-15 15:1 16:1 20:2 21:2 22:2 23:2 24:5", (4, 3), None, {"fill": 1}),
        ("1:4 2:2 3:1 4:2 5:2 6:4 24:-15", (1, 1), None, {"fill": 1}),
        (
            f"{FULL_BIG_JAN} 13:-4 14:-3 15:-2 16:-2 17:-2 18:-2",
            (6, 6),
            [FULL_BIG_JAN],
            {"conserve": 1, "helpless": 2},
        ),
        ("2:-13 5:1 13:-2 23:3 24:11", (4, 4), ["9:1 23:3 24:11"], {"helpless": 1}),
        (
            "1:11 6:-1 8:3 11:1 16:-2 19:-1 24:-11",
            (5, 5),
            ["1:11 8:1 11:1 12:2"],
            {"hit_small": 1},
        ),
        ("1:-14 23:1 24:-1", (2, 1), [""], {"exit": 1, "hit_small": 1}),
    ],
)
def test_where_the_reference_engine_departs_from_the_laws(position, dice, results, jans):
    verdict = judge(board(position), dice, roll_number=9)
    mine = [[max(count, 0) for count in result] for result in verdict.boards]
    if isinstance(results, int):
        assert len(mine) == results
    elif results:
        assert mine == [board(result) for result in results]
    assert jans in (None, verdict.jans)


def test_one_checker_short_of_the_corner_does_not_bar_a_doublets_puissance():
    assert board("1:12 10:1 12:2 24:-15") in legal_boards(board("1:12 10:1 11:2 24:-15"), (2, 2))


def test_the_second_side_to_score_can_still_win_bredouille():
    game = game_with([{"holes": 0, "points": 0, "bredouille": True}] * 2)
    assert [mark(game, 1, 4), mark(game, 0, 6), mark(game, 0, 6)] == [0, 0, 2]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (([0] * 23, (1, 2), 1), "board must be a list of 24 whole numbers"),
        (([0.5] * 24, (1, 2), 1), "board must be a list of 24 whole numbers"),
        ((board("1:16 24:-15"), (1, 2), 1), "16 of my checkers"),
        ((board("1:15"), (1, 2), 1), "0 of his checkers"),
        ((board("1:14 24:-15"), (1, 2), 1), "none can be borne off"),
        ((board("1:14 12:1 24:-15"), (1, 2), 1), "one of my checkers is alone on its corner"),
        ((board("1:15 5:-1 24:-14"), (1, 2), 1), "one of his checkers"),
        ((board("1:15 24:-15"), (0, 7), 1), "must show 1 to 6"),
        ((board("1:15 24:-15"), (3,), 1), "dice must be a list of 2"),
        ((board("1:15 24:-15"), (1, 2), 0), "roll_number"),
    ],
)
def test_an_impossible_roll_is_named(arguments, words):
    with pytest.raises(UserError, match=words):
        score_roll(*arguments)
