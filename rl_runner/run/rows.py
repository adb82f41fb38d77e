"""The row of metrics that a run logs for an iteration."""

from collections.abc import Mapping
from typing import Any

from rl_runner.interfaces import BatchedEnv, Iteration
from rl_runner.run.clock import Clock
from rl_runner.run.evaluation.episodes import task_metrics
from rl_runner.run.evaluation.wave import GLITCHES


def iteration_row(
    iteration: Iteration, clock: Clock, env: BatchedEnv, curriculum: Mapping[str, float]
) -> dict[str, float]:
    timing = {
        "seconds": clock.seconds,
        "training_seconds": clock.training_seconds,
        "steps_per_second": clock.steps_per_second,
    }
    episodes = iteration.episodes
    played: dict[str, float | None] = {"episodes": len(episodes["return"])}
    if played["episodes"]:
        played |= {f"{name}_mean": float(episodes[name].mean()) for name in ("return", "length")}
        played |= task_metrics(env, episodes)
    row, own = _section("time", timing) | dict(iteration.measures), env.take_log()
    if not iteration.trains_policy:  # The policy's curves must be its own.
        return row | _section(iteration.label, played | iteration.statistics | own)
    row |= _section("rollout", played) | _section("train", iteration.statistics)
    return row | _section("curriculum", curriculum) | own


def evaluation_row(result: Mapping[str, Any]) -> dict[str, float]:
    names = ("score", "return_mean", "length_mean", *GLITCHES)
    return _section("eval", {name: result.get(name) for name in names} | result["metrics"])


def _section(name: str, metrics: Mapping[str, Any]) -> dict[str, float]:
    return {
        f"{name}/{key}": value
        for key, value in metrics.items()
        if value is not None and not key.endswith("_stderr")
    }
