"""What `rl-export` does: a policy as an ONNX model, written only once it has matched the policy."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Space
from torch import Tensor, nn
from torch.distributions import Distribution

from rl_runner import spaces
from rl_runner.backends.machine import using_threads
from rl_runner.errors import RunError, UserError, require_extra
from rl_runner.export.stand_in import StandIn
from rl_runner.interfaces import BatchedEnv, Core, Observation, Policy, TaskSpec
from rl_runner.interfaces.actions import typed_parts
from rl_runner.run.checkpoints.trust import UNUSED_IN_PLAY, check_trust
from rl_runner.run.checkpoints.weights import check_same_task, restore_policy
from rl_runner.run.config import RunConfig
from rl_runner.run.evaluation.episodes import SCORING_SEED
from rl_runner.run.opponents import seat_opponent
from rl_runner.run.output.files import check_not_input, check_output, write_output
from rl_runner.run.output.folder import open_checkpoint
from rl_runner.run.paths import anchored_paths
from rl_runner.settings import setting
from rl_runner.user_code import is_handed

TOLERANCE = 1e-4  # It is relative to an output's largest value, where that is above 1.
MOST_CHECKED_STEPS = 1000

Tensors = dict[str, Tensor]


@dataclass
class ExportConfig:
    """The keys of `rl-export`."""

    checkpoint: str = setting(
        "", "The checkpoint file, or a run folder for its best one.", text=True
    )
    out: str = setting("policy.onnx", "The file to write.", text=True)
    trust: bool = setting(False, "Let the checkpoint's config import the modules that it names.")


class Deployed(nn.Module):
    """A policy's deterministic step, with only the inputs and outputs that it needs."""

    def __init__(self, policy: Policy, spec: TaskSpec) -> None:
        super().__init__()
        self.policy, self.view = policy, spec.observation_space
        self.action_space = spec.action_space
        self.in_parts = isinstance(spec.action_space, spaces.COMPOSITE_SPACES) and not spec.agents
        cores = [core for core in policy.modules() if isinstance(core, Core) and core.state_size]
        self.timed = any(core.uses_elapsed for core in cores)

    def inputs(self, seen: Observation, state: Tensor) -> Tensors:
        shape = self.view.shape if isinstance(self.view, Box) else (-1,)
        inputs = {"observation": seen.features.float().view(len(state), *shape)}
        if self.policy.state_size:
            inputs["state"] = state
        if seen.mask is not None:
            inputs["action_mask"] = seen.mask
        if self.timed:
            inputs["elapsed"] = torch.ones(len(state)) if seen.elapsed is None else seen.elapsed
        return inputs

    def forward(self, inputs: Tensors) -> Tensors:
        count = inputs["observation"].shape[0]
        features = inputs["observation"].reshape(count, -1)
        seen = Observation(features, inputs.get("action_mask"), None, inputs.get("elapsed"))
        state = inputs.get("state", features[:, :0])
        action, state = self.policy.act(seen, state, torch.zeros(count, dtype=torch.bool), True)
        return self.named(action) | ({"next_state": state} if self.policy.state_size else {})

    def named(self, action: Tensor) -> Tensors:
        """A Dict or a Tuple has an output for each part, such as action.turn or action.0."""
        if not self.in_parts:
            return {"action": action}
        names = [
            ".".join(["action", *map(str, path)]) for path, _ in spaces.leaves(self.action_space)
        ]
        return dict(zip(names, typed_parts(self.action_space, action), strict=True))

    def joined(self, outputs: Tensors) -> Tensor:
        """Undo `named`, to give the task its action."""
        if not self.in_parts:
            return outputs["action"]
        parts = [part for name, part in outputs.items() if name != "next_state"]
        return torch.cat([part.reshape(len(part), -1).float() for part in parts], dim=1)


