"""`hydra/sweeper=optuna`: trials, seeds, pruning, stopping, old studies and the answer."""

import json
import os
import shlex
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import optuna
import pytest
import yaml

from rl_runner.cli import sweep_job
from rl_runner.cli.grid import extremes
from rl_runner.cli.locations import CONF
from rl_runner.cli.overrides import read_overrides
from rl_runner.run.config import SCHEMAS, changed
from tests.helpers import (
    DATA,
    SMALL_PPO,
    TINY_DRONE,
    assert_same_tensors,
    config_of,
    policy_of,
    start_training,
    summary_of,
    toy,
    train,
    wait_until,
)

SEARCH = "hydra/sweeper=optuna hydra.sweeper.sampler.seed=0 out=s"
UNCONFIRMED = f"{SEARCH} hydra.sweeper.confirm=0"
MATCH = f"algo=ppo {toy('Match')} {SMALL_PPO} eval.every=0"
RATES = "'algo.learning_rate=tag(log,interval(1e-4,1e-2))'"


def results():
    return yaml.safe_load(Path("s/optimization_results.yaml").read_text())


def trials():
    return optuna.load_study(study_name="rl_runner", storage="sqlite:///s/study.db").trials


@pytest.fixture
def scored_by(monkeypatch):
    """Replace each run's selection score with a function of its config."""

    def replace(score):
        def rescored(plan, label, train=sweep_job.train_with_display):
            value = score(plan.config)
            edits = {"selection_score": value} | ({"eval": {"score": -value}})
            summary = train(plan, label)
            summary = changed(summary, edits if summary["eval"] else {"selection_score": value})
            plan.folder.write_summary(summary)
            return summary

        monkeypatch.setattr(sweep_job, "train_with_display", rescored)

    return replace


@pytest.mark.slow
def test_a_search_outlives_a_diverged_trial_continues_and_names_the_best(sweep, command):
    space = "'algo.learning_rate=choice(0.02,1e30)' hydra.sweeper.n_trials=2"
    statuses = []
    for folders in ("01", "23"):
        ending = sweep(f"{UNCONFIRMED} {MATCH} {space}")
        statuses += [summary_of(f"s/{trial}")["status"] for trial in folders]
        assert ending.code == int("failed" in statuses[-2:])
    assert (set(statuses), results()["best_value"]) == ({"failed", "finished"}, 1)
    assert command(*shlex.split(ending.out.splitlines()[-1]), "out=again").code == 0
    assert_same_tensors(policy_of("again"), policy_of(f"s/{results()['winner']}"))
    refused = sweep(f"{UNCONFIRMED} {MATCH} algo.learning_rate=0.1,0.2")
    assert (refused.code, "from other choices" in refused.err) == (2, True)


@pytest.mark.slow
def test_a_lucky_trial_loses_on_fresh_seeds_and_the_winners_preset_repeats_it(
    sweep, command, scored_by
):
    luck = {(0.1, 0): 9, (0.1, 1): 5, (0.2, 0): 3, (0.2, 1): 3, (0.2, 2): 4, (0.2, 3): 2}
    scored_by(lambda config: luck.get((config.algo.gamma, config.seed), 0))
    grid = "hydra/sweeper=optuna hydra/sweeper/sampler=grid algo.gamma=0.1,0.2 out=s"
    ending = sweep(f"{grid} {MATCH} hydra.sweeper.seeds=2 hydra.sweeper.confirm_seeds=2")
    found, winner = results(), results()["winner"]
    assert (ending.code, found["best_params"], found["best_value"]) == (0, {"++algo.gamma": 0.1}, 7)
    assert found["confirmed"] == {
        winner: [-4, -2],
        str(1 - int(winner)): [0, 0],
        "defaults": [0, 0],
    }
    use = shlex.split(ending.out.splitlines()[-3])
    assert ("preset=searched" in use, any("gamma" in word for word in use)) == (True, False)
    assert command(*use, "seed=2", "out=again").code == 0
    assert_same_tensors(policy_of("again"), policy_of(f"s/confirm-2/{winner}/seed-2"))
    assert "hydra.sweeper.seeds=2" in sweep(f"{grid} {MATCH}").err


@pytest.mark.slow
def test_a_trial_that_only_ties_with_the_defaults_does_not_win(sweep, scored_by):
    scored_by(lambda config: 1)
    keys = "hydra.sweeper.n_trials=1 hydra.sweeper.confirm_seeds=2"
    ending = sweep(f"{SEARCH} {MATCH} {RATES} steps=1 {keys}")
    assert ("No trial beat the defaults" in ending.out, results()["winner"]) == (True, "defaults")


@pytest.mark.slow
def test_the_winners_preset_holds_the_preset_that_it_began_from(sweep, command):
    sweep(f"{UNCONFIRMED} {TINY_DRONE} {RATES} hydra.sweeper.n_trials=1")
    shown = command("rl-train", "--config-dir", "s", "preset=searched", "--cfg", "job")
    assert yaml.safe_load(shown.out) | {
        "preset": "tuned",
        "out": config_of("s/0")["out"],
    } == config_of("s/0")


