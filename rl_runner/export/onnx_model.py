"""A policy as an ONNX model, written only once it has matched the policy."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Space

from rl_runner import spaces
from rl_runner.errors import UserError
from rl_runner.export.deployed import Deployed, Tensors, largest_error, tracing
from rl_runner.interfaces import TaskSpec
from rl_runner.run.output.files import write_output


def write_onnx(
    deployed: Deployed, inputs: Tensors, outputs: Tensors, path: Path, spec: TaskSpec
) -> str:
    """`inputs` and `outputs` are an episode of the policy. Return a description for the user."""
    content = _convert(deployed, inputs, list(outputs), spec)
    error = _check(content, deployed, inputs, outputs)
    write_output(path, content)

    def listed(tensors: Tensors) -> str:
        return ", ".join(
            f"{name} {str(values.dtype).removeprefix('torch.')}{['N', *values.shape[1:]]}"
            for name, values in tensors.items()
        ).replace("'", "")

    return (
        f"Wrote {path}. In ONNX Runtime it is within {error:.1e} of the policy at each of "
        f"an episode's {_count_steps(inputs)} steps.\n"
        f"inputs:  {listed(inputs)}\noutputs: {listed(outputs)}"
    )


def _count_steps(inputs: Tensors) -> int:
    return len(next(iter(inputs.values())))


def _convert(deployed: Deployed, inputs: Tensors, outputs: list[str], spec: TaskSpec) -> bytes:
    # A batch of 1 would be taken for a constant.
    example = {name: values[[0, -1, 0]] for name, values in inputs.items()}
    batch = torch.export.Dim("N")
    try:
        with tracing():
            program = torch.onnx.export(
                deployed,
                (example, {}),
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=[{name: {0: batch} for name in inputs}],
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(
            f"This policy cannot be exported: {cause}. Its network must use only PyTorch "
            "operations, and never branch on a value. rl_runner.load_policy can still run it."
        ) from None
    assert program is not None
    shapes = [value.shape for value in program.model.graph.inputs]
    if any(shape is not None and shape.is_static() for shape in shapes):
        raise UserError(
            "This policy cannot be exported: its network makes the batch size a constant. "
            "Where it has len(x) or int(x.shape[0]), write x.shape[0]."
        )
    program.model.metadata_props["observation_space"] = _describe_space(spec.frame_space)
    program.model.metadata_props["action_space"] = _describe_space(spec.action_space)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # These hold tracebacks, with this machine's paths.
    return program.model_proto.SerializeToString()


def _describe_space(space: Space[Any]) -> str:
    """JSON has no infinity, so a bound that is infinite becomes null."""
    return json.dumps(json.loads(json.dumps(spaces.to_json(space)), parse_constant=lambda _: None))


def _check(content: bytes, deployed: Deployed, inputs: Tensors, expected: Tensors) -> float:
    """Run the episode as one batch, and then step by step with the model's own state."""
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    arrays = {name: values.numpy() for name, values in inputs.items()}
    together, steps = session.run(None, arrays), []
    carried: dict[str, np.ndarray] = {}
    for t in range(_count_steps(inputs)):
        steps.append(session.run(None, {k: v[t : t + 1] for k, v in arrays.items()} | carried))
        carried = {"state": steps[-1][-1]} if "state" in arrays else {}
    errors = []
    for results in (together, map(np.concatenate, zip(*steps, strict=True))):
        named = dict(zip(expected, map(torch.from_numpy, results), strict=True))
        errors.append(largest_error("In ONNX Runtime", named, deployed, inputs, expected))
    return max(errors)
