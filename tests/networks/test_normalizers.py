import pytest
import torch

from rl_runner.networks.normalizers import Normalizer, RewardScaler


def test_statistics_merged_in_pieces_are_those_of_the_whole():
    values = torch.randn(300, 3) * torch.tensor([1e-8, 1, 1e6]) + torch.tensor([0, 50, -1e6])
    normalizer = Normalizer(3)
    for piece in values.split([1, 20, 279]):
        normalizer.update(piece)
    standard = (values - values.mean(0)) / values.std(0, correction=0)
    torch.testing.assert_close(normalizer(values), standard, rtol=0, atol=1e-4)


def test_a_constant_entry_is_centred_but_not_magnified():
    normalizer = Normalizer(1)
    normalizer.update(torch.full((100, 1), 0.3))
    assert normalizer(torch.tensor([0.8])).item() == pytest.approx(0.5)


def test_rewards_are_divided_by_the_deviation_of_their_running_sums():
    scaler, ended = RewardScaler(), torch.tensor([[False], [True], [False]])
    running = scaler.update(torch.tensor([[1.0], [2.0], [4.0]]), ended, torch.tensor([2.0]), 0.5)
    deviation = torch.tensor([2 + 1, 1.5 + 2, 4.0]).std(correction=0)
    assert running.item() == 2
    assert scaler(torch.tensor(3.0)).item() == pytest.approx(3 / deviation.item())
