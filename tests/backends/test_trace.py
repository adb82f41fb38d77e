"""A traced function against itself in PyTorch, on inputs that it was not recorded on."""

import math
import random

import pytest
import torch
from torch import nn
from torch.nn import functional

from rl_runner.backends.cpu import lowering
from rl_runner.backends.cpu.trace import Trace
from rl_runner.backends.guard import Guard
from rl_runner.backends.runtime import Runtime

CPU = torch.device("cpu")


def accelerated(function, owner=None):
    return Trace(function, Guard(owner, function) if owner else Guard(nn.Identity()))


def with_grads(function):
    def both(*tensors):
        learnt = [t.detach().requires_grad_() for t in tensors]
        y = function(*learnt)
        pull = torch.linspace(-1, 2, y.numel()).view(y.shape)
        return y.detach(), torch.autograd.grad(y, learnt, pull, materialize_grads=True)

    return both


def in_place(a, b):
    y = a + 0
    y[..., ::2].mul_(2).add_(1)
    y[..., :1] = b[..., :1]
    y[-1, -1].zero_()
    y += torch.zeros(1).add_(b.sum())
    return y.tanh_() + y.new_zeros(()).add_(3) + torch.zeros_like(a).fill_(2)


def batch_norm(x, scale, shift):
    x, scale, shift = (t.contiguous() for t in (x, scale, shift))
    return torch.native_batch_norm(x, scale, shift, None, None, True, 0, 0.1)[0]


