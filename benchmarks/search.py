"""What a search finds on Pendulum, starting with no preset. The parts are pruning and budget."""

import json
import statistics
import subprocess
import time
from itertools import product
from pathlib import Path
from typing import NamedTuple

import yaml

from benchmarks.runs import (
    command,
    new_folder,
    print_table,
    run_parts,
    score,
    side_by_side,
    spread,
    train,
)

TASK = "algo=ppo env=pendulum threads=1"
SEARCH = f"--multirun hydra/sweeper=optuna {TASK} preset=none device=cpu"
SHORT_TRIALS = "steps=36864 env.num_envs=16 algo.n_steps=64 eval.every=0 eval.episodes=20"
REPEATS, TRIALS = 5, 18
FRESH_SEEDS = (100, 101, 102, 103, 104)
EPISODES = 100


class Searched(NamedTuple):
    folder: Path
    confirmed: float  # This is the winner's mean final score on the fresh seeds.
    trials: int
    trial_steps: int
    confirming_steps: int
    seconds: float


def search(overrides: str) -> Searched:
    folder, began = new_folder(), time.monotonic()
    line = command("train", f"{SEARCH} {overrides} out={folder}")
    subprocess.run(line, stdout=subprocess.DEVNULL, check=True)
    results = yaml.safe_load((folder / "optimization_results.yaml").read_text())
    trials, confirming = (
        [json.loads(path.read_text())["steps"] for path in folder.glob(f"{runs}/summary.json")]
        for runs in ("[0-9]*", "confirm-*/*/*")
    )
    confirmed = statistics.mean(results["confirmed"][results["winner"]])
    seconds = time.monotonic() - began
    return Searched(folder, confirmed, len(trials), sum(trials), sum(confirming), seconds)


def pruning() -> None:
    def work(job: tuple[int, str]) -> Searched:
        seeds = f"seed={10 * job[0]} hydra.sweeper.sampler.seed={job[0]}"
        keys = f"hydra.sweeper.n_trials={TRIALS} hydra.sweeper.confirm=2"
        return search(f"{SHORT_TRIALS} {seeds} {keys} hydra.sweeper.pruner={job[1]}")

    pruners = ("none", "halving")
    jobs = list(product(range(REPEATS), pruners))
    done = dict(zip(jobs, side_by_side(work, jobs), strict=True))
    rows = []
    for pruner in pruners:
        own = [done[repeat, pruner] for repeat in range(REPEATS)]
        scores = [each.confirmed for each in own]
        steps = [[each.trial_steps for each in own], [each.confirming_steps for each in own]]
        cells = [spread(scores), ", ".join(f"{value:.0f}" for value in scores)]
        rows.append([f"`{pruner}`", *cells, *(f"{statistics.mean(s):,.0f}" for s in steps)])
    print_table(["Pruner", "Confirmed score", "By repeat", "Trials' steps", "Confirming"], rows)


def budget() -> None:
    """The trials get the tuned preset's steps. The timeout leaves time to confirm."""
    keys = "hydra/launcher=joblib hydra.sweeper.pruner=halving hydra.sweeper.timeout=400"
    found = search(f"steps=1e5 {keys} hydra.sweeper.sampler.seed=0")
    print(f"The search made {found.trials} trials, and took {found.seconds:.0f} s in all.")
    rows = []
    presets = {
        "searched": f"--config-dir {found.folder} preset=searched",
        "tuned": "preset=tuned",
        "none": "preset=none steps=1e5",
    }
    for name, keys in presets.items():
        jobs = [f"{keys} {TASK} seed={seed}" for seed in FRESH_SEEDS]
        scores = side_by_side(lambda job: score(train(job), EPISODES)["score"], jobs)
        rows.append([f"`{name}`", spread(scores), ", ".join(f"{value:.0f}" for value in scores)])
    print_table(["Preset", "Return", "By seed"], rows)


if __name__ == "__main__":
    run_parts(pruning, budget)
