"""The kernel of `Ltc.integrate`, under autograd. It is Numba on a CPU, and Triton on a GPU."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rl_runner.backends.cpu import precompile
from rl_runner.backends.cuda import ltc as ltc_cuda
from rl_runner.backends.kernels import ltc_cpu
from rl_runner.backends.kernels.simd import LANES
from rl_runner.backends.recorder import run_kernel
from rl_runner.backends.threads import Shards

# Work is cut by its size and not by the threads, so their number cannot change a sum.
SHARD_STEPS = 512


class Synapses(NamedTuple):
    table: Tensor  # [S, 4] holds each one's weight (positive), midpoint, slope and reversal.
    source: Tensor  # [S] is the input or the neuron that each one reads.
    target: Tensor  # [S] is the neuron that each one feeds, in rising order.


class Circuit(NamedTuple):
    neurons: Tensor  # [U, 3] holds each one's capacitance (positive), leak (positive) and rest.
    sensory: Synapses
    recurrent: Synapses
    unfolds: int


def integrate(
    inputs: Tensor, state: Tensor, first: Tensor, elapsed: Tensor, circuit: Circuit
) -> Tensor:
    # The kernel checks no index, so a wrong shape would read stray memory.
    shapes = [tuple(part.shape) for part in (inputs, state, first, elapsed)]
    if shapes[1:] != [(inputs.shape[1], len(circuit.neurons)), shapes[0][:2], shapes[0][:2]]:
        raise ValueError(f"LTC arguments disagree in shape: {shapes}")
    if inputs.is_cuda:
        return ltc_cuda.integrate(inputs, state, first, elapsed, circuit)
    tables = circuit.neurons, *circuit.sensory, *circuit.recurrent
    return _OnCpu.apply(
        circuit.unfolds, torch.is_grad_enabled(), inputs, state, first, elapsed.float(), *tables
    )


class _OnCpu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, unfolds: int, with_grads: bool, *given: Tensor) -> Tensor:
        inputs, state, first, _, *tables = given
        (steps, batch, features), units = inputs.shape, state.shape[1]
        rows = ltc_cpu.trace_rows(features, len(tables[1]), units, len(tables[4]), unfolds)
        kept = (-(-batch // LANES), steps) if with_grads else (len(_shards(steps, batch)), 1)
        voltages, traces = torch.empty(steps, batch, units), torch.empty(*kept, rows, LANES)
        run_kernel(partial(_bind, ltc_cpu.forward, unfolds), list(given), [voltages, traces])
        ctx.unfolds, ctx.shapes = unfolds, (inputs.shape, state.shape)
        ctx.save_for_backward(first, *tables, traces)
        return voltages

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_voltages: Tensor) -> tuple[Tensor | None, ...]:
        _, neurons, sensory, _, _, recurrent, *_ = saved = ctx.saved_tensors
        tables, shards = (neurons, sensory, recurrent), len(_shards(*d_voltages.shape[:2]))
        by_shard = [torch.empty(shards, table.numel()) for table in tables]
        d_inputs, d_state = (torch.empty(shape) for shape in ctx.shapes)
        precompile.wait(ltc_cpu.backward)
        bind = partial(_bind, ltc_cpu.backward, ctx.unfolds)
        run_kernel(bind, [d_voltages, *saved], [d_inputs, d_state, *by_shard])
        d_neurons, d_sensory, d_recurrent = (
            grads.sum(0).view_as(table) for grads, table in zip(by_shard, tables, strict=True)
        )
        # Each pair of Nones stands for two settings, the flags and times, or a wiring.
        grads = [(d_inputs, d_state), (d_neurons, d_sensory), (d_recurrent,), ()]
        return tuple(grad for learnt in grads for grad in (None, None, *learnt))


def _shards(steps: int, batch: int) -> range:
    """Return the first sequence of each shard."""
    return range(0, batch, LANES * max(SHARD_STEPS // (LANES * steps), 1))


def _bind(kernel: Any, unfolds: int, *arrays: np.ndarray) -> Shards:
    starts = _shards(*arrays[0].shape[:2])
    return Shards(lambda shard: kernel(shard, starts.step, unfolds, *arrays), len(starts))
