"""`env=spectrum`: the config that builds a batch of cells."""

from dataclasses import dataclass

from rl_runner.envs.spectrum.batch import SpectrumBatch
from rl_runner.envs.spectrum.settings import SpectrumSettings
from rl_runner.interfaces import BatchedEnv, NativeTaskConfig


@dataclass
class SpectrumConfig(SpectrumSettings, NativeTaskConfig):
    def build(self, num_envs: int, training: bool) -> BatchedEnv:
        return SpectrumBatch(self, num_envs)