@anchored_paths()
def export(request: ExportConfig) -> str:
    """Write the model, and return a description of it for the user."""
    if not request.checkpoint:
        raise UserError("Name what to export: checkpoint=RUN_FOLDER_OR_FILE.")
    require_extra("rl-export", "export", "onnx", "onnxruntime", "onnxscript")
    check_output("out", Path(request.out), ".onnx")
    path, checkpoint = open_checkpoint(request.checkpoint, prefer="best")
    check_trust(path, checkpoint.config, request.trust, unused=UNUSED_IN_PLAY)
    check_not_input("out", Path(request.out), checkpoint.config | {"checkpoint": str(path)})
    config = RunConfig.from_dict(checkpoint.config, trusted=True)
    deployed = Deployed(restore_policy(config, checkpoint, path), checkpoint.spec).eval()
    task = config.env.for_selection()
    with using_threads(1), torch.no_grad():
        was_object = is_handed(getattr(task, "id", None))
        env = StandIn(checkpoint.spec) if was_object else task.build(1, training=False)
        with closing(env):
            for note in env.notes:
                logging.getLogger(__name__).warning("%s", note)
            check_same_task(checkpoint, env.spec, path)
            seat_opponent(env, deployed.policy, request.trust)
            inputs, outputs = _play_episode(deployed, env)
        content = _convert(deployed, inputs, list(outputs), checkpoint.spec)
    error = _check(content, inputs, outputs)
    write_output(Path(request.out), content)

    def listed(tensors: Tensors) -> str:
        return ", ".join(
            f"{name} {str(values.dtype).removeprefix('torch.')}{['N', *values.shape[1:]]}"
            for name, values in tensors.items()
        ).replace("'", "")

    return (
        f"Wrote {request.out}. In ONNX Runtime it is within {error:.1e} of the policy at each of "
        f"an episode's {len(inputs['observation'])} steps.\n"
        f"inputs:  {listed(inputs)}\noutputs: {listed(outputs)}"
    )


def _play_episode(deployed: Deployed, env: BatchedEnv) -> tuple[Tensors, Tensors]:
    """Return the policy's inputs and outputs on the CPU, with a row for each step."""
    seen, state = env.reset(SCORING_SEED), torch.zeros(1, deployed.policy.state_size)
    given, taken = [], []
    for _ in range(MOST_CHECKED_STEPS):
        given.append(deployed.inputs(seen.map(Tensor.cpu), state))
        taken.append(deployed(given[-1]))
        step = env.step(deployed.joined(taken[-1]).to(env.device))
        seen, state = step.observation, taken[-1].get("next_state", state)
        if step.terminated or step.truncated:
            break
    inputs, outputs = (
        {name: torch.cat([row[name] for row in rows]) for name in rows[0]}
        for rows in (given, taken)
    )
    return inputs, outputs


def _convert(deployed: Deployed, inputs: Tensors, outputs: list[str], spec: TaskSpec) -> bytes:
    # A batch of 1 would be taken for a constant.
    example = {name: values[[0, -1, 0]] for name, values in inputs.items()}
    batch = torch.export.Dim("N")
    # SB3's policies build distributions, whose checks of their arguments branch on values.
    Distribution.set_default_validate_args(False)
    try:
        with _quietly():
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
    for name in ("observation_space", "action_space"):
        program.model.metadata_props[name] = _describe_space(getattr(spec, name))
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # These hold tracebacks, with this machine's paths.
    return program.model_proto.SerializeToString()


def _describe_space(space: Space[Any]) -> str:
    """JSON has no infinity, so a bound that is infinite becomes null."""
    return json.dumps(json.loads(json.dumps(spaces.to_json(space)), parse_constant=lambda _: None))


def _check(content: bytes, inputs: Tensors, expected: Tensors) -> float:
    """Run the episode as one batch, and then step by step with the model's own state."""
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    arrays = {name: values.numpy() for name, values in inputs.items()}
    together, steps = session.run(None, arrays), []
    carried: dict[str, np.ndarray] = {}
    for t in range(len(inputs["observation"])):
        steps.append(session.run(None, {k: v[t : t + 1] for k, v in arrays.items()} | carried))
        carried = {"state": steps[-1][-1]} if "state" in arrays else {}
    worst = 0.0
    for results in (together, map(np.concatenate, zip(*steps, strict=True))):
        for result, (name, wanted) in zip(results, expected.items(), strict=True):
            error = float(np.abs(result - wanted.numpy()).max())
            scale = max(float(wanted.abs().max()), 1) if wanted.is_floating_point() else 1
            if not error <= TOLERANCE * scale:
                raise RunError(
                    f"In ONNX Runtime the {name} is off by {error:.2g}, so nothing was written. "
                    "rl_runner.load_policy can still run this policy."
                )
            worst = max(worst, error)
    return worst


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter reports on its own workings, which a user can do nothing about."""
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stderr(StringIO()),
            redirect_stdout(StringIO()),
        ):
            yield
    finally:
        logging.disable(logging.NOTSET)
