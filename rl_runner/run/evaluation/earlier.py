"""In self-play, trying a policy against earlier ones, since all soon beat a random player."""

from typing import Any, cast

from rl_runner.interfaces import BatchedEnv, Policy, TwoPlayerEnv
from rl_runner.run.config import RunConfig
from rl_runner.run.evaluation.episodes import evaluate, evaluation_env
from rl_runner.run.opponents import OpponentPool, Panel, frozen
from rl_runner.run.randomness import Stream

BEST = -2  # This is the best checkpoint's key on the panel. The pool's keys count steps.


def points(metrics: dict[str, Any]) -> float:
    """Return the mean for a game, where a win counts 1 and a draw one half."""
    return metrics["win_rate"] + metrics.get("draw_rate", 0) / 2


class EarlierPlayers:
    def __init__(self, config: RunConfig, opponent: OpponentPool) -> None:
        self.config, self.opponent = config, opponent
        self.env = cast(TwoPlayerEnv, evaluation_env(config.env, config.eval))

    @staticmethod
    def of(config: RunConfig, training_env: BatchedEnv) -> "EarlierPlayers | None":
        opponent = getattr(training_env, "opponent", None)
        if isinstance(opponent, OpponentPool) and opponent.rival.against_earlier:
            return EarlierPlayers(config, opponent)
        return None

    def compare(self, policy: Policy, best: Policy) -> tuple[float, float]:
        """Return the points that each takes from one panel: the pool's copies, and `best`."""
        config, env = self.config, self.env
        members = self.opponent.pool.copies | {BEST: frozen(best)}

        def points_of(player: Policy) -> float:
            env.opponent = Panel(members, env.num_envs, self.opponent.deterministic)
            result = evaluate(player, env, config.eval, config.seed, Stream.SELECTION)
            return points(result["metrics"])

        return points_of(policy), points_of(best)

    def close(self) -> None:
        self.env.close()
