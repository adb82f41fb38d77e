from types import SimpleNamespace

import pytest
import torch

from rl_runner.experience.rollout import minibatches


@pytest.mark.parametrize("length", [1, 4, 12])
def test_minibatches_cover_a_rollout_once_in_runs_of_consecutive_steps(length):
    labels = torch.arange(12)[:, None] + 100 * torch.arange(6)
    batches = list(minibatches(SimpleNamespace(first=labels), batch_size=24, length=length))
    taken = torch.stack([batch.take(labels) for batch in batches])
    assert taken.shape == (3, length, 24 // length)
    assert sorted(taken.flatten().tolist()) == sorted(labels.flatten().tolist())
    assert (taken.diff(dim=1) == 1).all()
    assert torch.equal(batches[0].take_first(labels), taken[0, 0])
