"""Choosing a run's best checkpoint, and scoring it on other episodes."""

import logging
from copy import deepcopy
from dataclasses import replace
from typing import Any

from rl_runner.errors import UserError
from rl_runner.interfaces import Agent, Policy
from rl_runner.run.checkpoints.format import Checkpoint
from rl_runner.run.checkpoints.weights import restore_policy
from rl_runner.run.config import RunConfig
from rl_runner.run.evaluation.episodes import (
    SCORING_SEED,
    baseline_results,
    evaluate,
    evaluation_env,
)
from rl_runner.run.opponents import seat_opponent
from rl_runner.run.output.folder import RunFolder
from rl_runner.run.randomness import Stream

log = logging.getLogger(__name__)


class Selection:
    """The best score so far is kept in the best checkpoint itself, so the two cannot disagree."""

    def __init__(self, config: RunConfig, folder: RunFolder, policy: Policy) -> None:
        self.config, self.folder = config, folder
        task = config.env.for_selection()
        try:
            self.env = evaluation_env(task, config.eval)
        except UserError as error:
            raise UserError(
                f"{error}. That copy was for evaluation: if the simulator allows only one "
                "instance, set eval.episodes=0 and use rl-eval afterwards."
            ) from error
        seat_opponent(task, self.env, policy, config.trust)
        self.best: Checkpoint | None = None
        if folder.best.exists():
            try:
                self.best = Checkpoint.read(folder.best)
            except UserError as error:
                log.warning("%s The next evaluation will replace it.", error)

    def consider(self, policy: Policy, candidate: Checkpoint) -> dict[str, Any]:
        """Evaluate `policy`, and save it as `candidate` unless an earlier one scored higher."""
        result = evaluate(policy, self.env, self.config.eval, self.config.seed, Stream.SELECTION)
        # A tie goes to the later policy: on a task with a top score, it is the steadier one.
        if self.best is None or _rank(result["score"]) >= _rank(self.best.score):
            self.best = replace(candidate, score=result["score"], state=deepcopy(candidate.state))
            self.folder.save_best(self.best)
        return result

    def final_scores(self, agent: Agent) -> dict[str, Any]:
        """Score the best checkpoint just as `rl-eval` would, as "eval", and the agent's helpers."""
        config, policy, settings = self.config, agent.policy, self.config.eval
        if self.best is not None:
            device = next(policy.parameters()).device
            policy = restore_policy(config, self.best, self.folder.best).to(device)
        if (task := config.env.for_scoring()) != config.env.for_selection():
            self.env.close()
            self.env = evaluation_env(task, settings)
        results = {
            name: evaluate(player, self.env, settings, SCORING_SEED, Stream.SCORING)
            for name, player in {"eval": policy, **agent.helpers}.items()
        }
        results["eval"] |= baseline_results(self.env, settings, SCORING_SEED)
        return results

    def close(self) -> None:
        self.env.close()


def _rank(score: float | None) -> float:
    return float("-inf") if score is None else score
