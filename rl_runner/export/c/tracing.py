"""Following one step of a policy, to make a program of it.

Whatever depends only on the weights is computed here, once, and becomes a constant.
"""

import inspect
import operator
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves, tree_map_only

from rl_runner.export.c.program import Constant, Program, Value, new_array, parts, reads
from rl_runner.export.c.rules import RULES, NoRuleError, aten, call, expanded
from rl_runner.export.deployed import Deployed, Tensors, tracing
from rl_runner.networks.afterstate import AfterstateScores

LONGEST_EXPRESSION = 40  # A longer one is stored, so that a line of C stays readable.
PRECISE = (torch.float32, torch.float64, torch.int64, torch.int32, torch.bool)
ON_TRUTH_VALUES = {f"bitwise_{name}": f"logical_{name}" for name in ("and", "or", "not")}
ON_TRUTH_VALUES |= {"add": "logical_or", "bitwise_xor": "ne"}


class NoCFormError(Exception):
    """The message says what the policy does that C cannot."""


def trace(deployed: Deployed, example: Tensors, is_whole: bool) -> Program:
    """Return the step for the inputs of one env. It writes `action`, and then `state`."""
    if any(isinstance(module, AfterstateScores) for module in deployed.modules()):
        raise NoCFormError("it needs the game's rules, to see where each action leads")
    exported = _export(deployed, example)
    signature, program = exported.graph_signature, Program()
    for name in signature.buffers_to_mutate.values():
        raise NoCFormError(f"it changes {_short(name)} as it acts, and not just its state")
    weights = dict(exported.state_dict) | exported.constants
    arguments = iter(new_array(values.shape, name) for name, values in example.items())
    values: dict[Node, Any] = {}
    for node, spec in zip(exported.graph.nodes, signature.input_specs, strict=False):
        if spec.target is None:
            values[node] = next(arguments)
        else:
            values[node] = Constant(weights[spec.target].detach(), (_short(spec.target),))

    for node in exported.graph.nodes:
        if node.op == "call_function" and not _is_assertion(node):
            program.origin = _origin(node)
            value = _evaluate(program, node, *map_arg((node.args, node.kwargs), values.get))
            if isinstance(value, Value) and _is_worth_storing(node, value):
                value = program.stored(value)
            values[node] = value

    results: Any = exported.graph.output_node().args[0]
    action, state = (values[node] for node in results[-2:])
    program.origin = _origin(results[-2])
    target = new_array(action.shape, "action")
    target.array.is_whole = is_whole
    program.write(target, action)
    if deployed.policy.state_size:
        program.origin = "the next state"
        if any(array.name == "state" for array, _ in reads(state)):
            state = program.copy(state)  # Otherwise the loop could read what it has replaced.
        program.write(new_array(state.shape, "state"), state)
    return program


class _Step(torch.nn.Module):
    def __init__(self, deployed: Deployed) -> None:
        super().__init__()
        self.policy, self.step = deployed.policy, deployed.step

    def forward(self, inputs: Tensors) -> tuple[Tensor, Tensor]:
        return self.step(inputs)


def _export(deployed: Deployed, example: Tensors) -> ExportedProgram:
    with tracing():
        try:
            exported = torch.export.export(_Step(deployed), (example,), strict=False)
            table = torch.export.default_decompositions()
            for op in (aten.silu.default, aten.softplus.default, aten.unfold.default):
                table.pop(op, None)  # Each has a rule that gives plainer C.
            table.update(DECOMPOSITIONS)
            return exported.run_decompositions(table)
        except GuardOnDataDependentSymNode:
            raise NoCFormError("it branches on a value, where it could use torch.where") from None
        except Exception as error:  # A user's code can fail in any way on tensors with no values.
            cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
            raise NoCFormError(
                f"it does something other than PyTorch's operations ({cause})"
            ) from None


