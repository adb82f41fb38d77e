"""Decides whether some code may be recorded, and notices when a recording of it is out of date.

A trace or a CUDA graph repeats tensor operations, with the Python values that it first saw. That
is right only for code whose operations depend on nothing else: this package's, stock layers with
no hooks, and classes that say `capturable = True` in their own body.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from functools import partial
from operator import is_
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from rl_runner.interfaces import BatchedEnv, Core, Encoder

KNOWN_PACKAGES = {"rl_runner", "torch", "ncps", "gymnasium", "numpy", *sys.stdlib_module_names}
IMPLICIT_NAMES = {"forward", "__call__", "__getattr__", "__getattribute__", "__getitem__"}
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
MOST_CHANGES = 8  # Code that changes more often than this is faster without a recording.


class Guard:
    """Covers `functions`, and whatever they can reach in `owner`, its config and its modules."""

    def __init__(self, owner: object, *functions: Any) -> None:
        self.owner, self.functions = owner, functions
        self.obstacle: str | None = None  # Once set, it says why the code must run as written.
        self.changes = 0  # A recording is valid while this stays the same.
        self._inspect()

    def review(self) -> None:
        """Look for changes since the last review."""
        if not self.obstacle and (name := self.changed()):
            self.changes += 1
            self._inspect()
            if self.changes > MOST_CHANGES:
                self.obstacle = f"{name} keeps changing in Python"

    def changed(self) -> str | None:
        """Name something that the code reads and that has changed since the last review."""
        values = [namespace.get(name) for namespace, name in self.watched]
        if not all(map(is_, values, self.values)):
            for (_, name), old, new in zip(self.watched, self.values, values, strict=True):
                if not (old is new or (isinstance(new, int | float | str) and old == new)):
                    return name
        return "a layer or a parameter" if self._layout() != self.layout else None

    def unclaimed(self, claim: str) -> str | None:
        """Name a user's function in this code whose class does not make the claim."""
        return Reach(self.owner, self.functions, claim).unclaimed

    def snapshot(self) -> list[Tensor]:
        """Copy all that the code may change: its modules' buffers, and the random generators."""
        on_gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
        return [*map(Tensor.clone, self.buffers), torch.get_rng_state(), *on_gpu]

    def restore(self, snapshot: list[Tensor]) -> None:
        setters: list[Any] = [buffer.copy_ for buffer in self.buffers]
        setters += [torch.set_rng_state, torch.cuda.set_rng_state]
        for put_back, values in zip(setters, snapshot, strict=False):
            put_back(values)

    @contextmanager
    def undoing(self) -> Iterator[None]:
        """Run the code in this context without its effects."""
        before = self.snapshot()
        try:
            yield
        finally:
            self.restore(before)

    def _inspect(self) -> None:
        reach = Reach(self.owner, self.functions, "capturable")
        self.modules = [part for part in reach.objects if isinstance(part, nn.Module)]
        self.buffers = [buffer for module in self.modules for buffer in module.buffers(False)]
        self.has_user_code, self.watched = reach.has_user_code, reach.watched
        self.values = [namespace.get(name) for namespace, name in self.watched]
        self.layout = self._layout()
        if reach.unclaimed:
            self.obstacle = (
                f"{reach.unclaimed} may depend on Python values. If its tensor operations depend "
                "only on tensors, add `capturable = True` to its class. Small networks then train "
                "several times as fast"
            )
        elif any(self.layout[0]):
            self.obstacle = "a layer or a parameter has a hook"

    def _layout(self) -> tuple[list[Any], ...]:
        """Return the hooks, the layers and the tensors' places, which no attribute shows."""
        fields = [vars(module) for module in self.modules]
        groups = [own[kind] for own in fields for kind in ("_parameters", "_buffers")]
        tensors = [tensor for group in groups for tensor in group.values() if tensor is not None]
        hooks = [getattr(torch_module, f"_global{kind}") for kind in HOOKS]
        hooks += [own[kind] for own in fields for kind in HOOKS]
        hooks += [tensor._backward_hooks for tensor in tensors]
        layers = [id(layer) for own in fields for layer in own["_modules"].values()]
        return list(map(bool, hooks)), layers, [(t.data_ptr(), t.requires_grad) for t in tensors]


class Scope(NamedTuple):
    namespace: Mapping[str, Any]
    is_claimed: bool  # A user's functions in it are covered by the claim.
    label: str  # A message puts this before a function's name.


