"""Grand Trictrac, by the laws of the two-player game. See docs/trictrac.md."""

from rl_runner.envs.trictrac.queries import legal_boards, score_roll

__all__ = ["legal_boards", "score_roll"]
