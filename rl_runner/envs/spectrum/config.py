"""`env=spectrum`."""

from dataclasses import dataclass

from rl_runner.envs.spectrum.batch import SpectrumBatch
from rl_runner.envs.spectrum.settings import SpectrumSettings
from rl_runner.interfaces import BatchedEnv, NativeTaskConfig


@dataclass
class SpectrumConfig(SpectrumSettings, NativeTaskConfig):
    # The score is the system's QoE, whatever the rewards were.
    training_keys = (
        *("num_envs", "comp_self", "comp_sys"),
        *("lambda_rule", "fixed_lambda", "lambda_slope", "lambda_threshold"),
    )

    def build(self, num_envs: int, training: bool) -> BatchedEnv:
        return SpectrumBatch(self, num_envs)
