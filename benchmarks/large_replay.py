"""What saving a replay of 2 GB costs, and whether every kept checkpoint outlives `kill -9`."""

import random
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from benchmarks.kill_stress import kill_once
from benchmarks.runs import new_folder, print_table, train
from rl_runner.run.checkpoints.format import Checkpoint
from rl_runner.run.checkpoints.replay_files import read_replay

STEPS, KILLS = 51_200, 10
RUN = (
    "algo=flash_sac env=gym env.id=benchmarks.large_replay:Noise env.num_envs=16 eval.episodes=0 "
    "+env.kwargs.max_episode_steps=200 algo.gradient_steps=1 algo.normalize_observation=false"
)


class Noise(gymnasium.Env[Any, Any]):
    """An observation takes 40 kB, and no two are alike."""

    observation_space, action_space = Box(0, 1, (10_000,)), Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self.np_random.random(10_000, np.float32), {}

    def step(self, action: Any) -> Any:
        return self.np_random.random(10_000, np.float32), 0.0, False, False, {}


def written_bytes() -> int:
    """Count what this process and its finished children have written."""
    return int(dict(line.split(": ") for line in Path("/proc/self/io").open())["wchar"])


def saving(keys: str) -> list[str]:
    before = written_bytes()
    run = train(f"{RUN} algo.buffer_size={STEPS} steps={STEPS} {keys}")
    written = f"{(written_bytes() - before) / 1e9:.2f} GB"
    return [f"`{keys}`", f"{run.peak_megabytes:.0f} MB", written, f"{run.seconds:.0f} s"]


def kills() -> None:
    """The ring is small, so that saves also delete the files of rows that were overwritten."""
    folder, chance, opened = new_folder(), random.Random(0), 0
    start = f"{RUN} algo.buffer_size=3000 steps=1e6 checkpoint.every=1 out={folder}"
    for kill in range(KILLS):
        overrides = f"resume={folder} trust=true" if kill else start
        kill_once(overrides, folder, chance.uniform(0.5, 2), during_save=kill % 2 == 1)
        for path in folder.glob("checkpoints/*.safetensors"):
            read_replay(Checkpoint.read(path).state, path.parent)
            opened += 1
    print(f"After each of {KILLS} kills, every checkpoint had its whole replay: {opened} in all.")


if __name__ == "__main__":
    rows = map(saving, ("checkpoint.replay=false", "checkpoint.replay=true"))
    print_table(["Ten saves", "Peak memory", "Written", "Whole command"], rows)
    kills()
