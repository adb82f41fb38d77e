import numpy as np
import torch

from rl_runner.experience.episode_stats import EpisodeStats
from rl_runner.interfaces import Step


def step(rewards, ended, partial=(False, False)):
    ends = torch.tensor(ended), torch.tensor([False, False])
    metrics = {"speed": torch.tensor([7.0, 8.0])}
    return Step(None, torch.tensor(rewards), *ends, None, metrics, torch.tensor(partial))


def test_whole_episodes_are_recorded_and_partial_ones_are_not():
    tally = EpisodeStats(2)
    tally.add(step([1.0, 10.0], [False, True], partial=(False, True)))
    tally.add(step([2.0, 20.0], [True, False]))
    tally.add(step([4.0, 40.0], [False, True]))
    episodes = {name: values.tolist() for name, values in tally.take().items()}
    assert episodes == {"return": [3, 60], "length": [2, 2], "speed": [7, 8]}
    assert len(tally.take()["return"]) == 0


def test_a_metric_that_some_steps_lack_stays_in_line_with_its_episodes():
    stats, ending = EpisodeStats(2), step([1.0, 1.0], [True, False])
    for metrics in ({}, ending.metrics, {}):
        stats.add(ending._replace(metrics=metrics))
    np.testing.assert_array_equal(stats.take()["speed"], [np.nan, 7, np.nan])


def test_a_tasks_own_return_replaces_the_tally_where_it_gives_one():
    stats, own = EpisodeStats(2), {"return": torch.tensor([50.0, torch.nan])}
    stats.add(step([1.0, 2.0], [True, True])._replace(metrics=own))
    assert stats.take()["return"].tolist() == [50, 2]
