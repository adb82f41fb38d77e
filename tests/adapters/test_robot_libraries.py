"""mjlab and MuJoCo Playground themselves, and a JAX simulator of Gymnasium's."""

import json
import math
from contextlib import closing
from ctypes.util import find_library
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from PIL import Image

from rl_runner import UserError
from rl_runner.adapters.jax_arrays import to_torch
from rl_runner.adapters.robots.playground_task import PlaygroundConfig
from rl_runner.cli.arguments import plan_training
from tests.helpers import config_of, rows_of, start_training, train

pytestmark = pytest.mark.slow
needs_mjlab = pytest.mark.skipif(not find_spec("mjlab"), reason="needs the mjlab extra")
needs_jax = pytest.mark.skipif(not find_spec("mujoco_playground"), reason="needs Playground")

CARTPOLE = "algo=ppo env=mjlab env.id=Mjlab-Cartpole-Balance"
GO1 = "algo=ppo env=mjlab env.id=Mjlab-Velocity-Flat-Unitree-Go1"


def planned(keys):
    return plan_training(keys.split(), None).config


@needs_mjlab
def test_a_tasks_rsl_rl_settings_are_its_preset():
    go1, usual = planned(GO1), planned(f"{GO1} preset=locomotion env.num_envs=64")
    assert (go1.algo, go1.network) == (usual.algo, usual.network)
    assert go1.steps == 10_000 * 24 * 64
    cartpole = planned(f"{CARTPOLE} algo.gamma=0.9")
    assert (cartpole.network.hidden_sizes, cartpole.algo.n_steps) == ([64, 64], 32)
    assert (cartpole.algo.normalize_observation, cartpole.algo.gamma) == (False, 0.9)


@needs_mjlab
@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("algo=ppo env=mjlab env.id=Mjlab-Cartpole", "Did you mean Mjlab-Cartpole-"),
        (f"{CARTPOLE} env.kwargs.episode_length=5", "Did you mean episode_length_s"),
        (f"{CARTPOLE} env.kwargs.decimation.x=5", "has no keys"),
        (f"{CARTPOLE} env.kwargs.__class__.x=5", "has no env.kwargs.__class__"),
        ("algo=ppo env=mjlab env.id=Mjlab-Lift-Cube-Yam-Rgb", "Add preset=locomotion"),
    ],
)
def test_mistakes_in_naming_or_changing_a_task_are_named(keys, words):
    with pytest.raises(UserError, match=words):
        train(keys)


@needs_mjlab
def test_the_mjlab_cartpole_trains_resumes_and_exports(command):
    changes = "env.kwargs.episode_length_s=0.5 env.kwargs.rewards.smooth_reward.weight=-1"
    summary = train(f"{CARTPOLE} {changes} env.num_envs=4 steps=256 eval.episodes=4 out=run")
    assert summary["eval"]["length_mean"] == 10
    assert summary["eval"]["return_mean"] < 0
    assert rows_of("run")[-1]["Episode_Reward/smooth_reward"] < 0
    scored = command("rl-eval", "checkpoint=run", "episodes=4", "format=json")
    assert json.loads(scored.out)["return_mean"] == summary["eval"]["return_mean"]
    assert train("resume=run steps=384")["steps"] == 384
    assert "observation.actor float32[N, 5]" in command("rl-export", "checkpoint=run").out


@needs_mjlab
def test_the_go1_trains_on_its_own_groups():
    keys = "env.kwargs.episode_length_s=0.1 env.num_envs=2 algo.n_steps=8 steps=16 eval.episodes=2"
    summary = train(f"{GO1} {keys} out=run")
    assert math.isfinite(summary["eval"]["return_mean"])
    assert {"Episode_Reward/track_linear_velocity", "train/action_std"} < rows_of("run")[0].keys()
    assert config_of("run")["env"]["groups"]["critic"] == ["critic"]


@needs_jax
def test_playground_gives_the_tasks_own_steps_and_fresh_episodes():
    import jax

    config = PlaygroundConfig(id="CartpoleBalance", kwargs={"episode_length": 3})
    with closing(config.build(4, training=False)) as env:
        first, simulator = env.reset(0).features, env.simulator.env
        state, own_step = simulator.state, jax.jit(jax.vmap(simulator.task.step))
        for _ in range(3):
            step, state = (
                env.step(torch.full((4, 1), 0.5)),
                own_step(state, jax.numpy.full((4, 1), 0.5)),
            )
            torch.testing.assert_close(step.final_observation.features, to_torch(state.obs))
            torch.testing.assert_close(step.reward, to_torch(state.reward))
        assert step.truncated.all()
        assert step.observation.features[:, 0].abs().max() < 0.11  # The cart is back in the middle.
        assert not torch.isclose(step.observation.features[:, 0], first[:, 0]).any()
        assert to_torch(state.obs).data_ptr() == state.obs.unsafe_buffer_pointer()


@needs_jax
def test_playgrounds_robots_have_their_rsl_rl_settings():
    config = planned("algo=ppo env=playground env.id=Go1JoystickFlatTerrain")
    assert (config.algo.learning_rate, config.algo.lr_schedule) == (3e-4, "constant")
    assert config.network.hidden_sizes == [512, 256, 128]


@needs_jax
def test_any_jax_simulator_trains():
    keys = "env=gym env.id=phys2d/CartPole-v1 env.vectorize=native env.num_envs=4 algo.n_steps=32"
    summary = train(f"algo=ppo {keys} steps=256 eval.episodes=4")
    assert 8 <= summary["eval"]["return_mean"] <= summary["eval"]["length_mean"]


@pytest.mark.parametrize(
    "keys",
    [
        pytest.param(f"{CARTPOLE} env.kwargs.episode_length_s=0.2", marks=needs_mjlab),
        pytest.param(
            "algo=ppo env=playground env.id=CartpoleBalance env.kwargs.episode_length=20",
            marks=needs_jax,
        ),
    ],
)
def test_an_episode_is_filmed(keys, monkeypatch, tmp_path):
    """MuJoCo chooses how to draw as it is imported, so this needs a new process."""
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    if not find_library("EGL"):
        pytest.skip("needs EGL")
    process = start_training(
        f"{keys} env.num_envs=1 steps=32 eval.episodes=1 eval.video=true out=run"
    )
    assert process.wait() == 0, process.stderr.read()
    with Image.open(next(Path("run/videos").glob("*.gif"))) as video:
        assert len(video.convert("RGB").getcolors(2**24)) > 10
