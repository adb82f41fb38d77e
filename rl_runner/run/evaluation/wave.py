"""One episode in each env of an evaluation, tallied from blocks of steps."""

import logging

import numpy as np
import torch
from torch import Tensor

from rl_runner.errors import RunError
from rl_runner.experience.batch import METRIC, Columns
from rl_runner.experience.checks import check_faults
from rl_runner.experience.episode_stats import EpisodeStats
from rl_runner.interfaces import Episodes

log = logging.getLogger(__name__)

GLITCHES = ("invalid_steps", "spikes")  # Episodes have these counts only if some are not 0.
# One reward is a spike if it passes this size, and is this many times any other episode's largest.
SPIKE_SIZE, SPIKE_RATIO, FEWEST_EPISODES = 1000, 1000, 3


class Wave:
    """`playing`[N] marks the envs whose episode counts and has not ended.

    With `skips_first`, the episode that counts is each env's second.
    """

    def __init__(self, playing: Tensor, agents: tuple[str, ...], skips_first: bool) -> None:
        self.playing, self.waiting = playing, playing & skips_first
        self.tally = EpisodeStats(len(playing), agents, playing.device)
        # These are each episode's reward of the largest magnitude, and the sum of its others.
        self.peak, self.rest, self.invalid = torch.zeros(3, len(playing)).to(self.tally.lengths)

    def add(self, steps: Columns, is_last: bool) -> None:
        """Take in steps[T, N], which have "is_valid". With `is_last`, cut every episode here."""
        ended = steps["terminated"] | steps["truncated"]
        partial = steps.get("partial", torch.zeros_like(ended))
        is_over = ended > partial  # After a lost life, say, the game goes on.
        game = is_over.cumsum(0) - is_over.long() - self.waiting.long()
        counted = self.playing & (game == 0)
        check_faults(steps, counted & steps["is_valid"])
        self.playing = self.playing > (counted & is_over).any(0)
        self.waiting = self.waiting > is_over.any(0)
        flags = {"_truncated": steps["truncated"].clone(), "_cut_short": torch.zeros_like(ended)}
        if is_last:
            steps["truncated"][-1] |= self.playing
            flags["_cut_short"][-1], partial[-1] = self.playing, partial[-1] > self.playing

        reward = steps["reward"].reshape(*ended.shape, -1).mean(2)
        is_valid = steps["is_valid"] & (reward * reward < torch.inf)
        rewards = torch.cat(
            [self.peak[None], reward.where(counted & (reward * reward < torch.inf), 0.0)]
        )
        largest = rewards.abs().argmax(0, keepdim=True)
        self.peak = rewards.gather(0, largest)[0]
        self.rest = self.rest + rewards.scatter(0, largest, 0.0).sum(0)
        self.invalid = self.invalid + (counted > is_valid).sum(0)
        own = {"_peak": self.peak, "_rest": self.rest, "invalid_steps": self.invalid} | flags
        steps |= {METRIC + name: values.expand_as(ended) for name, values in own.items()}
        self.tally.add(steps | {"partial": partial | ~counted})


def may_be_staggered(episodes: Episodes, time_limit: int | None, num_envs: int) -> bool:
    """Whether a reset may have started episodes part-way, since time limits came at odd steps."""
    lengths = _truncated_lengths(episodes)
    if time_limit:
        return bool((lengths != time_limit).any())
    return len(set(lengths)) > 1 or 0 < min(len(lengths), num_envs) < FEWEST_EPISODES


def was_staggered(first: Episodes, later: Episodes) -> bool:
    """Whether the later episodes show one time limit, which some first ones fell short of."""
    lengths = set(_truncated_lengths(later))
    return len(lengths) < 2 and min(lengths, default=np.inf) > _truncated_lengths(first).min()


def _truncated_lengths(episodes: Episodes) -> np.ndarray:
    return episodes["length"][episodes["_truncated"] > 0]


def without_glitches(episodes: Episodes) -> Episodes:
    """Leave a spike out of its episode's return, and report it and any invalid steps."""
    peaks, rests = episodes.pop("_peak"), episodes.pop("_rest")
    invalid, steps = int(episodes["invalid_steps"].sum()), int(episodes["length"].sum())
    if 2 * invalid > steps:
        raise RunError(
            f"The task gave a NaN or an infinity in {invalid} of an evaluation's {steps} steps."
        )
    if invalid:
        log.warning(
            f"The task gave a NaN or an infinity in {invalid} of an evaluation's {steps} steps. "
            "Such a reward counts as 0, and the policy sees such an observation as zeros."
        )
    else:
        del episodes["invalid_steps"]
    *others, worst = np.abs(peaks).argsort()
    if len(peaks) >= FEWEST_EPISODES and abs(peaks[worst]) > max(
        SPIKE_SIZE, SPIKE_RATIO * abs(peaks[others[-1]]) or np.inf
    ):
        log.warning(
            f"One step of an evaluation had the reward {peaks[worst]:.4g}, and no other episode "
            f"had one above {abs(peaks[others[-1]]):.4g}. It is left out of the score as a glitch."
        )
        episodes["return"][worst] = rests[worst]
        episodes["spikes"] = np.eye(1, len(peaks), worst)[0]
    return episodes
