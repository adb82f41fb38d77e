"""Moving a task to the GPU, where it can live there."""

import torch

from rl_runner.backends.fast_path import FAILED, FastPath, root_cause
from rl_runner.interfaces import BatchedEnv


class TaskOnGpu(FastPath):
    kind = "GPU version of the task"

    def move(self, env: BatchedEnv, device: torch.device) -> BatchedEnv:
        """Return the task on that device if it can be there, or else as it is."""
        if self.refusal or device.type != "cuda" or env.device.type == "cuda":
            return env
        try:
            moved = env.on(device)
        except Exception as error:
            self.refuse(f"it failed with {root_cause(error)}", warn=True)
            return env
        self.calls += moved is not env
        return moved


def for_evaluation(env: BatchedEnv, device: torch.device) -> BatchedEnv:
    return env if "task" in FAILED else TaskOnGpu().move(env, device)
