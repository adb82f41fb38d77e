"""Records each PyTorch operation that a function performs, its backward pass included."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from rl_runner.backends.nested import leaves, map_leaves
from rl_runner.backends.threads import Shards

aten = torch.ops.aten

READS_VALUES = "it reads a tensor's values in Python"
PYTHON_CHANGED = "its tensor operations change from call to call, with a Python value"


class Call(NamedTuple):
    """A recorded operation. Its tensors keep their memory, so that a trace can use it again."""

    operation: Any  # This is an operator of `torch.ops.aten`, or the `Shards` of a kernel.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: list[Tensor]
    in_place: bool

    @property
    def name(self) -> str:
        """An in-place operator has the name of its usual form."""
        packet = getattr(self.operation, "overloadpacket", None)
        return packet.__name__.removesuffix("_") if packet else "kernel"

    @property
    def is_random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in getattr(self.operation, "tags", ())

    @property
    def inputs(self) -> list[Tensor]:
        return leaves((self.args, self.kwargs))


def memory_of(tensor: Tensor) -> int:
    """Return a number that all views of the same memory share."""
    return tensor.untyped_storage().data_ptr()


class Recorder(TorchDispatchMode):
    """Every operation runs as usual. If they could not be repeated, `obstacle` says why.

    Two recordings have the same `signature` if they do the same to the same outside tensors.
    """

    def __init__(self) -> None:
        super().__init__()
        self.signature: list[Any] = []
        self.generators: list[torch.Generator] = []  # These are any besides the default ones.
        self.made: set[int] = set()
        self.obstacle: str | None = None
        self.is_paused = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise PyTorch imports its compiler, which takes seconds.

    def record(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        with _ValueReads(self), self:
            return function(*args)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs := kwargs or {}))
        if not (self.is_paused or self.obstacle):
            self._note(op, args, kwargs, result)
        return result

    def _note(self, op: Any, args: Any, kwargs: Any, result: Any) -> None:
        inputs, outputs = leaves((args, kwargs)), leaves(result)
        given = dict(zip((a.name for a in op._schema.arguments), args, strict=False)) | kwargs
        changed = [a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]
        written = leaves([given.get(name) for name in changed])
        is_index = op is aten.index.Tensor
        counts = is_index and any(index.dtype is torch.bool for index in inputs[1:])
        if torch.Tag.data_dependent_output in op.tags or (inputs and not outputs + written):
            self.obstacle = READS_VALUES
        elif counts or (torch.Tag.dynamic_output_shape in op.tags and not is_index):
            self.obstacle = "the shapes of its tensors depend on their values"
        elif len({t.device for t in inputs + outputs if t.dim()}) > 1:
            self.obstacle = "it moves tensors between devices"
        elif op is aten.lift_fresh.default:
            self.note_constant(result)
        elif torch.Tag.inplace_view not in op.tags:
            if generator := given.pop("generator", None):
                self.generators.append(generator)
            self.signature.append((op, map_leaves(given, self._identify)))
            new = {*map(memory_of, outputs)} - {*map(memory_of, inputs)}
            if written or new:  # Otherwise it is a view.
                self.note_call(Call(op, args, kwargs, written or outputs, bool(written)))
            self.made.update(new)

    def _identify(self, tensor: Tensor) -> Any:
        return tensor.shape, None if memory_of(tensor) in self.made else tensor.data_ptr()

    def note_constant(self, constant: Tensor) -> None:
        """Take a tensor that was made from Python's or NumPy's numbers."""
        if constant.dim() or not constant.is_cpu:
            self.obstacle = "it makes a tensor from numbers on the host"
        else:
            self.signature.append(repr(constant.item()))
            self.made.add(memory_of(constant))

    def note_call(self, call: Call) -> None:
        """Take an operation that computes something."""


class TraceRecorder(Recorder):
    """It also keeps the calls. They may write to their own tensors and to `buffers`."""

    def __init__(self, buffers: Collection[Tensor]) -> None:
        super().__init__()
        self.buffers = {memory_of(buffer): buffer for buffer in buffers}
        self.calls: list[Call] = []
        self.written: dict[int, Tensor] = {}  # These are the buffers that the calls change.
        self.constants: set[int] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is aten.native_batch_norm.default and args[5] and args[3] is not None:
            with self:
                return _batch_norm(*args)
        return super().__torch_dispatch__(op, types, args, kwargs)

    def note_constant(self, constant: Tensor) -> None:
        self.signature.append(constant.clone().numpy().tobytes())
        self.constants.add(memory_of(constant))
        self.made.add(memory_of(constant))

    def note_call(self, call: Call) -> None:
        for memory in map(memory_of, call.outputs if call.in_place else ()):
            if memory in self.buffers:
                self.written[memory] = self.buffers[memory]
            elif memory not in self.made or memory in self.constants:
                self.obstacle = "it changes a tensor that is neither its own nor a layer's buffer"
        self.calls.append(map_leaves(call, Tensor.detach))


def _batch_norm(x: Tensor, scale: Any, shift: Any, *rest: Any) -> tuple[Tensor, ...]:
    """PyTorch's operator updates the running statistics without declaring it, so do that here."""
    running_mean, running_variance, _, momentum, eps = rest
    results = aten.native_batch_norm(x, scale, shift, None, None, True, momentum, eps)
    count = x.numel() // x.shape[1]
    variance = results[2].square().reciprocal() - eps
    running_mean.lerp_(results[1], momentum)
    running_variance.lerp_(variance * (count / (count - 1)), momentum)
    return results


class _ValueReads(TorchFunctionMode):
    """These ways to read a tensor never reach PyTorch's dispatcher."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("numpy", "tolist", "__array__", "__repr__", "__format__") and is_recording():
            self.recorder.obstacle = READS_VALUES
        return func(*args, **kwargs or {})


def _active() -> Recorder | None:
    """PyTorch's stack of modes also reaches the thread on which CUDA's backward pass runs."""
    modes = _get_current_dispatch_mode_stack()
    return next((m for m in modes if isinstance(m, Recorder) and not m.is_paused), None)


def is_recording() -> bool:
    return _active() is not None


@contextmanager
def unrecorded() -> Iterator[None]:
    """Leave the operations in this context out of any recording."""
    if (recorder := _active()) is None:
        yield
        return
    recorder.is_paused = True
    try:
        yield
    finally:
        recorder.is_paused = False


def run_kernel(bind: Callable[..., Shards], inputs: list[Tensor], outputs: list[Tensor]) -> None:
    """Run compiled code on tensors, in a way that a trace can repeat.

    `bind` is given the inputs and the outputs as arrays. It returns the work that fills in the
    outputs, which the trace does again at each call.
    """
    inputs = [tensor.detach().contiguous() for tensor in inputs]
    with unrecorded():
        outputs = [tensor.detach() for tensor in outputs]
        kernel = bind(*(tensor.numpy() for tensor in inputs + outputs))
    kernel.start()
    kernel.finish()
    if recorder := _active():
        recorder.note_call(Call(kernel, tuple(inputs), {}, outputs, in_place=True))
