"""Noting each PyTorch operation that a function performs, its backward pass included."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from rl_runner.backends.nested import leaves, map_leaves
from rl_runner.backends.threads import Shards

READS_VALUES = "it reads a tensor's values in Python"

_active: ContextVar["Recorder | None"] = ContextVar("recorder", default=None)


class Call(NamedTuple):
    """A recorded operation. Its tensors keep their memory, so a replay can use it again."""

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
    def inputs(self) -> list[Tensor]:
        return leaves((self.args, self.kwargs))


def memory_of(tensor: Tensor) -> int:
    """Return a number that all views of the same memory share."""
    return tensor.untyped_storage().data_ptr()


class Recorder(TorchDispatchMode):
    """Every operation runs as usual. If they cannot be replayed, `obstacle` says why."""

    def __init__(self, pure: bool) -> None:
        super().__init__()
        self.pure = pure
        self.calls: list[Call] = []
        self.made: set[int] = set()
        self.obstacle: str | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise PyTorch imports its compiler, which takes seconds.

    def record(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        with _activating(self), _ValueReads(), self:
            return function(*args)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs := kwargs or {}))
        if _active.get() and not self.obstacle:
            self._note(op, args, kwargs, result)
        return result

    def _note(self, op: Any, args: Any, kwargs: Any, result: Any) -> None:
        inputs, outputs = leaves((args, kwargs)), leaves(result)
        given = dict(zip((a.name for a in op._schema.arguments), args, strict=False)) | kwargs
        changed = [a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]
        written = leaves([given.get(name) for name in changed])
        is_index = op is torch.ops.aten.index.Tensor
        counts = is_index and any(index.dtype is torch.bool for index in inputs[1:])
        if torch.Tag.data_dependent_output in op.tags or (inputs and not outputs + written):
            self.obstacle = READS_VALUES
        elif counts or (torch.Tag.dynamic_output_shape in op.tags and not is_index):
            self.obstacle = "the shapes of its tensors depend on their values"
        elif len({t.device for t in inputs + outputs if t.dim()}) > 1:
            self.obstacle = "it moves tensors between devices"
        elif torch.Tag.inplace_view in op.tags:
            pass
        elif self.pure and any(t.numel() and memory_of(t) not in self.made for t in written):
            self.obstacle = "it changes a tensor that it did not make"
        elif written or {*map(memory_of, outputs)} - {*map(memory_of, inputs)}:  # It is no view.
            self.made.update(map(memory_of, outputs))
            kept = map_leaves((args, kwargs, written or outputs), Tensor.detach)
            self.calls.append(Call(op, kept[0], kept[1], kept[2], bool(written)))


class _ValueReads(TorchFunctionMode):
    """These ways to read a tensor never reach PyTorch's dispatcher."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, recorder = getattr(func, "__name__", ""), _active.get()
        if recorder and name in ("numpy", "tolist", "__array__", "__repr__", "__format__"):
            recorder.obstacle = READS_VALUES
        return func(*args, **kwargs or {})


@contextmanager
def _activating(recorder: Recorder | None) -> Iterator[None]:
    token = _active.set(recorder)
    try:
        yield
    finally:
        _active.reset(token)


def is_recording() -> bool:
    return _active.get() is not None


def unrecorded() -> Any:
    """Return a context whose operations are left out of any recording."""
    return _activating(None)


def run_kernel(bind: Callable[..., Shards], inputs: list[Tensor], outputs: list[Tensor]) -> None:
    """Run compiled code on tensors, in a way that can be replayed.

    `bind` is given the inputs and the outputs as arrays. It returns the work that fills in the
    outputs, which each replay does again.
    """
    inputs = [tensor.detach().contiguous() for tensor in inputs]
    with unrecorded():
        outputs = [tensor.detach() for tensor in outputs]
        kernel = bind(*(tensor.numpy() for tensor in inputs + outputs))
    kernel.start()
    kernel.finish()
    if recorder := _active.get():
        recorder.calls.append(Call(kernel, tuple(inputs), {}, outputs, in_place=True))
