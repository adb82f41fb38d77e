import numpy as np
import torch

from rl_runner.experience.batch import joined
from rl_runner.experience.episode_stats import EpisodeStats


def step(rewards, ended, partial=(False, False)):
    flags = {"terminated": ended, "truncated": [False, False], "partial": partial}
    row = {"reward": rewards, **flags, "metric.speed": [7.0, 8.0]}
    return {name: torch.tensor([values]) for name, values in row.items()}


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
    without = {name: values for name, values in ending.items() if name != "metric.speed"}
    stats.add(without)
    stats.add(joined([ending, without]))
    np.testing.assert_array_equal(stats.take()["speed"], [np.nan, 7, np.nan])


def test_a_tasks_own_return_replaces_the_tally_where_it_gives_one():
    stats, own = EpisodeStats(2), {"metric.return": torch.tensor([[50.0, torch.nan]])}
    stats.add(step([1.0, 2.0], [True, True]) | own)
    assert stats.take()["return"].tolist() == [50, 2]


def test_many_steps_at_once_give_the_sums_of_a_plain_loop():
    reward, ended = torch.randn(40, 3), torch.rand(40, 3) < 0.2
    stats, running, expected = EpisodeStats(3), np.zeros(3), []
    for gains, ends in zip(reward.double().numpy(), ended.numpy(), strict=True):
        running += gains
        expected += running[ends].tolist()
        running[ends] = 0
    for rows in torch.arange(40).split([1, 25, 14]):
        stats.add({"reward": reward[rows], "terminated": ended[rows], "truncated": ended[rows]})
    np.testing.assert_allclose(stats.take()["return"], expected, atol=1e-12)
