"""A stand-in for a GPU, which runs on the CPU and keeps a GPU's rules.

Memory is marked as being on it. Mixing that with other tensors fails, as does reading it as an
array. Its CUDA graph runs nothing while it captures, and then repeats the captured operations with
the Python values that they had.
"""

import time
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from rl_runner.backends.nested import leaves, map_leaves

CUDA, CPU = torch.device("cuda"), torch.device("cpu")
MAY_MIX = {"copy_", "__setitem__", "_has_compatible_shallow_copy_type", "view_as", "expand_as"}


def on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "on_gpu", False)


def place(tensor, gpu):
    tensor.untyped_storage().on_gpu = gpu
    return tensor


class StandInGpu(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        tensors = leaves((args, kwargs))
        if name == "__get__" and func.__self__.__name__ in ("device", "is_cuda", "is_cpu"):
            gpu = on_gpu(args[0])
            return {"device": CUDA if gpu else CPU, "is_cuda": gpu, "is_cpu": not gpu}[
                func.__self__.__name__
            ]
        if name == "__get__" and func.__self__.__name__ == "grad" and func(*args) is not None:
            return place(func(*args), on_gpu(args[0]))
        if name in ("__get__", "__set__", "untyped_storage", "_parse_to", "device"):
            return func(*args, **kwargs)
        if name in ("to", "cpu"):
            return self.move(name, *args, **kwargs)
        if name in ("numpy", "__array__") and on_gpu(args[0]):
            assert kwargs.get("force"), "A tensor on the GPU was read as an array."
            return args[0].detach().clone().numpy()
        gpu = any(map(on_gpu, tensors))
        mixed = gpu and any(t.dim() and not on_gpu(t) for t in tensors)
        assert not mixed or name in MAY_MIX or (name == "__getitem__" and on_gpu(args[0])), (
            f"{name} was given tensors on both devices."
        )
        if kwargs.get("device") is not None:
            gpu, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
            result = func(*args, **kwargs)
            return place(result.clone() if name == "as_tensor" else result, gpu)
        result = func(*args, **kwargs)
        for tensor in leaves(result) if gpu and name not in MAY_MIX else ():
            place(tensor, True)
        return result

    def move(self, name, tensor, *args, copy=False, **kwargs):
        device, dtype = (
            (CPU, None) if name == "cpu" else torch._C._nn._parse_to(*args, **kwargs)[:2]
        )
        gpu = on_gpu(tensor) if device is None else device.type == "cuda"
        gpu = on_gpu(args[0]) if args and isinstance(args[0], Tensor) else gpu
        return place(tensor.to(dtype or tensor.dtype, copy=copy or gpu != on_gpu(tensor)), gpu)


class StandInGraph(TorchDispatchMode):
    capturing = False
    replays = 0

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten, self.generators = [], [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if torch.Tag.data_dependent_output in op.tags or op is torch.ops.aten.nonzero.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        if op._schema.is_mutable and torch.Tag.inplace_view not in op.tags:
            self.overwritten += [(t.detach(), t.clone()) for t in leaves(args)]
        if op is torch.ops.aten.native_batch_norm.default:
            self.overwritten += [(t, t.clone()) for t in leaves(args[3:5])]
        own = (kwargs or {}).get("generator")
        if own and own._cdata not in [known._cdata for known in self.generators]:
            raise RuntimeError("the generator is not registered with the graph")
        result = op(*args, **kwargs or {})
        if not op.is_view and torch.Tag.inplace_view not in op.tags:
            self.calls.append((op, *map_leaves((args, kwargs or {}, result), Tensor.detach)))
        return result

    def register_generator_state(self, generator):
        self.generators.append(generator)

    def replay(self):
        StandInGraph.replays += 1
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for op, args, kwargs, outputs in self.calls:
                for output, values in zip(
                    leaves(outputs), leaves(op(*args, **kwargs)), strict=True
                ):
                    output.copy_(values)


@contextmanager
def capture(graph):
    generators, StandInGraph.capturing = [torch.default_generator, *graph.generators], True
    states = [generator.get_state() for generator in generators]
    try:
        with graph:
            yield
    finally:
        StandInGraph.capturing = False
    with torch._C.DisableTorchFunction():
        for tensor, values in reversed(graph.overwritten):
            tensor.copy_(values)
    for generator, state in zip(generators, states, strict=True):
        generator.set_state(state)


class StandInEvent:
    def __init__(self, enable_timing):
        self.time = time.perf_counter()

    def record(self):
        pass

    synchronize = record

    def elapsed_time(self, end):
        return 1000 * (end.time - self.time)


def install(monkeypatch):
    """Return the context in which `device=cuda` works."""
    fork_rng = torch.random.fork_rng
    stand_ins = {
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "is_current_stream_capturing": lambda: StandInGraph.capturing,
        "current_device": lambda: 0,
        "default_generators": [torch.default_generator],
        "get_rng_state": torch.get_rng_state,
        "set_rng_state": torch.set_rng_state,
        "manual_seed_all": lambda seed: None,
        "get_device_name": lambda device: "a stand-in",
        "mem_get_info": lambda device: (2**34, 2**34),
        "CUDAGraph": StandInGraph,
        "graph": capture,
        "Event": StandInEvent,
    }
    for name, value in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch.random, "fork_rng", lambda devices=(): fork_rng(devices=[]))
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    monkeypatch.setattr(StandInGraph, "replays", 0)
    return StandInGpu()
