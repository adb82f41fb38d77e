"""What `rl-export` does: play an episode, and write the policy in a form that matches it."""

import logging
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import torch

from rl_runner.backends.machine import using_threads
from rl_runner.errors import UserError, require_extra
from rl_runner.export.c.files import check_names
from rl_runner.export.c.source import harmless
from rl_runner.export.c.writing import write_c
from rl_runner.export.deployed import Deployed, play_episode
from rl_runner.export.onnx_model import write_onnx
from rl_runner.export.stand_in import StandIn
from rl_runner.run.checkpoints.trust import UNUSED_IN_PLAY, check_trust
from rl_runner.run.checkpoints.weights import check_same_task, restore_policy
from rl_runner.run.config import RunConfig
from rl_runner.run.opponents import seat_opponent
from rl_runner.run.output.files import check_not_input, check_output
from rl_runner.run.output.folder import open_checkpoint
from rl_runner.run.paths import anchored_paths
from rl_runner.settings import setting
from rl_runner.user_code import is_handed


@dataclass
class ExportConfig:
    """The keys of `rl-export`."""

    checkpoint: str = setting(
        "", "The checkpoint file, or a run folder for its best one.", text=True
    )
    out: str = setting(
        "policy.onnx", "The file to write: an ONNX model, or a .c file with its header.", text=True
    )
    trust: bool = setting(False, "Let the checkpoint's config import the modules that it names.")


@anchored_paths()
def export(request: ExportConfig) -> str:
    """Write the model, and return a description of it for the user."""
    if not request.checkpoint:
        raise UserError("Name what to export: checkpoint=RUN_FOLDER_OR_FILE.")
    out = Path(request.out)
    check_output("out", out, ".onnx", ".c")
    if is_c := out.suffix.lower() == ".c":
        check_output("out", out.with_suffix(".h"), ".h")
        check_names(out)
    else:
        require_extra("An ONNX export", "export", "onnx", "onnxruntime", "onnxscript")
    path, checkpoint = open_checkpoint(request.checkpoint, prefer="best")
    check_trust(path, checkpoint.config, request.trust, unused=UNUSED_IN_PLAY)
    check_not_input("out", out, checkpoint.config | {"checkpoint": str(path)})
    config = RunConfig.from_dict(checkpoint.config, trusted=True)
    policy = restore_policy(config, checkpoint, path)
    deployed = Deployed(policy, checkpoint.spec, by_name=not is_c).eval()
    task = config.env.for_selection()
    with using_threads(1), torch.no_grad():
        was_object = is_handed(getattr(task, "id", None))
        env = StandIn(checkpoint.spec) if was_object else task.build(1, training=False)
        with closing(env):
            for note in env.notes:
                logging.getLogger(__name__).warning("%s", note)
            check_same_task(checkpoint, env.spec, path)
            seat_opponent(env, policy, request.trust)
            inputs, outputs = play_episode(deployed, env)
        if not is_c:
            return write_onnx(deployed, inputs, outputs, out, checkpoint.spec)
        algo, network, stored = (checkpoint.config[group] for group in ("algo", "network", "env"))
        task_name = stored.get("id") or stored["name"]
        title = f"algo={algo['kind']} network={network['kind']} on {harmless(str(task_name))}"
        return write_c(deployed, inputs, outputs, out, title)
