"""Speed against version 0.1.0. Name `main`, `start`, `learners` or `workers` to run one part."""

import itertools
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.release import HEADER, REPOSITORY, environment, in_turns, released_code, trainer
from benchmarks.runs import new_folder, print_table, train

LEAST_SUCCESS = 0.95
LEARNERS = (
    "algo=reppo env=pendulum steps=12288",
    "algo=sac_discrete env=cartpole steps=12000",
    "algo=sac_discrete env=trictrac steps=16000",
    "algo=co_maddpg env=spectrum steps=150000",
    "algo=opd env=execution steps=16384",
)
DRONES_IN_WORKERS = {
    4: "preset=classic algo.n_steps=256 steps=4096",
    256: "env.vectorize=subproc env.num_envs=256 steps=32768",
}

Rows = Iterator[list[object]]


def rates(release: Path, runs: dict[str, str], target: float) -> Rows:
    with trainer(REPOSITORY) as ours, trainer(release) as theirs:
        for work, keys in runs.items():
            yield in_turns(work, target, partial(ours, keys), partial(theirs, keys))


def start(release: Path) -> Rows:
    """A first command of one iteration, less the same command once its kernels are cached."""

    def compiling(code: Path) -> float:
        variables = environment(code) | {"NUMBA_CACHE_DIR": str(new_folder())}
        cold, warm = (train("steps=1", variables=variables).seconds for _ in range(2))
        return cold - warm

    times = partial(compiling, REPOSITORY), partial(compiling, release)
    yield in_turns("Compiling before a first run", 2, *times, unit="s", turns=1)


def main_job(release: Path) -> Rows:
    yield from rates(release, {"The main job's training": "steps=4e5"}, 0.9)

    def whole_command(code: Path, seeds: Iterator[int]) -> float:
        run = train(f"seed={next(seeds)}", variables=environment(code))
        if (success := run.summary["eval"]["metrics"]["success_rate"]) < LEAST_SUCCESS:
            sys.exit(f"The code in {code} reached a success rate of only {success}.")
        return run.seconds

    times = (partial(whole_command, code, itertools.count()) for code in (REPOSITORY, release))
    yield in_turns("The main job, as a whole command", 1.5, *times, unit="s")


def learners(release: Path) -> Rows:
    return rates(release, {f"`{keys.rpartition(' ')[0]}`": keys for keys in LEARNERS}, 2)


def workers(release: Path) -> Rows:
    runs = {f"The drone in workers, {n} envs": keys for n, keys in DRONES_IN_WORKERS.items()}
    return rates(release, runs, 2)


def main() -> None:
    parts = {"main": main_job, "start": start, "learners": learners, "workers": workers}
    with released_code() as release:
        print_table(HEADER, (row for name in sys.argv[1:] or parts for row in parts[name](release)))


if __name__ == "__main__":
    main()
