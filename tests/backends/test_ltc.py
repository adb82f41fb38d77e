"""The fused kernel and its twin, held to the `ncps` cell that defines the right answer."""

import pytest
import torch
from ncps.torch import LTCCell
from ncps.wirings import AutoNCP

from rl_runner.networks.ltc import Ltc

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}
NEURON_PARAMETERS = {
    "input_scale": "input_w",
    "input_shift": "input_b",
    "output_scale": "output_w",
    "output_shift": "output_b",
    "capacitance": "cm",
    "leak": "gleak",
    "rest": "vleak",
}
SYNAPSE_PARAMETERS = {"weight": "w", "midpoint": "mu", "slope": "sigma", "reversal": "erev"}


def make_cell(units=48, motor_units=32, inputs=12):
    cell = LTCCell(AutoNCP(units, motor_units), inputs, implicit_param_constraints=True)
    with torch.no_grad():
        for parameter in cell.parameters():
            if parameter.requires_grad:
                parameter += 0.1 * torch.randn_like(parameter)
    return cell


def make_sequence(steps, batch, cell):
    x, state = torch.rand(steps, batch, cell.sensory_size), torch.randn(batch, cell.state_size) / 3
    return x, state, torch.rand(steps, batch) < 0.2, 0.2 + 2 * torch.rand(steps, batch)


def unroll(cell, x, state, first, elapsed):
    outputs = []
    for t in range(len(x)):
        y, state = cell(x[t], state * ~first[t, :, None], elapsed[t, :, None])
        outputs.append(y)
    return torch.stack(outputs), state


def differentiate(network, x, state, first, elapsed):
    """The outputs, the last state, and the gradients of the inputs and of the first state."""
    x, state = x.clone().requires_grad_(), state.clone().requires_grad_()
    y, last = network(x, state, first, elapsed)
    weights = torch.linspace(-1, 1, y.numel(), device=y.device).view_as(y)
    ((y * weights).sum() + last.square().sum()).backward()
    return [values.cpu() for values in (y, last, x.grad, state.grad)]


@pytest.mark.parametrize("path", ["fused", "plain", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(
    ("units", "motor_units", "steps", "batch"),
    [(48, 32, 12, 37), (9, 2, 20, 37), (48, 32, 3, 48), (48, 32, 1, 1), (9, 2, 32, 16)],
)
def test_outputs_and_gradients_are_those_of_ncps(path, units, motor_units, steps, batch):
    device = "cuda" if path == "cuda" else "cpu"
    cell = make_cell(units, motor_units)
    core, sequence = Ltc(cell).to(device), make_sequence(steps, batch, cell)
    core.fused.own_refusal = refusal = "The test asks for it." if path == "plain" else None

    ours = differentiate(core, *(part.to(device) for part in sequence))
    theirs = differentiate(lambda *parts: unroll(cell, *parts), *sequence)

    torch.testing.assert_close(ours, theirs, **TOLERANCE)
    assert core.fused.refusal == refusal
    core.cpu()
    expected = {name: getattr(cell, other).grad for name, other in NEURON_PARAMETERS.items()}
    for group, prefix in (("sensory", "sensory_"), ("recurrent", "")):
        synapses = getattr(core, group)
        for name, other in SYNAPSE_PARAMETERS.items():
            dense = getattr(cell, prefix + other).grad
            expected[f"{group}.{name}"] = dense[synapses.source, synapses.target]
    gradients = {name: parameter.grad for name, parameter in core.named_parameters()}
    torch.testing.assert_close(gradients, expected, **TOLERANCE)


def test_only_real_synapses_are_held():
    cell = make_cell()
    assert len(Ltc(cell).recurrent.weight) == cell.sparsity_mask.sum() < 200


def test_no_elapsed_time_leaves_the_state_as_it_was():
    cell = make_cell()
    x, state, first, elapsed = make_sequence(4, 5, cell)
    _, last = Ltc(cell)(x, state, torch.zeros_like(first), torch.zeros_like(elapsed))
    torch.testing.assert_close(last, state)


def test_a_nan_is_passed_on_and_stays_in_its_own_sequence():
    cell = make_cell()
    x, state, first, elapsed = make_sequence(2, 5, cell)
    x[1, 3] = torch.nan
    y, _ = Ltc(cell)(x, state, first, elapsed)
    assert y.isnan().any(-1).nonzero().tolist() == [[1, 3]]


def test_arguments_that_disagree_never_reach_the_kernel():
    cell = make_cell()
    x, state, first, elapsed = make_sequence(2, 5, cell)
    with pytest.raises(ValueError, match="disagree in shape"):
        Ltc(cell)(x, state[:4], first, elapsed)
