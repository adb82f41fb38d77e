"""What a user can change about Trictrac, in a config or as arguments of `gymnasium.make`."""

from dataclasses import dataclass

from rl_runner.settings import setting


@dataclass
class TrictracSettings:
    opponent: str = setting(
        "mix",
        "The other side is played by `random`, `random_go`, `heuristic`, `mix`, `self`, or the "
        "checkpoint at this path.",
        text=True,
    )
    max_decisions: int = setting(2000, "A game is cut after this many agent decisions.", low=1)
    point_reward: float = setting(0.0, "Each point earns this, and each opposing one costs it.")
    hole_reward: float = setting(0.1, "Each hole earns this, and each opposing one costs it.")
    win_reward: float = setting(1.0, "A win earns this, and a loss costs it.")
