"""A layer's hand-written kernel, which proves itself against the layer's plain PyTorch code."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rl_runner.backends.cuda.precision import using_precision
from rl_runner.backends.fast_path import FastPath, has_values, root_cause
from rl_runner.backends.nested import leaves, map_leaves
from rl_runner.backends.recorder import unrecorded

OUTPUT_TOLERANCE, GRAD_TOLERANCE = 1e-4, 2e-3


class UnfitError(Exception):
    """A kernel raises this, with the reason, for arguments that it cannot take."""


class FusedLayer(FastPath):
    """A module keeps one as an attribute, and calls it with its plain function and the arguments.

    The kernel takes the same arguments and works under autograd. The first is a tensor.
    """

    def __init__(self, kind: str, kernel: Callable[..., Tensor]) -> None:
        super().__init__()
        self.kind, self.kernel = kind, kernel
        self.grads_checked = False

    def __call__(self, plain: Callable[..., Tensor], *args: Any) -> Tensor:
        if torch.compiler.is_compiling():  # The kernel and its checks stay as they are.
            return torch.compiler.disable(self._run)(plain, *args)
        return self._run(plain, *args)

    def _run(self, plain: Callable[..., Tensor], *args: Any) -> Tensor:
        if not self.refusal and _is_ours(self.kernel) and not _is_ours(plain):
            self.refuse("the function that it computes has been replaced")
        if self.refusal or not has_values(args[0]) or args[0].dtype is not torch.float32:
            return plain(*args)
        with_grads = torch.is_grad_enabled() and not self.grads_checked
        if self.is_check_due() or with_grads:
            with unrecorded(), torch.random.fork_rng(devices=[]), using_precision("fp32"):
                torch.default_generator.manual_seed(0)
                self._check(plain, args, with_grads)
                # A run starts from zero states, which would hide an edit to how they are used.
                if self.calls == 1 or with_grads:
                    self._check(plain, map_leaves(args, _shaken), with_grads)
            self.grads_checked |= with_grads
        return plain(*args) if self.refusal else self.kernel(*args)

    def _check(self, plain: Callable[..., Tensor], args: Any, with_grads: bool) -> None:
        if self.refusal:
            return
        args = map_leaves(args, lambda t: t.detach().requires_grad_(t.requires_grad))
        learnt = [t for t in leaves(args) if t.requires_grad]
        with torch.set_grad_enabled(with_grads):
            try:
                fast = self.kernel(*args)
            except UnfitError as error:
                return self.refuse(str(error), warn=True)
            except Exception as error:  # A GPU's kernel needs Triton, which may be absent.
                if args[0].is_cpu:
                    raise
                return self.refuse(f"its kernel failed with {root_cause(error)}", warn=True)
            outputs = fast, plain(*args)
        if self.agrees(*outputs, OUTPUT_TOLERANCE) and with_grads and learnt:
            pull = torch.randn(fast.shape).to(fast.device)
            grads = [
                torch.autograd.grad((y * pull).sum(), learnt, materialize_grads=True)
                for y in outputs
            ]
            self.agrees(grads[0], grads[1], GRAD_TOLERANCE)


def _is_ours(function: Any) -> bool:
    return function.__globals__["__name__"].startswith("rl_runner.")


def _shaken(values: Tensor) -> Tensor:
    """Return other values of the same kind. Positive numbers stay positive, and indices stay."""
    noise = torch.rand(values.shape).to(values.device)
    if values.dtype is torch.bool:
        return noise < 0.25
    return values * (0.5 + noise) + 0.5 * noise if values.is_floating_point() else values
