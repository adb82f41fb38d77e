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
