"""`rl-export out=NAME.c`: the C is written only once it has matched the policy."""

import tempfile
from pathlib import Path

import numpy as np
import torch

from rl_runner.errors import UserError
from rl_runner.export.c.compiled import COMPILERS, CompiledPolicy, find_compiler
from rl_runner.export.c.files import CFiles, generate
from rl_runner.export.c.tracing import NoCFormError
from rl_runner.export.deployed import Deployed, Tensors, largest_error
from rl_runner.run.output.files import write_output


def write_c(deployed: Deployed, inputs: Tensors, outputs: Tensors, path: Path, title: str) -> str:
    """`inputs` and `outputs` are an episode of the policy. Return a description for the user."""
    try:
        files = generate(deployed, {name: rows[:1] for name, rows in inputs.items()}, path, title)
    except NoCFormError as error:
        raise UserError(
            f"The policy of {title} has no C form: {error}. rl_runner.load_policy can still "
            "run it, and it may export as ONNX."
        ) from None
    if find_compiler():
        played = _play(files, path.name, deployed, inputs)
        difference = largest_error("In C", played, deployed, inputs, outputs)
        verdict = (
            f"Compiled here, it is within {difference:.1e} of the policy at each of an episode's "
            f"{len(inputs['observation'])} steps."
        )
    else:
        verdict = (
            "It was NOT checked against the policy, because there is no C compiler "
            f"({', '.join(COMPILERS)}) on the PATH."
        )
    _save(files, path)
    names = f"{path} and {path.with_suffix('.h')}"
    return f"Wrote {names}. {verdict}\n{files.signature};\n{files.costs}"


def _save(files: CFiles, path: Path) -> None:
    write_output(path, files.code.encode())
    write_output(path.with_suffix(".h"), files.header.encode())


def _play(files: CFiles, name: str, deployed: Deployed, inputs: Tensors) -> Tensors:
    """Give the C each step's inputs, while it carries its own state."""
    with tempfile.TemporaryDirectory() as folder:
        _save(files, Path(folder, name))
        policy = CompiledPolicy(Path(folder, name))
    actions, states = [], []
    for t, observation in enumerate(inputs["observation"]):
        elapsed = float(inputs["elapsed"][t]) if "elapsed" in inputs else 1.0
        mask = inputs["action_mask"][t].numpy() if "action_mask" in inputs else None
        actions.append(policy.step(observation.numpy(), elapsed, mask))
        states.append(policy.state.copy())
    action, state = (torch.from_numpy(np.stack(rows)) for rows in (actions, states))
    return deployed.outputs(action, state)
