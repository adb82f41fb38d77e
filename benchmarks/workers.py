"""The speed of worker processes, and the share of a default run that evaluation takes.

`python -m benchmarks.workers` prints both tables. Name `workers` or `evaluation` for one of them.
`whole` trains every default run to its end, where `evaluation` projects the long ones.
"""

import json
import math
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any
from unittest.mock import patch

import rl_runner
from benchmarks.release import RELEASE, REPOSITORY, environment, released_code
from benchmarks.runs import new_folder, print_table, verdict
from rl_runner.run.evaluation.schedule import evaluation_interval
from rl_runner.run.evaluation.selection import Selection

TURNS = 3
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


# One process serves all the turns of a version, so that its imports are paid for once.
TRAINER = """
import sys, rl_runner
for line in sys.stdin:
    print(rl_runner.train(line.split())["steps_per_second"], flush=True)
"""


@contextmanager
def trainer(code: Path) -> Iterator[Callable[[str], float]]:
    """Yield a function that trains with the code in that folder, and returns its steps a second."""

    def steps_per_second(overrides: str) -> float:
        keys = f"device=cpu eval.episodes=0 {overrides} out={new_folder()}"
        print(keys, file=process.stdin, flush=True)
        # MuJoCo prints its warnings among the answers.
        return float(next(line for line in process.stdout if line[0].isdigit()))

    process: Any
    with Popen(
        [sys.executable, "-c", TRAINER], stdin=PIPE, stdout=PIPE, text=True, env=environment(code)
    ) as process:
        yield steps_per_second


def in_turns(work: str, against: str, target: float, *contenders: Callable[[], float]) -> list[Any]:
    """Return a table's row for two contenders, of which the first is measured by the second."""
    turns = [[each() for each in contenders] for _ in range(TURNS)]
    ratios = [ours / theirs for ours, theirs in turns]
    rates = [f"{statistics.mean(own):,.0f}" for own in zip(*turns, strict=True)]
    ratio = statistics.mean(ratios)
    shown = f"{ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    return [work, against, *rates, shown, target, verdict(ratio >= target)]


def workers() -> None:
    drones = {
        4: "preset=classic algo.n_steps=256 steps=4096",
        256: "env.vectorize=subproc env.num_envs=256 steps=32768",
    }
    cheetah = "algo=ppo env=halfcheetah steps=10240"
    rows = []
    with released_code() as release, trainer(REPOSITORY) as ours, trainer(release) as theirs:
        for count, keys in drones.items():
            work = f"The drone in workers, {count} envs"
            rows.append(in_turns(work, RELEASE, 2, partial(ours, keys), partial(theirs, keys)))
        ways = (
            partial(ours, f"{cheetah} env.vectorize=subproc env.workers=2"),
            partial(ours, cheetah),
        )
        rows.append(in_turns("HalfCheetah in two workers", "`sync`", 1.4, *ways))
    print_table(["Work", "Against", "Steps a second", "Theirs", "Ratio", "Target", ""], rows)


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
    print_table(header, [evaluation_row(*run, most_seconds) for run in DEFAULT_RUNS.items()])


if __name__ == "__main__":
    parts = {"workers": workers, "evaluation": evaluation, "whole": partial(evaluation, None)}
    for name in sys.argv[1:] or ("workers", "evaluation"):
        parts[name]()
