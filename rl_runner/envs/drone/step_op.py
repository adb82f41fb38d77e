"""The drones' step as one PyTorch operator, which a CUDA graph can capture."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from rl_runner.backends.cuda.ptx import CudaKernel
from rl_runner.envs.drone import task
from rl_runner.envs.drone.parameters import TASK
from rl_runner.envs.drone.state import DRONE

Tensors = tuple[Tensor, ...]

# `torch.library.custom_op` would import Dynamo, which takes seconds, and slow every call.
_library = torch.library.Library("rl_runner_drone", "DEF")
_library.define(
    "step(Tensor(a!) drones, Tensor record, Tensor table, int[] sizes, Tensor actions) -> "
    f"({', '.join('Tensor' for _ in task.output_layout(0, 0, 0))})"
)
# `drones` and `record` are the bytes of structured arrays. See `task.advance` for the rest.
step = torch.ops.rl_runner_drone.step.default


def on_cpu(
    drones: Tensor, record: Tensor, table: Tensor, sizes: list[int], actions: Tensor
) -> Tensors:
    arrays = (
        np.frombuffer(drones.numpy(), DRONE),
        np.frombuffer(record.numpy(), TASK),
        table.numpy(),
    )
    outputs = task.run_packed(task.STEP, *arrays, sizes, actions.numpy(force=True))
    return tuple(map(torch.from_numpy, outputs))


def on_cuda(
    drones: Tensor, record: Tensor, table: Tensor, sizes: list[int], actions: Tensor
) -> Tensors:
    outputs = allocate(drones, record, table, sizes, actions)
    arrays = drones, record, table, actions.float().contiguous(), *outputs
    kernel(drones.device).launch(len(actions), task.STEP, *arrays)
    return outputs


def allocate(
    drones: Tensor, record: Tensor, table: Tensor, sizes: list[int], actions: Tensor
) -> Tensors:
    layout = task.output_layout(len(actions), *sizes)
    return tuple(
        actions.new_empty(shape, dtype=getattr(torch, dtype.name)) for shape, dtype in layout
    )


@cache
def kernel(device: torch.device) -> CudaKernel:
    """The CPU must have called `task.advance` by now, which compiles it."""
    return CudaKernel(task.advance, device)


_library.impl("step", on_cpu, "CPU")
_library.impl("step", on_cuda, "CUDA")
torch.library.register_fake(step, allocate, lib=_library)
