"""Every sampler draws from the values that Hydra's plain sweep would list."""

from pathlib import Path

import optuna
import pytest

from rl_runner.cli.overrides import read_overrides
from rl_runner.search import space as spaces
from rl_runner.search.settings import SearchConfig
from rl_runner.search.trials import Search

VALUES = {
    "range(2,11,4)": [2, 6, 10],
    "range(2,10,4)": [2, 6],
    "range(3)": [0, 1, 2],
    "range(5,6)": [5],
    "range(10,2,-4)": [6, 10],
    "sort(range(1,4),reverse=true)": [1, 2, 3],
    "shuffle(range(1,4))": [1, 2, 3],
    "range(0,1,0.25)": [0, 0.25, 0.5, 0.75],
    "range(0.1,0.45,0.1)": [0.1, 0.2, 0.3, 0.4],
    "range(-0.3,0.05,0.1)": [-0.3, -0.2, -0.1, 0],
    "range(0.3,-0.05,-0.1)": [0, 0.1, 0.2, 0.3],
    "int(interval(1,4))": [1, 2, 3, 4],
    "tag(log,int(interval(1,4)))": [1, 2, 3, 4],
}


def swept(values):
    return {"key": read_overrides([f"key={values}"], sweeping=True)[0]}


@pytest.mark.parametrize("values", VALUES)
def test_the_grid_and_a_random_sampler_have_the_same_values(values):
    space = {"key": spaces.distribution_of(swept(values)["key"])}
    assert sorted(spaces.grid_of(space)["key"]) == VALUES[values]
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for _ in range(40):
        spaces.suggest(study.ask(), space)
    drawn = sorted({trial.params["key"] for trial in study.trials})
    assert drawn == pytest.approx(VALUES[values])


@pytest.mark.parametrize(("asked", "trials"), [(None, 27), (5, 5), (50, 27)])
def test_the_grid_sampler_runs_the_whole_grid_by_default(asked, trials):
    settings = SearchConfig(n_trials=asked, sampler={"_target_": spaces.GRID})
    assert Search(settings, swept("range(27)"), [], Path(), locate=None).most_trials == trials
