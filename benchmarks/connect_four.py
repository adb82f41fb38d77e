"""Connect Four by self-play, against a random player and one that looks a move ahead."""

from pathlib import Path

import numpy as np
from pettingzoo.classic import connect_four_v3

import rl_runner
from benchmarks.runs import print_table, score, side_by_side, train

SEEDS = (1, 2, 3)  # The preset was tuned on seed 0.
GAMES = 1000
ROWS, COLUMNS = 6, 7
LINES = [
    [(row + i * down, column + i * right) for i in range(4)]
    for row in range(ROWS)
    for column in range(COLUMNS)
    for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
    if row + 3 * down < ROWS and 0 <= column + 3 * right < COLUMNS
]
LINE_ROWS, LINE_COLUMNS = np.moveaxis(LINES, -1, 0)


def tactical_move(observation: dict[str, np.ndarray], random: np.random.Generator) -> int:
    """Take a win if there is one, or else block a loss, or else play any legal column."""
    board, legal = observation["observation"], np.flatnonzero(observation["action_mask"])
    landing = ROWS - 1 - board.sum((0, 2))
    for side in (0, 1):  # The first plane holds the mover's own pieces.
        completing = []
        for column in legal:
            pieces = board[..., side].copy()
            pieces[landing[column], column] = 1
            if pieces[LINE_ROWS, LINE_COLUMNS].all(1).any():
                completing.append(column)
        if completing:
            return int(random.choice(completing))
    return int(random.choice(legal))


def against_tactical(run: Path, games: int, seed: int = 1) -> dict[str, float]:
    """Return the shares of wins, draws and losses. The policy moves first in every other game."""
    policy, random = rl_runner.load_policy(run), np.random.default_rng(seed)
    env, results = connect_four_v3.env(), []
    for game in range(games):
        env.reset()
        seat = env.possible_agents[game % 2]
        while not any(env.terminations.values()):
            seen = env.observe(env.agent_selection)
            is_ours = env.agent_selection == seat
            env.step(policy.predict(seen)[0] if is_ours else tactical_move(seen, random))
        results.append(env.rewards[seat])
    rates = {"win_rate": 1, "draw_rate": 0, "loss_rate": -1}
    return {name: results.count(reward) / games for name, reward in rates.items()}


def main() -> None:
    runs = side_by_side(train, [f"algo=ppo env=connect_four seed={seed}" for seed in SEEDS])
    rows = []
    for seed, run in zip(SEEDS, runs, strict=True):
        results = score(run, GAMES, "env.opponent=random"), against_tactical(run.folder, GAMES)
        cells = [f"{r['win_rate']:.1%} ({r['draw_rate']:.1%} drawn)" for r in results]
        rows.append([seed, *cells, f"{run.seconds:.0f} s, {run.peak_megabytes:.0f} MB"])
    print_table(["Seed", "Against `random`", "Against the look-ahead", "Whole command"], rows)


if __name__ == "__main__":
    main()