class Reach:
    """Finds the code that some functions may run, by following every name that they mention.

    A name is looked up in every object, so the search may find too much, which is safe.
    """

    def __init__(self, owner: object, functions: Iterable[Any], claim: str) -> None:
        self.claim, self.names = claim, set(IMPLICIT_NAMES)
        self.objects: list[Any] = []
        self.scopes: dict[tuple[int, bool], Scope] = {}
        self.visited: set[tuple[int, bool]] = set()
        self.watched: list[tuple[Mapping[str, Any], str]] = []
        self.unclaimed: str | None = None
        self.has_user_code = False
        self._add_object(owner, is_covered=False)
        for function in functions:
            self._visit(function, Scope({}, self._claims(owner), ""))
        followed: set[tuple[tuple[int, bool], str]] = set()
        while new := sorted(self._mentions() - followed):
            followed.update(new)
            for key, name in new:
                self._follow(self.scopes[key], name)

    def _mentions(self) -> set[tuple[tuple[int, bool], str]]:
        scopes = self.scopes.items()
        return {(key, name) for key, scope in scopes for name in self.names & set(scope.namespace)}

    def _claims(self, part: object) -> bool:
        is_made = any(vars(place).get(self.claim) is True for place in (part, type(part)))
        return is_made and _is_users(type(part))

    def _add_object(self, part: Any, is_covered: bool) -> None:
        """A claim covers what the object holds, except a core or an encoder."""
        if any(part is known for known in self.objects):
            return
        self.objects.append(part)
        is_covered = self._claims(part) or (is_covered and not isinstance(part, Core | Encoder))
        self._add_scope(part, is_covered, f"{type(part).__name__}.")
        self._add_class(type(part), is_covered)
        for held in (*vars(part).values(), *vars(part).get("_modules", {}).values()):
            is_config = is_dataclass(held) and hasattr(held, "__dict__")
            if isinstance(held, nn.Module | BatchedEnv) or (is_config and not callable(held)):
                self._add_object(held, is_covered)

    def _add_class(self, kind: type, is_claimed: bool) -> None:
        """A claim covers the class that makes it and that class's bases, but no subclass."""
        for base in kind.__mro__:
            is_claimed |= _is_users(base) and vars(base).get(self.claim) is True
            if base not in (nn.Module, object):
                self._add_scope(base, is_claimed, f"{base.__name__}.")

    def _add_scope(self, place: Any, is_claimed: bool, label: str) -> None:
        self.scopes.setdefault((id(place), is_claimed), Scope(vars(place), is_claimed, label))

    def _follow(self, scope: Scope, name: str) -> None:
        self.watched.append((scope.namespace, name))
        self._visit(scope.namespace[name], scope._replace(label=scope.label + name))

    def _visit(self, value: Any, scope: Scope) -> None:
        if isinstance(value, Tensor | nn.Module) or (id(value), scope.is_claimed) in self.visited:
            return
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        if str(home).startswith("rl_runner.backends"):  # Kernels have checks of their own.
            return
        self.visited.add((id(value), scope.is_claimed))
        if isinstance(value, FunctionType):
            self._visit_function(value, scope)
        elif isinstance(value, ModuleType) and value.__name__.startswith("rl_runner."):
            self._add_scope(value, False, f"{value.__name__}.")
        elif isinstance(value, type):
            if value.__module__.startswith("rl_runner."):
                self._add_class(value, is_claimed=False)
        elif callable(value) and _is_users(type(value)):
            self._note_user_code(scope, type(value).__name__)
        for inner in _wrapped(value):
            self._visit(inner, scope)

    def _visit_function(self, function: FunctionType, scope: Scope) -> None:
        self.names.update(names := set(_names(function.__code__)))
        package = function.__globals__.get("__name__", "").partition(".")[0]
        if package not in KNOWN_PACKAGES:
            self._note_user_code(scope, function.__qualname__)
        if package == "rl_runner" or package not in KNOWN_PACKAGES:
            is_claimed = scope.is_claimed and package != "rl_runner"
            for name in names & set(function.__globals__):
                self._follow(Scope(function.__globals__, is_claimed, ""), name)

    def _note_user_code(self, scope: Scope, name: str) -> None:
        self.has_user_code = True
        if not scope.is_claimed and self.unclaimed is None:
            self.unclaimed = scope.label or name


def _is_users(kind: type) -> bool:
    return kind.__module__.partition(".")[0] not in KNOWN_PACKAGES


def _wrapped(value: Any) -> list[Any]:
    """Return the functions inside a method, a property, a partial or a decorator."""
    if isinstance(value, partial):
        return [value.func, *value.args]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, list | tuple):
        return [part for part in value if callable(part)]
    names = ("__func__", "__wrapped__") if callable(value) or isinstance(value, classmethod) else ()
    return [getattr(value, name) for name in names if hasattr(value, name)]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