OPERATIONS = {
    "sums": lambda a, b: (2 - a).add(b, alpha=3).sub(-a, alpha=0.5) / (b * b + 1),
    "powers": lambda a, b: a**2 + b**3 + (a * a + 1).rsqrt() + (b.abs() + 1).sqrt().reciprocal(),
    "fused": lambda a, b: a.addcmul(a, b, value=2).addcmul(a, b).lerp(b, a.sigmoid()).lerp(b, 0.3),
    "curves": lambda a, b: a.tanh() * b.exp() + functional.silu(a) + b.relu() + (a * a + 0.1).log(),
    "elu": lambda a, b: functional.elu(3 * a) * functional.elu(b, alpha=0.5),
    "softplus": lambda a, b: functional.softplus(9 * a) + functional.softplus(b, beta=2),
    "limits": lambda a, b: a.clamp(-0.5, 0.5).minimum(b).clamp_min(-1) + a.maximum(b).clamp_max(1),
    "choices": lambda a, b: a.where(~(a > b) & (a >= -1), b).masked_fill(b < 0, 3) * (a <= 0.5),
    "reductions": lambda a, b: a.sum(0) + (a * b).mean(-1, keepdim=True) + a.sum((0, 2)).mean(),
    "std": lambda a, b: (a + torch.tensor([[[[0.0]]], [[[1.0]]]])).std() * b,
    "softmax": lambda a, b: a.softmax(-1) * (a * b).log_softmax(1) + a.log_softmax(-1),
    "joins": lambda a, b: torch.cat([torch.stack([a, a * b], 1).flatten(0, 1), a, a[:0]])[1:, 0],
    "products": lambda a, b: functional.linear(a, a[0], a[0, :, 0]) @ (a * b)[0],
    "takes": lambda a, b: (
        a.contiguous().index_select(1, torch.tensor([0, 0, a.shape[1] - 1])) * b.sum()
    ),
    "biased": lambda a, b: torch.addmm(a[0, 0], a[0], a[0].T @ a[0] / 100) * (b > 0).float(),
    "batch_norm": lambda a, b: batch_norm(a.flatten(0, 1), a[0, 0], b.sum() * a[-1, -1]),
    "batch_norm_of_data": lambda a, b: (
        batch_norm(a.detach().flatten(0, 1), a[0, 0], a[-1, -1]) * b.sum()
    ),
    "in_place": in_place,
    "no_rule": lambda a, b: functional.layer_norm(a.sin(), a.shape[1:], eps=1) + b.cumsum(-1),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_values_and_grads_match_at_any_shape_and_strides(name):
    choose = random.Random(name)
    for _ in range(8):
        shape = [
            choose.choice(sizes) for sizes in ((1, 2, 7), (1, 5, 16, 101), (1, 3, 16, 37, 130))
        ]
        other = [choose.choice((1, size)) for size in shape]
        order = choose.sample(range(3), 3)

        def strided(a, b, order=order):  # The argument is contiguous, and this view of it is not.
            return OPERATIONS[name](a.movedim((0, 1, 2), order), b)

        trace = accelerated(with_grads(strided))
        for _ in range(3):
            given = torch.randn([shape[i] for i in order]), torch.randn(other)
            ours, theirs = trace(*given), with_grads(strided)(*given)
        assert trace.refusal is None
        for this, that in zip([ours[0], *ours[1]], [theirs[0], *theirs[1]], strict=True):
            torch.testing.assert_close(this, that, rtol=1e-4, atol=3e-5 * (1 + that.abs().max()))


def test_the_cases_above_reach_every_rule(monkeypatch):
    used = set()
    for name, rule in lowering.RULES.items():

        def noting(*args, name=name, rule=rule, **kwargs):
            result = rule(*args, **kwargs)
            used.update([name] * (result is not None))
            return result

        monkeypatch.setitem(lowering.RULES, name, noting)
    for function in OPERATIONS.values():
        accelerated(with_grads(function))(torch.randn(2, 3, 4), torch.randn(2, 3, 4))
    assert lowering.RULES.keys() - used == set()


@pytest.mark.parametrize(
    "function",
    [torch.exp, torch.log, torch.tanh, torch.sigmoid, functional.softplus, torch.relu, torch.abs],
)
def test_the_curves_are_precise_everywhere_and_pass_a_nan_on(function):
    sizes = torch.logspace(-30, 30, 4001)
    x = torch.cat([sizes, -sizes, torch.tensor([0, 1, math.inf, -math.inf, math.nan])])
    trace = accelerated(function)
    trace(torch.ones_like(x))
    trace.inputs[0].copy_(x)
    trace.run()
    torch.testing.assert_close(trace.outputs, function(x), rtol=3e-6, atol=1e-37, equal_nan=True)


def test_a_trace_draws_the_random_numbers_that_pytorch_would():
    def noisy(x):
        torch.rand(3)  # It is not used, but it moves the generator on.
        return x + torch.randn_like(x) * torch.empty_like(x).exponential_()

    results = []
    for function in (noisy, accelerated(noisy)):
        torch.manual_seed(0)
        results.append([function(torch.ones(5)).clone() for _ in range(10)])
    assert function.refusal is None
    torch.testing.assert_close(*results)


def test_an_index_out_of_range_is_an_error():
    trace = accelerated(lambda x, index: x.index_select(0, index))
    for _ in range(2):
        trace(torch.ones(3), torch.tensor([2]))
    with pytest.raises(IndexError):
        trace(torch.ones(3), torch.tensor([3]))


class Owner:
    capturable = True  # This claim is wrong for each method.

    def __init__(self):
        self.count, self.total, self.layer = 0, torch.zeros(()), nn.LeakyReLU(0.5)

    def branches(self, x):
        return x if x.sum() > 0 else -x

    def uses_numpy(self, x):
        return x * float(x.numpy().max() > 100)

    def selects(self, x):
        return x[x > 0]

    def counts(self, x):
        self.count += 1
        return x * self.count

    def accumulates(self, x):
        return x + self.total.add_(1)

    def draws_in_python(self, x):
        return x * random.random()

    def is_large(self, x):
        return x.new_ones(2048, 256) @ x.new_ones(256, 256)


@pytest.mark.parametrize(
    ("method", "reason"),
    [
        ("branches", "reads a tensor's values"),
        ("uses_numpy", "reads a tensor's values"),
        ("selects", "shapes of its tensors"),
        ("counts", "changes count"),
        ("accumulates", "changes a tensor"),
        ("draws_in_python", "with a Python value"),
        ("is_large", "large enough"),
    ],
)
def test_what_a_trace_would_get_wrong_runs_plainly(method, reason):
    inputs, owner = 200 * torch.randn(4, 3), Owner()
    random.seed(0)
    expected = list(map(getattr(Owner(), method), inputs))
    random.seed(0)
    trace = accelerated(getattr(owner, method), owner)
    results = [trace(x).clone() for x in inputs]
    count = 2 if method == "draws_in_python" else 4  # Its check draws one more number.
    torch.testing.assert_close(results[:count], expected[:count])
    assert reason in trace.refusal


def test_a_change_inside_a_layer_is_followed_and_one_that_keeps_coming_ends_the_trace():
    layer, runtime, x = nn.LeakyReLU(0.5), Runtime(CPU, seed=0), -torch.ones(1)
    function = runtime.accelerate("layer", layer, Guard(layer))
    for count, slope in enumerate([0.5, 0.5, 0.5, *range(2, 12)]):
        layer.negative_slope, layer.unread = slope * 1.0, count
        with runtime.iteration():
            assert function(x).item() == -slope
        assert runtime.report()["fast"] == ({"layer": "trace"} if slope < 10 else {})
    resumed = Runtime(CPU, seed=0)
    resumed.accelerate("layer", layer, Guard(layer))
    resumed.load_state_dict(runtime.state_dict())
    assert resumed.report()["plain"]["layer"].startswith("negative_slope keeps changing")


@pytest.mark.parametrize("shape", [(16, 5), (16, 5, 3)])
def test_a_batch_norm_keeps_the_running_statistics_that_it_would_in_pytorch(shape):
    ours, theirs = nn.BatchNorm1d(5), nn.BatchNorm1d(5)
    trace = Trace(ours, Guard(ours))
    with torch.no_grad():
        for x in 3 + torch.randn(10, *shape):
            torch.testing.assert_close(trace(x), theirs(x), rtol=1e-4, atol=1e-4)
    assert trace.refusal is None
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_wrong_rule_is_noticed_even_in_one_small_result_beside_a_large_one(monkeypatch):
    def function(x):
        return [1000 * x, x[:2].tanh()]

    monkeypatch.setitem(lowering.RULES, "tanh", lowering.RULES["sigmoid"])
    guard = Guard(nn.Identity())
    trace, sharing = Trace(function, guard), Trace(torch.exp, guard)
    for x in torch.randn(3, 50):
        results = trace(x)
    torch.testing.assert_close(results, function(x))
    assert "differ from the plain code" in trace.refusal
    assert sharing.refusal == trace.refusal
