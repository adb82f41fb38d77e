"""Paths, the longer observation, delay, spreads, reward weights and the geometric baseline."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

import rl_runner
from rl_runner import UserError
from rl_runner.envs.drone.config import DroneConfig, TrackingConfig
from rl_runner.envs.drone.flyable import check_flyable
from rl_runner.envs.drone.geometric import GeometricController, Tuning
from rl_runner.envs.drone.paths import sample_path
from rl_runner.run.checkpoints.migrations.tasks import upgrade_contents
from rl_runner.settings import parse
from tests.envs.test_drone_task import HOVER, batch, placed
from tests.helpers import DATA, TINY_DRONE, assert_same_tensors, policy_of, train

LAPS = {
    "circle": lambda turned: (np.cos(turned), np.sin(turned), 0),
    "figure8": lambda turned: (np.cos(turned), np.sin(2 * turned) / 2, 0),
}


def tracking(count, **settings):
    env = parse(TrackingConfig, settings).build(count, training=False)
    return env, env.reset(0)


def test_gymnasium_accepts_the_environment():
    env = gymnasium.make("rl_runner/DroneTrack-v0", control_rate=100)
    check_env(env.unwrapped, skip_render_check=True)
    assert (env.observation_space.shape, env.metadata["render_fps"]) == ((31,), 100)


@pytest.mark.parametrize("name", ["plain", "harder"])
def test_the_hover_task_flies_the_episodes_of_the_release(name):
    """The file holds every 50th step that version 0.1.0 gave for these actions."""
    harder = {"interval_jitter": 0.5, "sensor_noise": 0.1, "target_speed": 1.0, "mass_spread": 0.2}
    env = DroneConfig(**harder if name == "harder" else {}).build(4, training=True)
    env.reset(3)
    actions = 0.3 * torch.arange(600 * 16.0).sin().view(600, 4, 4)
    steps = [env.step(action) for action in actions][::50]
    flown = [torch.cat([s.observation.features, s.reward[:, None]], 1).numpy() for s in steps]
    np.testing.assert_allclose(flown, np.load(DATA / "hover-0.1.0.npz")[name], atol=1e-4)


@pytest.mark.parametrize("shape", LAPS)
def test_the_observation_previews_the_lap_and_recalls_the_clipped_actions(shape):
    env, drone = placed((1, 0, 2), trajectory=shape, period=4, preview=3, action_history=3)
    drone["attitude"] = (0.5**0.5, 0, 0, 0.5**0.5)  # Body x points along world y.
    env.step(np.float32([0.25, 0, 0, 0]))
    seen = env.step(np.float32([-3, 0, 0, 0]))[0]
    for k, point in enumerate([seen[:3], *seen[12:21].reshape(3, 3)]):
        x, y, z = LAPS[shape](2 * np.pi * (0.04 + 0.1 * k) / 4) - drone["position"]
        np.testing.assert_allclose(point, (y, -x, z), atol=1e-5)
    assert seen[21:].tolist() == [-1, 0, 0, 0, 0.25, 0, 0, 0, 0, 0, 0, 0]
    assert not env.reset()[0][21:].any()


def test_the_preview_shares_the_targets_noise_and_the_actions_have_none():
    (_, noisy), (_, clean) = tracking(8, sensor_noise=0.1), tracking(8)
    noise = noisy.features - clean.features
    assert noise[:, :3].abs().min() > 0
    torch.testing.assert_close(noise[:, 12:27], noise[:, :3].repeat(1, 5))
    assert not noise[:, 27:].any()


@pytest.mark.parametrize("lift", [None, 1.2])
def test_random_paths_differ_and_are_within_the_airframes_reach(lift, tmp_path):
    (tmp_path / "weak.yaml").write_text(f"base: crazyflie\nmass: {0.575 / 9.81 / (lift or 1)}")
    env, _ = tracking(40, airframe="weak.yaml" if lift else "hummingbird")
    paths = np.array([sample_path(drone, env.task, np.arange(1000) / 100) for drone in env.drones])
    for path in paths:
        check_flyable(path, env.task.frame, "the path", "")
    speeds = 100 * np.linalg.norm(np.diff(paths, axis=1), axis=2).max(1)
    assert len(set(speeds)) == 40
    assert speeds.min() < 0.3
    assert (speeds.max() < 1.5) if lift else (speeds.max() > 3)


@pytest.mark.parametrize("rate", [50, 100])
@pytest.mark.parametrize("delay", [0, 0.005, 0.0151, 0.04, 0.2])
def test_an_action_takes_effect_after_the_delay(delay, rate):
    env, drone = placed((0, 0, 0), delay=delay, control_rate=rate, airframe="crazyflie")
    hover = drone["rotor_speeds"][0]
    for _ in range(round(0.24 * rate)):
        env.step(np.float32([0.44, 0, 0, 0]))  # This asks for 1.2 times the speed.
    expected = hover * (1.2 - 0.2 * np.exp(-(0.24 - round(delay, 3)) / 0.072))
    np.testing.assert_allclose(drone["rotor_speeds"], expected, rtol=1e-7)


def test_each_episode_has_its_own_delay_in_whole_physics_steps():
    assert set(batch(delay=0.04, delay_spread=0.01).drones["delay"]) == {6, 7, 8, 9, 10}
    assert set(batch(delay=0.005, delay_spread=0.01).drones["delay"]) == {0, 1, 2, 3}


def test_random_inertia_and_lag_change_the_roll_and_the_motors():
    drones = batch(inertia_spread=0.3, lag_spread=0.1).drones
    for errors, spread in ((drones["inertia_error"], 0.3), (drones["lag_error"], 0.1)):
        np.testing.assert_allclose([errors.min(), errors.max()], [-spread, spread], atol=0.01)

    def rolled(**settings):
        env, drone = placed((0, 0, 0), control="motors", airframe="crazyflie", **settings)
        hover = drone["rotor_speeds"][0]
        env.step(np.float32([0.44, 0, 0, 0.44]))
        return drone, 6 - 5 * drone["rotor_speeds"][0] / hover  # the share of the gap that is left

    (usual, _), (heavy, _), (slow, left) = (
        rolled(),
        rolled(inertia_spread=0.9),
        rolled(lag_spread=0.9),
    )
    assert min(abs(heavy["inertia_error"]), abs(slow["lag_error"])) > 0.1
    ratio = usual["rates"][0] / heavy["rates"][0]
    assert ratio == pytest.approx(1 + heavy["inertia_error"], rel=0.01)
    assert left == pytest.approx(np.exp(-0.02 / 0.072 / (1 + slow["lag_error"])))


def test_every_term_of_the_reward_has_its_weight():
    weights = {"distance": 2, "closeness": 3, "sharpness": 4, "spin": 0.5, "action_change": 7}
    env, _ = placed((0.3, 0, 0.4), reward=weights, crash_distance=8)
    env.step(np.float32([0.5, 1, 0, 0]))
    seen, reward, *_ = env.step(np.float32([-0.5, 9, 0.5, 0]))
    e, spin = np.linalg.norm(seen[:3]), seen[9:] @ seen[9:]
    expected = 2 * (1 - e / 8) + 3 * np.exp(-4 * e) - 0.5 * spin - 7 * 1.25 / 4
    assert reward == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("rate", [50, 100])
def test_an_episode_lasts_ten_seconds_and_its_error_leaves_out_the_first_two(rate):
    env, _ = placed((1, 0, 0), trajectory="circle", control_rate=rate)
    steps = [env.step(np.float32([0, 0, 0, 0.01 * (-1) ** i])) for i in range(10 * rate)]
    assert [step[3] for step in steps].index(True) == 10 * rate - 1
    chords = 2 * np.abs(np.sin(np.pi * np.arange(1, 10 * rate + 1) / rate / 5.5))
    info = steps[-1][-1]
    assert info["tracking_error"] == pytest.approx(chords[2 * rate :].mean(), abs=1e-4)
    assert info["final_distance"] == pytest.approx(chords[8 * rate :].mean(), abs=1e-4)
    assert info["action_change"] == pytest.approx(0.005 - 0.0025 / (10 * rate))
    assert info["elapsed"] == 1


def test_the_picture_shows_the_path():
    def red_pixels(**settings):
        env, _ = placed((0, 0, 0), render_mode="rgb_array", **settings)
        env.step(HOVER)
        picture = env.render().astype(int)
        return (picture[..., 0] - picture[..., 1] > 40).sum()

    assert red_pixels(trajectory="figure8") > red_pixels() + 300


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"trajectory": "figure-8"}, "Did you mean figure8"),
        ({"trajectory": "figure8", "period": 1.5}, "cannot fly a figure8 of 1.5 s.*env.period"),
        ({"control_rate": 60}, "must be 50 or 100"),
        ({"target_speed": 1}, "has its own pace"),
        ({"start_distance": 3}, "could start beyond env.crash_distance"),
        ({"delay": 40}, "at most 0.2"),
    ],
)
def test_what_cannot_be_flown_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        tracking(1, **settings)


def test_a_key_that_does_nothing_or_grounds_some_drones_is_noted():
    assert not tracking(1, trajectory="circle", period=4, mass_spread=0.2)[0].notes
    assert "no effect" in tracking(1, period=4)[0].notes[0]
    assert "cannot lift" in tracking(1, mass_spread=0.5, thrust_spread=0.5)[0].notes[0]


def flown_by(controller, env):
    seen = env.reset(0)
    for _ in range(env.spec.time_limit):
        step = env.step(controller(seen))
        seen = step.observation
        assert not step.terminated.any()
    return step.metrics


@pytest.mark.parametrize(
    ("settings", "most"),
    [
        ({}, 0.02),
        ({"control": "motors", "control_rate": 100}, 0.02),
        ({"hide_velocity": True}, 0.03),
        ({"delay": 0.04}, 0.06),
        ({"airframe": "crazyflie"}, 0.15),
    ],
)
def test_the_baseline_flies_the_figure_eight(settings, most):
    env, _ = tracking(64, trajectory="figure8", wind_scale=0, **settings)
    assert flown_by(env.baselines()["geometric"], env)["tracking_error"].mean() < most


def test_the_integral_removes_a_steady_offset_and_restarts_with_the_episode():
    env = DroneConfig(wind_speed=0.0, mass_spread=0.2).build(8, training=False)
    controller = env.baselines()["geometric"]
    first, second = (flown_by(controller, env)["final_distance"] for _ in range(2))
    without = GeometricController(lambda: env.drones, env.task, Tuning(integral=0.0))
    assert first.max() < 0.01 < 0.05 < flown_by(without, env)["final_distance"].mean()
    assert torch.equal(first, second)


@pytest.mark.parametrize("vectorize", ["native", "sync"])
def test_the_drones_of_an_older_run_carry_on(vectorize):
    env, other = (DroneConfig(vectorize=vectorize).build(2, training=True) for _ in range(2))
    env.reset(0), other.reset(1), other.step(torch.ones(2, 4))
    state = env.state_dict()
    if vectorize == "native":
        state = dict(list(state.items())[: list(state).index("generator") + 1])
    else:
        state = {"snapshots": state["snapshots"].view(2, -1)[:, :664]}
    collector = {"simulator": state, "first": torch.ones(2)}
    upgrade_contents({"env": {"kind": "drone3d"}}, env.spec, {"agent": {"collector": collector}})
    other.load_state_dict(state)
    torch.testing.assert_close(*(e.step(torch.ones(2, 4))[:4] for e in (env, other)))


@pytest.mark.slow
def test_a_run_with_every_new_key_follows_a_curriculum_and_resumes_exactly():
    job = (
        f"env=drone_track {TINY_DRONE} algo=ppo algo.lr_schedule=constant env.delay_spread=0.01 "
        "env.lag_spread=0.2 env.inertia_spread=0.2 curriculum.delay=[[0,0.02],[512,0.04]]"
    )
    ramp = "curriculum.reward.action_change=[[0,0],[512,5]]"
    whole = policy_of(train(f"{job} {ramp}")["out"])
    for way in ("native", "subproc"):
        train(f"{job} {ramp} env.vectorize={way} env.workers=2 steps=256 out={way}")
        assert_same_tensors(policy_of(train(f"resume={way} steps=512")["out"]), whole)
    still = policy_of(train(job)["out"])
    assert not all(torch.equal(still[name], whole[name]) for name in whole)


@pytest.mark.slow
def test_the_preset_learns_to_follow_a_path_it_never_saw():
    run = train("env=drone_track algo=ppo steps=6e5 eval.episodes=0")["out"]
    result = rl_runner.evaluate(run, "env.trajectory=figure8 episodes=20")
    assert result["metrics"]["tracking_error"] < 0.3  # Standing still in the middle gives 0.77.
    assert result["baselines"]["geometric"]["crash_rate"] == 0
