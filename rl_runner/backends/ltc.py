"""The liquid time-constant recurrence over a sequence, by the fastest means for its device."""

from typing import Any

import torch
from torch import Tensor

from rl_runner.backends import ltc_cpu, ltc_cuda
from rl_runner.backends.choice import on_compiled_cpu
from rl_runner.backends.ltc_plain import Circuit, run_plain


def run(circuit: Circuit, inputs: Tensor, state: Tensor, first: Tensor, elapsed: Tensor) -> Tensor:
    """Return the voltages[T, N, U] after each of inputs[T, N, D], starting from state[N, U].

    The voltages restart from zero where first[T, N] is set. elapsed[T, N] gets no gradient.
    """
    if inputs.is_cuda and inputs.dtype is torch.float32:
        return ltc_cuda.run(circuit, inputs, state, first, elapsed)
    if not on_compiled_cpu(inputs):
        return run_plain(circuit, inputs, state, first, elapsed)
    tables = circuit.neurons, circuit.sensory.table, circuit.recurrent.table
    return _Fused.apply(inputs, state, *tables, circuit, first, elapsed)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, state: Tensor, *others: Any) -> Tensor:
        *_tables, circuit, first, elapsed = others  # the tables are listed for autograd's sake
        voltages = ltc_cpu.forward(*_kernel_arguments(circuit, inputs, state, first, elapsed))
        output = torch.from_numpy(voltages)
        ctx.circuit = circuit
        ctx.save_for_backward(output, inputs, state, first, elapsed)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_voltages: Tensor) -> tuple[Tensor | None, ...]:
        voltages, *sequence = ctx.saved_tensors
        gradients = ltc_cpu.backward(
            _array(d_voltages), _array(voltages), *_kernel_arguments(ctx.circuit, *sequence)
        )
        d_inputs, d_state, *by_lane = map(torch.from_numpy, gradients)
        d_neurons, d_sensory, d_recurrent = (lanes.sum(1) for lanes in by_lane)
        d_tables = d_neurons.view(-1, 3), d_sensory.view(-1, 4), d_recurrent.view(-1, 4)
        return d_inputs, d_state, *d_tables, None, None, None


def _array(tensor: Tensor) -> Any:
    return tensor.detach().contiguous().numpy()


def _kernel_arguments(circuit: Circuit, *sequence: Tensor) -> tuple[Any, ...]:
    inputs, state, first, elapsed = sequence
    # The kernel checks no index, so a wrong shape would read stray memory.
    steps_and_batch, units = inputs.shape[:2], len(circuit.neurons)
    if (
        state.shape != (inputs.shape[1], units)
        or not first.shape == elapsed.shape == steps_and_batch
    ):
        raise ValueError(f"LTC arguments disagree in shape: {[tuple(t.shape) for t in sequence]}")
    sensory, recurrent = (
        ltc_cpu.Synapses(
            _array(table), _array(source), _array(target).searchsorted(range(units + 1))
        )
        for table, source, target in (circuit.sensory, circuit.recurrent)
    )
    compiled = ltc_cpu.Circuit(_array(circuit.neurons), sensory, recurrent)
    return *map(_array, sequence), compiled, circuit.unfolds
