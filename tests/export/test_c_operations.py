"""Each operation that has a C form gives PyTorch's result, on random inputs."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch.nn import functional

from rl_runner.agents.opd.network import OpdNetworkConfig
from rl_runner.errors import RunError
from rl_runner.export.c.compiled import CompiledPolicy, find_compiler
from rl_runner.export.c.files import generate
from rl_runner.export.c.tracing import NoCFormError
from rl_runner.export.deployed import Deployed, largest_error
from rl_runner.interfaces import Policy, TaskSpec
from tests.export.test_c import STRICT

TITLE = "a task */ #error ??/\n#error \\\n/* é"  # All of this must stay inside a comment.
SEEN = Box(-9, 9, (12,))
TABLE = torch.linspace(-1, 2, 15).view(5, 3)
SPARSE = torch.tensor([[0, 2, 0], [0, 0, 0], [0, 3, 0], [0, 0, -1.0]])
ACTIVATIONS = "relu relu6 elu selu celu silu gelu mish softplus softsign leaky_relu hardtanh"
ACTIVATIONS += " hardswish hardsigmoid logsigmoid tanhshrink"
ANYWHERE = "exp expm1 sin cos atan sinh cosh tanh asinh erf floor ceil trunc round abs sign neg"
IN_UNIT = "log log1p log2 log10 sqrt rsqrt reciprocal asin acos atanh tan"


def written_in_place(x):
    y = torch.zeros(3, 5)
    y[:, 1:] = x
    y[1] += 1
    y[[0, 2], [0, 3]] = x[0, :2]
    y[:, ::2] *= 2
    return y


# Each maps x[3, 4] to several results.
GROUPS = {
    "activations": lambda x: [getattr(functional, name)(3 * x) for name in ACTIVATIONS.split()],
    "functions": lambda x: [
        *(getattr(x, name)() for name in ANYWHERE.split()),
        *(getattr(0.1 + 0.8 * x.sigmoid(), name)() for name in IN_UNIT.split()),
        functional.gelu(x, approximate="tanh"),
        functional.softplus(x, beta=3, threshold=2),
        functional.elu(x, 0.3),
    ],
    "arithmetic": lambda x: [
        *(x - (x[0] - x[1]), x / (2 / x.exp()), (1 - x) * (x + x[:, :1]), x.add(x[1], alpha=-2)),
        *(x**2, x**3, x.abs() ** 1.5, 2**x, x % 0.7, x.fmod(0.7), x // 0.3, x.atan2(x[0])),
        *(x.clamp(min=0.2), x.clamp(max=x[0]), x.clamp(x[0], x[1]), x.lerp(x[0], 0.3)),
        *((3 * x).long() // 2, (3 * x).long().div(2, rounding_mode="trunc"), x.double() * 0.1),
    ],
    "logic": lambda x: [
        *((x > 0) & (x[0] <= 0.5), (x < 0) | ~(x[1] >= 0), (x > 0) ^ (x[0] > 0), x.relu().bool()),
        *((x > 0) + (x > 1), (x > 0) / ((x[0] > 0) + 1), (x > 1).any(1), (x > -1).all(0)),
        *(x.where(x.round() != 0, 5), x.masked_fill(x.round() == 1, -2), torch.ones_like(x)),
        *(x.log().nan_to_num(3), (1 / x.relu()).isinf()),
    ],
    "reductions": lambda x: [
        *(x.sum(), x.sum(0), x.mean(), x.mean(1, keepdim=True) - x, x.prod(1), x.var(1), x.std()),
        *(x.amax(0), x.amin(), x.max(), *x.max(1), *x.min(0), x.argmax(), x.relu().argmin(1)),
        *(x.softmax(0), x.log_softmax(1), x.logsumexp(1), x.view(3, 2, 2).sum((0, 2))),
        *(functional.layer_norm(x, [4]), functional.rms_norm(x, [3, 4]), x.norm(dim=1)),
        functional.normalize(x),
        functional.batch_norm(x.T, TABLE[0], TABLE[4], TABLE[1], TABLE[2]),
    ],
    "views": lambda x: [
        *(x.T.tanh().flatten()[1::2], x.flip(1), x.roll(1, 1), x.repeat(2, 2), x.diagonal()),
        *(x.flatten().unfold(0, 5, 2), functional.pad(x, (1, 2, 1, -1), value=7), *x.chunk(2, 1)),
        *(torch.cat([x, x.exp(), TABLE.T], 1), torch.stack([x, -x], -1), written_in_place(x)),
    ],
    "indices": lambda x: [
        *(x[[2, 0, 2]], x[:, [3, -4]], x.gather(1, x.argmax(1, keepdim=True)), x[x.argmin(0) - 3]),
        *(TABLE[x.argmax(1)], functional.embedding(x.argmax(1), TABLE), x[:, x.argmax(1)]),
        *(x[x.argmax(0)[:3], x.argmin(1)], x.index_select(1, x.argmax(0))),
        functional.one_hot(x.argmax(1), 4),
    ],
    "products": lambda x: [
        *(TABLE @ x, x @ x.T, x @ SPARSE, x @ SPARSE.relu().tril(), x @ (0 * SPARSE), x @ x[0]),
        *(torch.addmm(TABLE[0], x, SPARSE), torch.addmm(x[:, :3], x, SPARSE, beta=2, alpha=3)),
        x.view(3, 2, 2) @ x.view(3, 2, 2).mT,
    ],
}


class Computing(Policy):
    state_size = 0

    def __init__(self, function):
        super().__init__()
        self.function = function

    def act(self, observation, state, first, deterministic):
        return self.function(observation.features), state


def compiled(function, action_space=SEEN, size=12):
    deployed = Deployed(Computing(function), TaskSpec(SEEN, action_space))
    files = generate(deployed, {"observation": torch.ones(1, size)}, Path("policy.c"), TITLE)
    Path("policy.c").write_text(files.code)
    Path("policy.h").write_text(files.header)
    subprocess.run([find_compiler(), *STRICT, "-c", "policy.c"], check=True)
    return CompiledPolicy(Path("policy.c"))


needs_compiler = pytest.mark.skipif(not find_compiler(), reason="needs a C compiler")


@pytest.mark.slow
@needs_compiler
@pytest.mark.parametrize("group", GROUPS)
def test_operations_match(group):
    def results(x):
        return [result.float().reshape(1, -1) for result in GROUPS[group](x.view(3, 4))]

    policy = compiled(lambda x: torch.cat(results(x), 1))
    for x in torch.randn(20, 12):
        expected = results(x)
        found = torch.from_numpy(policy.step(x.numpy())).split([y.numel() for y in expected])
        for position, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
            assert ours.numpy() == pytest.approx(theirs[0].numpy(), abs=1e-5, rel=1e-5), position


@pytest.mark.slow
@needs_compiler
def test_opds_network_matches_at_each_step_of_an_order():
    size = 2 * (30 * 6 + 2) + 3
    network = OpdNetworkConfig(market_units=8, private_units=8).build(size).requires_grad_(False)
    policy = compiled(network.feed_forward, size=size)
    for step in range(3):
        x = torch.cat([torch.randn(size - 1), torch.tensor([step])])
        expected = network.feed_forward(x[None])[0].numpy()
        assert policy.step(x.numpy()) == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
@needs_compiler
def test_a_wild_index_stays_inside_its_table_and_a_nan_is_not_hidden():
    policy = compiled(lambda x: torch.cat([TABLE[:, 0][x[:, :3].long()], x[:, 2:3].clamp(0, 1)], 1))
    action = policy.step([1e30, -1e30, *[np.nan] * 10])
    assert action[:3].tolist() == TABLE[[4, 0, 0], 0].tolist()
    assert np.isnan(action[3])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "action_space", "cause"),
    [
        (lambda x: x + torch.randn(12), SEEN, "randn"),
        (lambda x: x[x > 0].sum()[None], SEEN, "index"),
        (lambda x: x.round(decimals=1), SEEN, "round"),
        (lambda x: x.view(torch.int32).float(), SEEN, "view"),
        (lambda x: torch.from_numpy(x.numpy()), SEEN, "other than PyTorch's operations"),
        (lambda x: x.half().float(), SEEN, "float16"),
        (lambda x: x.argmax(1) + 10**9, Discrete(12, start=10**9), "cannot tell the actions"),
    ],
)
def test_what_c_would_get_wrong_is_refused(function, action_space, cause):
    with pytest.raises(NoCFormError, match=cause):
        compiled(function, action_space)


def test_a_tie_may_fall_either_way_and_no_other_choice_may():
    deployed = Deployed(Computing(lambda x: x.argmax(1)), TaskSpec(SEEN, Discrete(12)))
    inputs = {"observation": torch.tensor([[5, 5, 4.99, *[0] * 9]])}

    def error(choice):
        results = {"action": torch.tensor([choice])}
        return largest_error("In C", results, deployed, inputs, deployed(inputs))

    assert error(0) == error(1) == 0
    with pytest.raises(RunError, match="off by 2"):
        error(2)
