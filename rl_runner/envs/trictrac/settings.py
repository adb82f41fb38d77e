"""What a user can change about Trictrac, in a config or as arguments of `gymnasium.make`."""

from dataclasses import dataclass

from rl_runner.settings import setting


@dataclass
class TrictracSettings:
    opponent: str = setting(
        "mix",
        "`random`, `random_go`, `heuristic`, `mix`, `self`, or a checkpoint's path.",
        text=True,
    )
    max_decisions: int = setting(2000, "The agent's decisions before a game is cut short.", low=1)
    point_reward: float = setting(0.0, "For each point marked, less the opponent's.")
    hole_reward: float = setting(0.1, "For each hole gained, less the opponent's.")
    win_reward: float = setting(1.0, "For a win; a loss costs as much.")
