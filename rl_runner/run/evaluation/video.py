"""Filming episodes, with no screen."""

import io
import math
import os
import sys
import tempfile
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from rl_runner.adapters.seeding import forked_generators
from rl_runner.errors import RunError, UserError, require_extra
from rl_runner.interfaces import Policy, TaskConfig
from rl_runner.run.config import EvalConfig, RunConfig
from rl_runner.run.evaluation.episodes import play
from rl_runner.run.opponents import seat_opponent
from rl_runner.run.output.atomic import remove
from rl_runner.run.output.files import check_output, write_output
from rl_runner.run.randomness import Stream

MOST_FRAMES = 1000  # Only the start of a longer episode is filmed.
FASTEST_RATE = 25  # A task with more frames a second skips some, and keeps its true pace.


class _EnoughFramesError(Exception):
    """This ends an episode that has given all the frames that are wanted."""


def check_video(path: Path) -> None:
    check_output("video", path, ".gif", ".mp4")
    prepare_drawing(path.suffix)


def prepare_drawing(suffix: str) -> None:
    """Call this before a task is made, since its library may choose a driver as it is imported."""
    if suffix.lower() == ".mp4":
        require_extra("An .mp4 file", "video", "imageio", "imageio_ffmpeg")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "egl")


def film(
    policy: Policy, task: TaskConfig, settings: EvalConfig, seed: int, path: Path, trust: bool
) -> None:
    frames, rate = _shoot(policy, task, settings, seed, trust, MOST_FRAMES)
    write_output(path, (_gif if path.suffix.lower() == ".gif" else _mp4)(frames, rate))


class EvaluationVideos:
    """Films the same episode at each of a run's evaluations, so that they can be compared."""

    def __init__(self, config: RunConfig, folder: Path, policy: Policy) -> None:
        self.config, self.folder, self.policy = config, folder, policy
        self.task = config.env.for_selection()
        try:  # A task that cannot be drawn is refused before the run begins.
            _shoot(policy, self.task, config.eval, config.seed, config.trust, 1, "eval.video")
        except RunError as error:
            raise UserError(f"eval.video cannot film this task. {error}") from error

    def drop_after(self, steps: int) -> None:
        """Delete the videos of a stretch that a resume has abandoned."""
        for path in self.folder.glob("step-" + "[0-9]" * 12 + ".???"):
            if int(path.stem.removeprefix("step-")) > steps:
                remove(path)

    def film(self, steps: int) -> None:
        config = self.config
        path = self.folder / f"step-{steps:012d}.{config.eval.video_format}"
        film(self.policy, self.task, config.eval, config.seed, path, config.trust)


@forked_generators(0)  # Making a task or its opponent must not change what training draws.
def _shoot(
    policy: Policy,
    task: TaskConfig,
    settings: EvalConfig,
    seed: int,
    trust: bool,
    most_frames: int,
    key: str = "video",
) -> tuple[list[np.ndarray], float]:
    """Return the frames of one episode, and how many of them to play in a second."""
    frames: list[np.ndarray] = []
    steps = stride = 0
    try:
        env = task.for_drawing().build(1, training=False)
    except UserError as error:
        raise UserError(f"env={task.name} cannot be drawn, so leave out {key}. {error}") from None

    def shoot() -> None:
        nonlocal steps, stride
        if steps % max(stride, 1) == 0:
            if (picture := env.render()) is None:
                raise UserError(f"env={task.name} gives no pictures, so leave out {key}.")
            frames.append(picture)
            stride = math.ceil(env.frames_per_second / FASTEST_RATE)
            if len(frames) == most_frames:
                raise _EnoughFramesError
        steps += 1

    with closing(env), suppress(_EnoughFramesError):
        env.episode_count = None
        seat_opponent(env, policy, trust)
        try:
            play(policy, env, replace(settings, episodes=1), seed, Stream.SCORING, shoot)
        except RunError as error:
            mujoco = " MuJoCo draws with EGL (Debian's libegl1), or as MUJOCO_GL says."
            raise RunError(f"{error}{mujoco * ('mujoco' in error.details)}") from None
        if (ending := env.render_ending()) is not None:
            frames.append(ending)
    return frames, env.frames_per_second / stride


def _gif(frames: list[np.ndarray], rate: float) -> bytes:
    output = io.BytesIO()
    first, *others = (Image.fromarray(f).quantize(method=Image.Quantize.FASTOCTREE) for f in frames)
    first.save(output, "GIF", save_all=True, append_images=others, duration=1000 / rate, loop=0)
    return output.getvalue()


def _mp4(frames: list[np.ndarray], rate: float) -> bytes:
    from imageio.v2 import mimwrite

    # The codec needs sides of even length.
    even = [np.pad(f, [(0, f.shape[0] % 2), (0, f.shape[1] % 2), (0, 0)], "edge") for f in frames]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "video.mp4")
        mimwrite(path, even, fps=rate, macro_block_size=2)
        return path.read_bytes()
