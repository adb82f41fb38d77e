"""Choosing a run's best checkpoint, and scoring it on other episodes."""

import logging
import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from rl_runner.errors import UserError
from rl_runner.interfaces import Agent, BatchedEnv, Policy
from rl_runner.run.checkpoints.format import Checkpoint
from rl_runner.run.checkpoints.weights import restore_policy
from rl_runner.run.clock import Clock
from rl_runner.run.config import RunConfig
from rl_runner.run.evaluation.earlier import EarlierPlayers
from rl_runner.run.evaluation.episodes import (
    SCORING_SEED,
    baseline_results,
    describe,
    evaluate,
    evaluation_env,
    play,
)
from rl_runner.run.evaluation.schedule import evaluation_schedule
from rl_runner.run.opponents import seat_opponent
from rl_runner.run.output.folder import RunFolder
from rl_runner.run.randomness import Stream

log = logging.getLogger(__name__)

# A return is far below another if the gap passes both of these.
FAR_SHARE, FAR_STANDARD_ERRORS = 0.25, 3
FEWEST_EPISODES = 3  # Fewer say too little of their own spread.


class Selection:
    """The best score so far is kept in the best checkpoint itself, so the two cannot disagree."""

    def __init__(
        self, config: RunConfig, folder: RunFolder, policy: Policy, training_env: BatchedEnv
    ) -> None:
        self.config, self.folder = config, folder
        self.interval, episodes, self.is_metered = evaluation_schedule(config, training_env.spec)
        self.settings = replace(config.eval, episodes=episodes)
        self.longest_episode = training_env.spec.time_limit or config.eval.max_steps
        self.last_cost = 0  # The last evaluation took about as long as this many training steps.
        task, self.device = config.env.for_selection(), next(policy.parameters()).device
        try:
            self.env = evaluation_env(task, self.settings, self.device)
        except UserError as error:
            mend = "eval.episodes=0 and use rl-eval afterwards"
            raise UserError(
                f"{error}. That env was for evaluation: if the simulator allows only one instance, "
                f"set {'env.single_instance=true' if hasattr(task, 'single_instance') else mend}."
            ) from error
        seat_opponent(self.env, policy, config.trust)
        self.earlier = EarlierPlayers.of(config, training_env)
        self.best: Checkpoint | None = None
        self.latest: dict[str, Any] | None = None  # This is the newest policy's selection result.
        if folder.best.exists():
            try:
                self.best = Checkpoint.read(folder.best)
            except UserError as error:
                log.warning("%s The next evaluation will replace it.", error)

    def rescore_best(self, learner: Policy) -> None:
        """Score a resumed run's best checkpoint again, since the task's code may have changed."""
        if self.best is None:
            return
        before, now = self.best.score, self._selection_result(self._best_policy(learner))["score"]
        if math.isclose(_rank(before), _rank(now), rel_tol=1e-6):
            return
        if self.best.state.get("episodes") == self.settings.episodes:
            log.warning(
                "The best checkpoint, of step %d, scored %s and now scores %s, so later policies "
                "are compared with that. Has the task changed?",
                self.best.steps,
                before,
                now,
            )
        self._keep(replace(self.best, score=now))

    def can_afford(self, clock: Clock) -> bool:
        """Whether one more evaluation would keep them all within the budget for the steps so far.

        Its episodes are expected to last as long as those of training have.
        """
        if not self.is_metered:
            return True
        envs = self.config.env.num_envs
        length = min(clock.steps / max(clock.episodes, 1), self.longest_episode)
        waves = math.ceil(self.settings.episodes / self.env.num_envs)
        cost = length * (waves * envs if self.config.env.is_lockstep else self.settings.episodes)
        return clock.evaluation_steps + cost <= (self.settings.budget or 0) * clock.steps

    def consider(self, policy: Policy, candidate: Checkpoint) -> dict[str, Any]:
        """Evaluate `policy`, and save it as `candidate` unless an earlier one scored higher."""
        self.latest = result = self._selection_result(policy)
        merit, to_beat = _rank(result["score"]), _rank(self.best.score if self.best else None)
        if self.earlier and self.best:
            own, theirs = self.earlier.compare(policy, self._best_policy(policy))
            result["metrics"] |= {"points_against_earlier": own, "best_against_earlier": theirs}
            merit, to_beat = merit + own, to_beat + theirs
        # A tie goes to the later policy: on a task with a top score, it is the steadier one.
        if merit >= to_beat:
            self._keep(replace(candidate, score=result["score"], state=deepcopy(candidate.state)))
        return result

    def final_scores(self, agent: Agent, training_returns: Sequence[float]) -> dict[str, Any]:
        """Score the best checkpoint just as `rl-eval` would, beside the agent's own results."""
        config, policy, settings = self.config, self._best_policy(agent.policy), self.config.eval
        may_have_fallen = self._may_have_fallen(agent.policy)
        if (task := config.env.for_scoring(), settings) != (
            config.env.for_selection(),
            self.settings,
        ):
            self.env.close()
            self.env = evaluation_env(task, settings, self.device)
            seat_opponent(self.env, agent.policy, config.trust)
        score = partial(
            evaluate, env=self.env, settings=settings, seed=SCORING_SEED, stream=Stream.SCORING
        )
        results = {"eval": score(policy)} | agent.results(score)
        if may_have_fallen and self._has_fallen(last := score(agent.policy), results["eval"]):
            results["last_eval"] = last
            log.warning(
                "The last checkpoint is far below the best: it scores %.4g, against %.4g at step "
                "%d. Use the best one, which the run's folder stands for.",
                last["score"],
                results["eval"]["score"],
                self.best and self.best.steps,
            )
        results["eval"] |= baseline_results(self.env, settings, SCORING_SEED)
        if settings.deterministic and training_returns:
            self._compare_with_sampling(policy, results["eval"], float(np.mean(training_returns)))
        return results

    def close(self) -> None:
        self.env.close()
        if self.earlier:
            self.earlier.close()

    def _selection_result(self, policy: Policy) -> dict[str, Any]:
        task, seed, steps = self.config.env, self.config.seed, count()
        episodes = play(policy, self.env, self.settings, seed, Stream.SELECTION, steps.__next__)
        self.last_cost = int(episodes["length"].sum())
        if task.is_lockstep:
            self.last_cost = next(steps) * task.num_envs
        return describe(self.env, episodes, self.settings, seed)

    def _may_have_fallen(self, learner: Policy) -> bool:
        """Whether the last policy is far below the best, on the episodes that chose that one."""
        if self.best is None or self.config.eval.episodes < FEWEST_EPISODES:
            return False
        last, best = (self.latest or self._selection_result(learner))["score"], self.best.score
        return last is not None and best is not None and _far_below(last, 0, best)

    def _has_fallen(self, last: dict[str, Any], best: dict[str, Any]) -> bool:
        """Compare two results on the same fresh episodes."""
        name = self.env.spec.score
        errors = [
            _standard_error(own) if name == "return_mean" else own["metrics"].get(f"{name}_stderr")
            for own in (last, best)
        ]
        error = math.hypot(*filter(None, errors))
        return None not in (last["score"], best["score"]) and _far_below(
            last["score"], error, best["score"]
        )

    def _keep(self, best: Checkpoint) -> None:
        self.best = replace(best, state=best.state | {"episodes": self.settings.episodes})
        self.best.write(self.folder.best)

    def _best_policy(self, learner: Policy) -> Policy:
        if self.best is None:
            return learner
        return restore_policy(self.config, self.best, self.folder.best).to(self.device)

    def _compare_with_sampling(
        self, policy: Policy, result: dict[str, Any], trained: float
    ) -> None:
        """Warn if the policy needs its randomness, as one that cannot tell states apart may."""
        mean, error = result["return_mean"], _standard_error(result)
        if not _far_below(mean, error, trained):
            return
        # Training may also differ in its opponent, dates or wrappers, so sampling is tried here.
        settings = replace(self.config.eval, deterministic=False)
        sampled = evaluate(policy, self.env, settings, SCORING_SEED, Stream.SCORING)["return_mean"]
        if _far_below(mean, error, sampled):
            log.warning(
                "The score is for the likeliest action at each step, which returns %.4g. Sampled "
                "actions return %.4g on the same episodes, and returned %.4g in training. To score "
                "those, give rl-eval deterministic=false, or train with eval.deterministic=false.",
                result["return_mean"],
                sampled,
                trained,
            )


def _standard_error(result: dict[str, Any]) -> float:
    return float(result["return_std"] / math.sqrt(result["episodes"]))


def _far_below(mean: float, error: float, other: float) -> bool:
    return other - mean > max(FAR_SHARE * max(abs(mean), abs(other)), FAR_STANDARD_ERRORS * error)


def _rank(score: float | None) -> float:
    return float("-inf") if score is None else score