@pytest.mark.slow
@pytest.mark.parametrize("pruner", ["halving", "median"])
def test_weak_trials_are_pruned_and_a_paused_one_ends_as_if_unbroken(sweep, scored_by, pruner):
    scored_by(lambda config: -int(Path(config.out).name))  # Each trial is worse than the last.
    job = f"algo=ppo {TINY_DRONE} steps=1152"
    ending = sweep(
        f"{UNCONFIRMED} {job} {RATES} hydra.sweeper.n_trials=4 hydra.sweeper.pruner={pruner}"
    )
    kept = 1 if pruner == "halving" else 3
    ends = [(summary_of(f"s/{n}")["status"], summary_of(f"s/{n}")["steps"]) for n in range(4)]
    assert (ending.code, ends) == (0, [("finished", 1152)] * kept + [("pruned", 128)] * (4 - kept))
    assert [trial.state.name for trial in trials()] == ["COMPLETE"] * kept + ["PRUNED"] * (4 - kept)
    assert ("Trial 4 of 4" in ending.out, Path("s/0/train.log").read_text().count("Paused")) == (
        True,
        2,
    )
    train(f"{job} algo.learning_rate={config_of('s/0')['algo']['learning_rate']} out=whole")
    assert_same_tensors(policy_of("s/0"), policy_of("whole"))


@pytest.mark.slow
@pytest.mark.posix
def test_a_killed_search_finishes_its_own_budget_under_joblib():
    keys = "hydra.sweeper.n_trials=4 hydra.sweeper.pruner=halving hydra.launcher.n_jobs=2"
    line = f"--multirun {UNCONFIRMED} hydra/launcher=joblib {keys} {MATCH} {RATES} steps=4608"
    first = start_training(line)
    wait_until(Path("s/2/metrics.csv").exists, seconds=300)
    os.killpg(first.pid, signal.SIGKILL)
    first.communicate()
    begun = json.loads(Path("s/search.json").read_text())["trials"]
    assert "RUNNING" in [trial.state.name for trial in trials()]
    again = start_training(line)
    assert (again.communicate()[1], again.returncode)[1] == 0
    assert json.loads(Path("s/search.json").read_text())["trials"][: len(begun)] == begun
    assert [trial.state.name in ("COMPLETE", "PRUNED") for trial in trials()] == [True] * 4


def test_a_budget_in_seconds_ends_the_search(sweep):
    assert sweep(f"{UNCONFIRMED} {MATCH} {RATES} hydra.sweeper.timeout=0.001").code == 0
    assert len(trials()) == 1


def test_the_study_of_another_optuna_is_refused_and_left_as_it_is(sweep):
    Path("s").mkdir()
    with closing(sqlite3.connect("s/study.db")) as database:
        database.executescript((DATA / "study-optuna-2.sql").read_text())
    before = Path("s/study.db").read_bytes()
    ending = sweep(f"{UNCONFIRMED} {MATCH} {RATES}")
    assert (ending.code, "Another version of Optuna" in ending.err) == (2, True)
    assert Path("s/study.db").read_bytes() == before


def test_a_study_of_other_scores_is_refused(sweep):
    Path("s").mkdir()
    study = optuna.create_study(storage="sqlite:///s/study.db", study_name="rl_runner")
    study.tell(study.ask(), 1.0)
    assert "do not hold selection scores" in sweep(f"{UNCONFIRMED} {MATCH} {RATES}").err


def suggest_gamma(_config, trial):
    trial.suggest_float("algo.gamma", 0.41, 0.42)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        "hydra.sweeper.custom_search_space=tests.cli.test_search.suggest_gamma",
        *(
            f"hydra/sweeper/sampler={name} 'algo.gamma=interval(0.41,0.42)' {own}"
            for name, own in {
                "random": "hydra.sweeper.direction=maximize hydra.sweeper.n_jobs=2",
                "cmaes": "hydra.sweeper.study_name=mine hydra.sweeper.storage=sqlite:///mine.db",
                "nsgaii": "hydra.sweeper.sampler.population_size=4",
            }.items()
        ),
    ],
)
def test_the_keys_of_hydras_own_sweeper_work(sweep, keys):
    assert sweep(f"{UNCONFIRMED} {MATCH} steps=1 hydra.sweeper.n_trials=1 {keys}").code == 0
    assert 0.41 <= config_of("s/0")["algo"]["gamma"] <= 0.42


@pytest.mark.parametrize("algo", SCHEMAS["algo"])
@pytest.mark.slow
def test_every_algorithm_has_a_ready_space_whose_ends_it_accepts(command, algo):
    space = yaml.safe_load((CONF / "search" / f"{algo}.yaml").read_text())
    overrides = read_overrides([f"{key}={values}" for key, values in space.items()], sweeping=True)
    for end in extremes(overrides):
        assert command("rl-train", f"algo={algo}", "env=pendulum", *end, "--cfg", "job").code == 0


@pytest.mark.slow
def test_a_ready_search_space_yields_to_a_fixed_key(sweep):
    task = "algo=reppo env=pendulum steps=1 algo.n_steps=2 eval.episodes=1 algo.gamma=0.123"
    assert sweep(f"{UNCONFIRMED} hydra.sweeper.n_trials=2 {task}").code == 0
    this, that = (config_of(f"s/{trial}")["algo"] for trial in range(2))
    assert this["gamma"] == that["gamma"] == 0.123
    assert this["learning_rate"] != that["learning_rate"]
