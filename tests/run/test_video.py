"""rl-eval video=, with no screen."""

from pathlib import Path

import imageio
import numpy as np
import pytest
from PIL import Image, ImageSequence

import rl_runner
from tests.cli import test_handed_env as handed
from tests.helpers import (
    SMALL_PPO,
    TINY_EXECUTION,
    TINY_SPECTRUM,
    TINY_TRICTRAC,
    assert_same_tensors,
    policy_of,
    toy,
    train,
)


@pytest.mark.parametrize(
    "overrides",
    [
        f"algo=ppo env=cartpole {SMALL_PPO}",
        f"algo=ppo {TINY_EXECUTION}",
        f"algo=iddpg {TINY_SPECTRUM}",
        f"algo=sac_discrete {TINY_TRICTRAC}",
    ],
)
@pytest.mark.slow
def test_a_gif_shows_an_episode_and_leaves_the_score_alone(overrides):
    folder = train(f"{overrides} eval.episodes=0")["out"]
    filmed = rl_runner.evaluate(folder, episodes=2, video="films/one.gif")
    assert filmed == rl_runner.evaluate(folder, episodes=2)
    with Image.open("films/one.gif") as film:
        first, *_, last = (np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(film))
    assert (first != last).any()


def test_an_mp4_keeps_the_drones_true_pace(drone_run):
    length = rl_runner.evaluate(drone_run, episodes=1, video="flight.mp4")["length_mean"]
    with imageio.get_reader("flight.mp4") as film:
        assert film.get_meta_data()["duration"] == pytest.approx(0.02 * length, abs=0.05)


@pytest.mark.parametrize(
    ("argument", "words"), [("video=a.gif", "cannot be drawn"), ("video=a.avi", ".gif or .mp4")]
)
def test_what_cannot_be_filmed_is_refused(command, argument, words):
    train(f"algo=ppo {toy('Match')} {SMALL_PPO} out=run")
    ending = command("rl-eval", "checkpoint=run", "trust=true", argument)
    assert (ending.code, list(Path().glob("*a.*"))) == (2, [])
    assert words in ending.err


def test_a_run_films_each_evaluation_and_trains_as_it_would_have():
    settings = {"eval.every": 16, "eval.deterministic": False}
    plain = handed.train(settings, env=handed.Wage)["out"]
    handed.train(settings | {"eval.video": True, "out": "run"}, env=handed.Wage)
    assert_same_tensors(policy_of("run"), policy_of(plain))
    videos = sorted(Path("run/videos").iterdir())
    assert [path.name for path in videos] == ["step-000000000016.gif", "step-000000000032.gif"]
    with Image.open(videos[0]) as video:
        assert video.n_frames == 3
    earlier = {"resume": "run/checkpoints/step-000000000016.safetensors", "steps": 16}
    rl_runner.train(earlier, env=handed.Wage)
    assert list(Path("run/videos").iterdir()) == videos[:1]


def test_a_run_that_cannot_film_is_refused_before_any_work():
    class Unseen(handed.Wage):
        metadata = {}  # noqa: RUF012

    with pytest.raises(rl_runner.UserError, match=r"no pictures, so leave out eval\.video"):
        handed.train({"eval.video": True}, env=Unseen)
    with pytest.raises(rl_runner.UserError, match=r"set eval\.episodes above 0"):
        handed.train({"eval.video": True, "eval.episodes": 0}, env=handed.Wage)
    assert not Path("outputs").exists()
