"""Whole games, held to a plain reading of the turn order and of the public format."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

from rl_runner import UserError
from rl_runner.envs.trictrac import legal_boards, score_roll
from rl_runner.envs.trictrac.batch import TrictracBatch
from rl_runner.envs.trictrac.positions import POSITIONS
from rl_runner.envs.trictrac.settings import TrictracSettings

START = [15] + [0] * 22 + [-15]
GO = 625


def make(**arguments):
    return gymnasium.make("rl_runner/Trictrac-v0", **arguments)


def encode_board(board):
    counts = np.concatenate([np.maximum(board, 0), np.maximum(-np.array(board), 0)])
    return np.stack([counts >= 1, counts >= 2, counts >= 3, (counts - 3).clip(0) / 12], 1).ravel()


def read_dice(observation):
    return 1 + int(observation[192:198].argmax()), 1 + int(observation[198:204].argmax())


def decode(board, dice, action):
    steps = [(field, field + die) for field, die in zip(divmod(action, 25), dice, strict=True)]
    board = list(board)
    for origin, target in steps:
        if origin:
            board[origin - 1] -= 1
            if target <= 24:
                board[11 if [step[1] for step in steps] == [13, 13] else target - 1] += 1
    return board


class Referee:
    """Keeps its own game from the dice and actions alone, and checks what each seat is shown."""

    def __init__(self, seed):
        self.choose = np.random.default_rng(seed).choice
        self.goes = seed % 4 == 0  # staying makes long settings, which reach the bearing off
        self.board, self.seat, self.events = START, None, set()
        self.holes, self.points, self.flags, self.rolls = [0, 0], [0, 0], [True, True], [0, 0]

    def mark(self, seat, points):
        holes, self.points[seat] = divmod(self.points[seat] + points, 12)
        if holes:
            self.holes[seat] += 2 * holes - (not self.flags[seat])
            self.points[1 - seat], self.flags = 0, [True, True]
        elif points and self.points[1 - seat]:
            self.flags[1 - seat] = False
        return holes > 0

    def counters(self, me):
        return [
            value
            for s in (me, 1 - me)
            for value in (self.points[s] / 12, self.holes[s] / 12, self.flags[s], self.rolls[s] / 3)
        ]

    def decide(self, me, observation, mask):
        dice = read_dice(observation)
        assert self.seat == me or (self.seat is None and dice[0] != dice[1])
        self.rolls[me] += 1
        mine, his = score_roll(self.board, dice, self.rolls[me])
        may_go = self.mark(me, mine)
        assert max(self.holes) < 12
        counters = np.minimum([*self.counters(me), his / 24], 1)
        np.testing.assert_allclose(observation[:192], encode_board(self.board), atol=1e-6)
        np.testing.assert_allclose(observation[204:], [*counters, may_go], atol=1e-6)

        legal = np.flatnonzero(mask)
        boards = [decode(self.board, dice, action) for action in legal[legal < GO]]
        assert sorted(boards) == legal_boards(self.board, dice)
        assert mask[GO] == may_go
        expected = [[*encode_board(board), *counters, 0] for board in boards]
        gone = [0, self.holes[me] / 12, 1, 0, 0, self.holes[1 - me] / 12, 1, 0, 0, 1]
        expected += [[*encode_board(START), *gone]] * may_go
        actions = torch.from_numpy(legal)
        after = POSITIONS.afterstates(torch.from_numpy(observation)[None], 0 * actions, actions)
        np.testing.assert_allclose(after, expected, atol=1e-6)

        action = int(self.choose(legal if self.goes else legal[legal < GO]))
        self.play(me, dice, action, his)
        return action

    def play(self, me, dice, action, his):
        self.seat = me
        if action == GO:
            self.events.add("go")
            self.board, self.points, self.flags, self.rolls = START, [0, 0], [True, True], [0, 0]
            return
        before, after = self.board, decode(self.board, dice, action)
        assert [min(n, 0) for n in after] == [min(n, 0) for n in before]  # no field is shared
        assert sum(after) == sum(before) or max(before[:18]) <= 1  # checkers leave only at the end
        self.mark(1 - me, his)
        if max(after) <= 0:
            self.events.add("exit")
            self.board, self.rolls = START, [0, 0]
        else:
            self.board, self.seat = [-n for n in reversed(after)], 1 - me


@pytest.mark.slow
def test_both_seats_follow_the_laws_through_whole_games():
    referee, events = None, set()
    env = make(opponent=lambda observation, mask: referee.decide(1, observation, mask))
    for seed in range(12):
        referee = Referee(seed)
        (observation, info), total, over = env.reset(seed=seed), 0, False
        while not over:
            action = referee.decide(0, observation, info["action_mask"])
            observation, reward, over, _, info = env.step(action)
            total += reward
        events |= referee.events
        holes = (12 * observation[[205, 209]]).round()
        assert holes.max() == 12 > holes.min()
        assert holes.min() == referee.holes[holes.argmin()]
        assert (info["is_success"], info["hole_difference"]) == (
            holes[0] == 12,
            holes[0] - holes[1],
        )
        assert total == pytest.approx(0.1 * (holes[0] - holes[1]) + np.sign(holes[0] - holes[1]))
        assert np.flatnonzero(info["action_mask"]).tolist() == [0]
    assert events == {"go", "exit"}


def play(player, opponent, games):
    """The last step's metrics and the agent's decisions, of one game in each copy."""
    env = TrictracBatch(TrictracSettings(opponent=opponent), games)
    seen, rule = env.reset(0), env.baselines()[player]
    wins, lengths = torch.zeros(games), torch.zeros(games)
    for decisions in range(1, 500):
        assert seen.mask.any(1).all()
        assert torch.equal(POSITIONS.expand(POSITIONS.compact(seen.features)), seen.features)
        step = env.step(rule(seen))
        seen, ended = step.observation, step.terminated & (lengths == 0)
        wins[ended], lengths[ended] = step.metrics["win_rate"][ended], decisions
        if lengths.all():
            return wins.mean().item(), lengths.mean().item()
    pytest.fail("a game did not end")


@pytest.mark.slow
def test_equal_players_win_half_and_random_games_have_their_known_length():
    wins, decisions = play("random", "random", 2000)
    assert wins == pytest.approx(0.5, abs=0.035)
    assert 2 * decisions == pytest.approx(74, abs=3)
    assert play("heuristic", "heuristic", 1000)[0] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("player", "opponent", "wins"),
    [("heuristic", "random", 1), ("heuristic", "random_go", 1), ("random", "mix", 0.25)],
)
def test_the_heuristic_beats_random_play_from_either_seat(player, opponent, wins):
    assert play(player, opponent, 500)[0] == pytest.approx(wins, abs=0.05)


def test_points_are_rewarded_and_a_long_game_is_cut():
    env = make(opponent="heuristic", point_reward=1, hole_reward=0, max_decisions=8)
    scored = []
    for seed in range(30):
        env.reset(seed=seed)
        steps = [env.step(env.unwrapped.action_masks().argmax()) for _ in range(8)]
        assert [step[2:4] for step in steps] == [(False, False)] * 7 + [(False, True)]
        last = 12 * steps[-1][0]
        if last[205] == last[209] == 0:
            scored.append(sum(step[1] for step in steps))
            assert scored[-1] == pytest.approx(last[204] - last[208])
    assert any(scored)


def test_gymnasium_accepts_the_environment_when_its_actions_are_legal(monkeypatch):
    env = make(render_mode="rgb_array").unwrapped
    step = env.step
    monkeypatch.setattr(env, "step", lambda _action: step(env.action_masks().argmax()))
    check_env(env)
    env.reset(seed=0)
    before = env.render()
    env.step(0)
    assert (env.render() != before).any()


@pytest.mark.parametrize(
    ("action", "words"), [(GO, "625 is masked"), (-1, "-1 is masked"), (1.5, "whole number")]
)
def test_a_masked_action_is_an_error_that_changes_nothing(action, words):
    env = make()
    legal = env.reset(seed=0)[1]["action_mask"].argmax()
    expected = env.step(legal)[0]
    env.reset(seed=0)
    with pytest.raises(UserError, match=words):
        env.step(action)
    np.testing.assert_array_equal(env.step(legal)[0], expected)
