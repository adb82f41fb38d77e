"""Carries a run on in a new process, after a GPU path has failed in this one.

A failed capture or a faulty kernel can leave CUDA unusable until its process ends. The new process
resumes from the last checkpoint, without the paths that may be at fault.
"""

import logging
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

import cloudpickle

from rl_runner.adapters.script import script_definitions
from rl_runner.backends import ranks
from rl_runner.backends.fast_path import FAILED, root_cause
from rl_runner.errors import GpuFailure, GpuPath, Interrupted, RunError, UserError
from rl_runner.run.output.folder import open_checkpoint
from rl_runner.run.plan import Plan
from rl_runner.run.signals import StopRequest
from rl_runner.user_code import targets_in

log = logging.getLogger(__name__)

COMMAND = [sys.executable, "-c", "import rl_runner.run.recovery as r; r.serve()"]
CUDA_FAULTS = ("CUDA error", "CUBLAS_STATUS", "CUDNN_STATUS", "Triton Error", "CUDA out of memory")


def suspects(error: Exception, fast_paths: dict[str, str]) -> dict[GpuPath, str]:
    """Return the paths to go without after an error, each with the reason. It may be none.

    CUDA reports a kernel's fault at some later call, so any of the fast paths may be its cause.
    """
    if isinstance(error, GpuFailure):
        found = {error.path: f"it failed with {error.cause}"}
    elif fast_paths and any(words in str(error) for words in CUDA_FAULTS):
        found = dict.fromkeys(get_args(GpuPath), f"the GPU failed with {root_cause(error)}")
    else:
        found = {}
    return {path: reason for path, reason in found.items() if path not in FAILED}


def continue_elsewhere(
    train: Callable[[Plan], dict[str, Any]], plan: Plan, failed: dict[GpuPath, str]
) -> dict[str, Any]:
    """Call `train` in a new process, on a plan that resumes this one. Return its summary."""
    plan = replace(plan, checkpoint=None, changes=[], early_log=[])
    values = plan.config.to_dict()
    define = script_definitions(str(values["env"].get("id")), targets_in(values))
    try:
        if ranks.count() > 1:
            raise pickle.PicklingError("it has several ranks")
        work = cloudpickle.dumps((define, train, plan, FAILED | failed))
    except (pickle.PicklingError, TypeError) as error:
        raise RunError(
            f"The run cannot move to a new process by itself, because {error}. Its last checkpoint "
            f"is intact. Continue it with: rl-train resume={plan.folder.path} algo.fused=false"
        ) from error
    with TemporaryDirectory() as folder, StopRequest(plan.folder.path) as stop:
        message = Path(folder, "message")
        message.write_bytes(pickle.dumps((sys.path, work)))
        with subprocess.Popen([*COMMAND, message]) as process:
            while process.poll() is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
                if stop.signal is not None and sys.platform != "win32":
                    process.terminate()  # It saves and stops, however often it is asked.
        if process.returncode:
            raise RunError(f"The run's new process died, with the code {process.returncode}.")
        outcome = pickle.loads(message.read_bytes())
        if isinstance(outcome, Interrupted):
            stop.raise_if_made()
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def serve() -> None:
    """The new process starts here. It writes its outcome over the message that it was given."""
    message = Path(sys.argv[1])
    sys.path[:], work = pickle.loads(message.read_bytes())
    define, train, plan, failed = pickle.loads(work)
    define()
    FAILED.update(failed)
    try:
        outcome = train(replace(plan, checkpoint=open_checkpoint(plan.folder.last, "last")[1]))
    except (UserError, RunError, Interrupted) as error:
        outcome = error
    message.write_bytes(pickle.dumps(outcome))
