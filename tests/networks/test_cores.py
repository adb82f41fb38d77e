"""What the Core interface promises, for every core."""

import pytest
import torch

from rl_runner import UserError
from rl_runner.run.config import SCHEMAS

RECURRENT = [name for name, schema in SCHEMAS["network"].items() if schema().recurrent]


def make(name):
    core = SCHEMAS["network"][name]().build(input_size=5)
    x, state = torch.randn(6, 3, 5), torch.randn(3, core.state_size)
    return core, x, state, torch.zeros(6, 3, dtype=torch.bool), 0.5 + torch.rand(6, 3)


@pytest.mark.parametrize("name", sorted(SCHEMAS["network"].keys() - {"opd"}))
def test_a_sequence_equals_its_single_steps(name):
    core, x, state, first, elapsed = make(name)
    first[2, 1] = True
    whole, last = core(x, state, first, elapsed)
    assert whole.shape == (6, 3, core.output_size)
    for t in range(6):
        y, state = core(x[[t]], state, first[[t]], elapsed[[t]])
        torch.testing.assert_close(y[0], whole[t])
    torch.testing.assert_close(state, last)


@pytest.mark.parametrize("name", RECURRENT)
def test_an_episode_starts_from_a_zero_state(name):
    core, x, state, first, elapsed = make(name)
    fresh, _ = core(x[3:], torch.zeros_like(state), first[3:], elapsed[3:])
    first[3] = True
    torch.testing.assert_close(core(x, state, first, elapsed)[0][3:], fresh)


@pytest.mark.parametrize("name", RECURRENT)
def test_gradients_flow_back_to_the_start_of_the_episode_and_no_further(name):
    core, x, state, first, elapsed = make(name)
    first[3, 0] = True
    core(x.requires_grad_(), state, first, elapsed)[0][-1].sum().backward()
    reached = x.grad.abs().sum(-1) > 0
    assert reached.T.tolist() == [[False] * 3 + [True] * 3, [True] * 6, [True] * 6]


def test_a_wiring_that_points_outside_its_network_is_refused():
    core = make("ltc")[0]
    weights = {name: values.clone() for name, values in core.state_dict().items()}
    weights["recurrent.source"][0] = 48
    with pytest.raises(UserError, match="wiring"):
        core.load_state_dict(weights)


def test_the_cfc_is_that_of_ncps():
    core, x, state, first, elapsed = make("cfc")
    ours, _ = core(x, state, first, elapsed)
    for t in range(6):
        y, state = core.cell(x[t], state, elapsed[t, :, None])
        torch.testing.assert_close(ours[t], y)
