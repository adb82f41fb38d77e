"""A large minibatch traced in pieces, against the whole of it in PyTorch."""

import pytest
import torch
from torch import nn

from rl_runner.backends.cpu.pieces import count_pieces
from rl_runner.backends.guard import Guard
from rl_runner.backends.machine import using_threads
from rl_runner.backends.runtime import Runtime


def in_pieces(reduce, threads):
    """Return the grads of three minibatches, the plain code's, and the runtime's account."""
    torch.manual_seed(0)
    layer, data = nn.Linear(5, 3), torch.randn(2048, 5)

    def grads(rows):
        loss = reduce(layer(data[rows]).tanh().square().sum(-1))
        return torch.autograd.grad(loss, [layer.weight])[0]

    runtime = Runtime(torch.device("cpu"), seed=0)
    fast = runtime.accelerate("loss", grads, Guard(layer), pieces=4)
    drawn = [torch.randperm(2048)[:1024] for _ in range(3)]
    with using_threads(threads), runtime.iteration():
        traced = torch.stack([fast(rows).clone() for rows in drawn])
    return traced, torch.stack(list(map(grads, drawn))), fast.refusal


def test_pieces_give_the_whole_minibatchs_grads_whatever_the_threads():
    alone, plain, refusal = in_pieces(torch.mean, threads=1)
    assert not refusal
    torch.testing.assert_close(alone, plain)
    assert torch.equal(in_pieces(torch.mean, threads=2)[0], alone)


@pytest.mark.parametrize("reduce", [torch.sum, torch.amax])
def test_a_wrong_claim_of_a_mean_is_soon_noticed(reduce):
    traced, plain, refusal = in_pieces(reduce, threads=2)
    assert "not means" in refusal
    torch.testing.assert_close(traced[-1], plain[-1], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("samples", "length", "weights", "count"),
    [(2048, 1, 5000, 8), (2048, 8, 5000, 8), (512, 1, 5000, 1), (2048, 1, 10**6, 1)],
)
def test_only_a_large_minibatch_of_a_small_network_is_cut(samples, length, weights, count):
    assert count_pieces(samples, length, weights) == count