def _evaluate(program: Program, node: Node, args: Any, kwargs: Any) -> Any:
    op: Any = node.target
    if op is operator.getitem:
        return args[0][args[1]]
    name = getattr(op, "overloadpacket", op).__name__
    result: Any = node.meta.get("val")
    given: list[Any] = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Value)]
    try:
        if not hasattr(op, "overloadpacket") or torch.Tag.nondeterministic_seeded in op.tags:
            raise NoRuleError  # It is control flow, such as torch.cond, or it is random.
        if isinstance(result, Tensor) and not all(type(size) is int for size in result.shape):
            raise NoRuleError  # Its shape depends on values.
        if name == "full_like":
            return Constant(torch.full(result.shape, args[1], dtype=result.dtype))
        if isinstance(result, Tensor) and (name == "empty" or not result.numel()):
            return Constant(torch.zeros(result.shape, dtype=result.dtype))
        if all(isinstance(value, Constant) for value in given):
            return _folded(op, args, kwargs, given)
        if isinstance(result, Tensor):
            if result.dtype not in PRECISE:
                raise NoCFormError(f"{program.origin} computes in {result.dtype}")
            if result.dtype is torch.bool:
                name = ON_TRUTH_VALUES.get(name, name)
        if name in ("_to_copy", "copy"):
            source = node.all_input_nodes[-1].meta["val"]
            return expanded(program, _cast(program, given[-1], source, result), result.shape)
        if name not in RULES or op is aten.view.dtype or not _accepts(RULES[name], args, kwargs):
            raise NoRuleError
        return RULES[name](program, *args, **kwargs)
    except NoRuleError:
        raise NoCFormError(f"{program.origin} uses PyTorch's {name.strip('_')}") from None


def _accepts(rule: Any, args: Any, kwargs: Any) -> bool:
    try:
        inspect.signature(rule).bind(None, *args, **kwargs)
    except TypeError:
        return False
    return True


def _folded(op: Any, args: Any, kwargs: Any, given: list[Constant]) -> Any:
    sources = tuple(dict.fromkeys(name for value in given for name in value.sources))
    args, kwargs = tree_map_only(Constant, lambda x: x.values, (args, kwargs))
    return tree_map_only(Tensor, lambda x: Constant(x, sources), op(*args, **kwargs))


def _cast(program: Program, value: Value, old: Tensor, new: Tensor) -> Value:
    if new.dtype is torch.bool and old.dtype is not torch.bool:
        return call(program, "!=", value, 0)
    rounds = old.is_floating_point() and not new.is_floating_point()
    return call(program, "truncf", value) if rounds else value


def _is_worth_storing(node: Node, value: Value) -> bool:
    """A result that is read twice is computed once. And each layer has loops of its own."""
    users = [user for user in node.users if not _is_assertion(user)]
    leaves_layer = any(_origin(user) != _origin(node) for user in users if user.op != "output")
    return len(users) > 1 or leaves_layer or sum(1 for _ in parts(value)) > LONGEST_EXPRESSION


def _is_assertion(node: Node) -> bool:
    return "_assert" in str(node.target)


def _origin(node: Node) -> str:
    """Name the innermost module that an operation ran in, as in `actor.core (Ltc)`."""
    path, kind = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
    return f"{_short(path)} ({kind.rpartition('.')[2]})" if "." in path else "the policy"


def _short(path: str) -> str:
    return path.removeprefix("policy.")


def _mean(x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    total = x.sum(dim, keepdim, dtype=dtype)
    return total / (x.numel() // total.numel())


def _variance(x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Tensor:
    total = (x - _mean(x, dim, keepdim=True)).square().sum(dim, keepdim)
    return total / (x.numel() // total.numel() - (1 if correction is None else correction))


def _softmax(x: Tensor, axis: int, _: bool) -> Tensor:
    powers = (x - x.amax(axis, keepdim=True)).exp()
    return powers / powers.sum(axis, keepdim=True)


def _log_softmax(x: Tensor, axis: int, _: bool) -> Tensor:
    shifted = x - x.amax(axis, keepdim=True)
    return shifted - shifted.exp().sum(axis, keepdim=True).log()


def _layer_norm(x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float) -> Any:
    axes = list(range(-len(shape), 0))
    mean = _mean(x, axes, keepdim=True)
    centred = x - mean
    scale = (_mean(centred.square(), axes, keepdim=True) + eps).rsqrt()
    y = centred * scale if weight is None else centred * scale * weight
    return y if bias is None else y + bias, mean, scale


def _batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, _: float, eps: float
) -> Any:
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    y = (x.movedim(1, -1) - mean) * scale
    return (y if bias is None else y + bias).movedim(-1, 1), x.new_zeros(0), x.new_zeros(0)


def _norm(x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False, **_: Any) -> Any:
    return x.square().sum(dim, keepdim).sqrt() if ord == 2 else NotImplemented


# Core ATen keeps these whole. Here they are written in operations that have rules.
DECOMPOSITIONS: dict[Any, Any] = {
    aten.mean.default: _mean,
    aten.mean.dim: _mean,
    aten.var.correction: _variance,
    aten._softmax.default: _softmax,
    aten._log_softmax.default: _log_softmax,
    aten.native_layer_norm.default: _layer_norm,
    aten._native_batch_norm_legit_no_training.default: _batch_norm,
    aten.linalg_vector_norm.default: _norm,
}
