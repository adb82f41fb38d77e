import copy

import pytest
import torch

from rl_runner.agents.optimizers import Adam


@pytest.mark.parametrize(("max_norm", "decay"), [(None, 0.0), (0.05, 0.1)])
def test_adam_follows_pytorchs_own(max_norm, decay):
    ours = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh(), torch.nn.Linear(5, 2))
    theirs, x = copy.deepcopy(ours), torch.randn(8, 3)
    adam = Adam(ours.parameters(), max_norm=max_norm, eps=1e-3, weight_decay=decay)
    reference = torch.optim.AdamW(theirs.parameters(), lr=0.01, eps=1e-3, weight_decay=decay)
    for _ in range(5):
        grads = torch.autograd.grad(ours(x).square().mean(), adam.parameters)
        grads, norm = adam.clip(list(grads))
        adam.step(grads, torch.tensor(0.01))
        adam.step(grads, torch.tensor(0.01), skip=torch.tensor(1.0))
        reference.zero_grad()
        theirs(x).square().mean().backward()
        expected = torch.nn.utils.clip_grad_norm_(theirs.parameters(), max_norm or torch.inf)
        reference.step()
        torch.testing.assert_close(norm, expected)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
