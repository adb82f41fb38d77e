"""The share of a default run that evaluation takes, on each ready task.

Long runs are stopped early and projected. The argument `whole` trains each to its end.
"""

import json
import math
import statistics
import sys
import time
from collections import defaultdict
from typing import Any
from unittest.mock import patch

import rl_runner
from benchmarks.runs import new_folder, print_table, verdict
from rl_runner.run.evaluation.schedule import evaluation_interval
from rl_runner.run.evaluation.selection import Selection

MOST_SHARE = 0.15
TRIAL_SECONDS = 5
# An MLP trains fastest, so evaluation's share is largest with it. The drone keeps its default.
DEFAULT_RUNS = {
    "drone3d": "ppo_ltc",
    **dict.fromkeys(("cartpole", "cartpole_novel", "pendulum", "pendulum_novel"), "ppo"),
    **dict.fromkeys(("acrobot", "lunarlander", "hopper", "halfcheetah"), "ppo"),
    **dict.fromkeys(("execution", "trictrac"), "ppo"),
    **dict.fromkeys(("spectrum", "mpe_spread", "mpe_speaker_listener"), "maddpg"),
}


def evaluation_row(task: str, algo: str, most_seconds: int | None) -> list[object]:
    """Start-up is left out of a run's time, which can only raise evaluation's share."""
    seconds, seen = defaultdict(list), []

    def timed(method: Any) -> Any:
        def run(selection: Selection, *arguments: Any) -> Any:
            began = time.perf_counter()
            result = method(selection, *arguments)
            seconds[method.__name__].append(time.perf_counter() - began)
            seen.append(selection)
            return result

        return patch.object(Selection, method.__name__, run)

    keys = f"algo={algo} env={task} device=cpu stop.seconds={json.dumps(most_seconds)}"
    with timed(Selection.consider), timed(Selection.final_scores):
        summary = rl_runner.train([*keys.split(), f"out={new_folder()}"])
    config, spec = seen[0].config, seen[0].env.spec
    count = math.ceil(config.steps / evaluation_interval(config, spec))
    evaluating = count * statistics.mean(seconds["consider"]) + sum(seconds["final_scores"])
    training = config.steps / summary["steps_per_second"]
    share = evaluating / (evaluating + training)
    how = "measured" if summary["steps"] >= config.steps else "projected"
    times = f"{training:.1f}", f"{evaluating:.2f}"
    return [task, algo, count, *times, f"{share:.1%}", how, verdict(share <= MOST_SHARE)]


def evaluation(most_seconds: int | None = TRIAL_SECONDS) -> None:
    """A run that is stopped early is projected from its speed and its evaluations so far."""
    rl_runner.train(["algo=ppo", "env=cartpole", "steps=1024", f"out={new_folder()}"])  # A warm-up.
    header = ["Task", "Algorithm", "Evaluations", "Training (s)", "Evaluation (s)", "Share", "", ""]
    print_table(header, (evaluation_row(*run, most_seconds) for run in DEFAULT_RUNS.items()))


if __name__ == "__main__":
    evaluation(None if "whole" in sys.argv[1:] else TRIAL_SECONDS)
