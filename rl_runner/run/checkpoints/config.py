"""The keys of `checkpoint`."""

from dataclasses import dataclass

from rl_runner.settings import setting


@dataclass
class CheckpointConfig:
    every: int | None = setting(
        None,
        "The number of steps between saves. Null means a tenth of the run, or five minutes if "
        "that comes sooner.",
        low=1,
    )
    keep: int = setting(
        2, "The number of numbered checkpoints to keep, besides `last` and `best`.", low=0
    )
    replay: bool = setting(
        True, "Save the replay buffer, if there is one. Without it, a resumed run is not exact."
    )
