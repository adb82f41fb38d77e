"""Filming one episode, with no screen."""

import io
import math
import os
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from rl_runner.errors import RunError, UserError, require_extra
from rl_runner.interfaces import Policy, TaskConfig
from rl_runner.run.config import EvalConfig
from rl_runner.run.evaluation.episodes import play
from rl_runner.run.opponents import seat_opponent
from rl_runner.run.output.files import check_output, write_output
from rl_runner.run.randomness import Stream

MOST_FRAMES = 1000  # Only the start of a longer episode is filmed.
FASTEST_RATE = 25  # A task with more frames a second skips some, and keeps its true pace.


def check_video(path: Path) -> None:
    check_output("video", path, ".gif", ".mp4")
    if path.suffix.lower() == ".mp4":
        require_extra("An .mp4 file", "video", "imageio", "imageio_ffmpeg")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "egl")


def film(
    policy: Policy, task: TaskConfig, settings: EvalConfig, seed: int, path: Path, trust: bool
) -> None:
    frames: list[np.ndarray] = []
    steps = stride = 0
    try:
        env = task.for_drawing().build(1, training=False)
    except UserError as error:
        raise UserError(f"env={task.name} cannot be drawn, so leave out video. {error}") from None

    def shoot() -> None:
        nonlocal steps, stride
        if steps % max(stride, 1) == 0 and len(frames) < MOST_FRAMES:
            if (picture := env.render()) is None:
                raise UserError(f"env={task.name} gives no pictures, so leave out video.")
            frames.append(picture)
            stride = math.ceil(env.frames_per_second / FASTEST_RATE)
        steps += 1

    with closing(env):
        env.episode_count = None
        seat_opponent(env, policy, trust)
        try:
            play(policy, env, replace(settings, episodes=1), seed, Stream.SCORING, shoot)
        except RunError as error:
            mujoco = " MuJoCo draws with EGL (Debian's libegl1), or as MUJOCO_GL says."
            raise RunError(f"{error}{mujoco * ('mujoco' in error.details)}") from None
        if (ending := env.render_ending()) is not None:
            frames.append(ending)
    encode = _gif if path.suffix.lower() == ".gif" else _mp4
    write_output(path, encode(frames, env.frames_per_second / stride))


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
