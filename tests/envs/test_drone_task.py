"""The hovering task: its public format, its wind, its variants and its three ways to run."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

from rl_runner import UserError
from rl_runner.envs.drone.batch import DroneBatch
from rl_runner.envs.drone.config import DroneConfig
from rl_runner.envs.drone.settings import DroneSettings

HOVER = np.zeros(4, np.float32)


def placed(position, **settings):
    """A level drone at rest in still air, heading along x."""
    env = gymnasium.make("rl_runner/Drone3D-v0", wind_scale=0, **settings)
    env.reset(seed=0)
    drone = env.unwrapped.drones[0]
    drone["position"], drone["velocity"], drone["attitude"] = position, 0, (1, 0, 0, 0)
    return env, drone


def batch(count=4000, **settings):
    env = DroneBatch(DroneSettings(**settings), count)
    env.reset(0)
    return env


def drift(env):
    return env.step(torch.zeros(env.num_envs, 4))


def test_gymnasium_accepts_the_environment():
    check_env(gymnasium.make("rl_runner/Drone3D-v0", wind_scale=5, wind_speed=2).unwrapped)


def test_an_unknown_argument_names_the_nearest():
    with pytest.raises(UserError, match="Did you mean wind_scale"):
        gymnasium.make("rl_runner/Drone3D-v0", wind_scal=5)


def test_the_observation_is_in_the_body_frame():
    env, drone = placed((1, 2, 3))
    drone["attitude"] = (0.5**0.5, 0, 0, 0.5**0.5)  # body x points along world y
    drone["velocity"], drone["steady_wind"] = (0.1, 0, 0), (0, 2, 0)
    observation, *_, info = env.step(HOVER)
    expected = [-2, 1, -3, 0, -0.1, 0, 0, 0, 1, 0, 0, 0]
    np.testing.assert_allclose(observation, expected, atol=0.01)
    np.testing.assert_allclose(info["privileged"], [*expected, 2, 0, 0], atol=0.01)


def test_the_reward_follows_the_distance_and_the_spin():
    env, drone = placed((0.3, 0, 0.4))
    drone["rates"] = (3, -2, 1)
    observation, reward, *_ = env.step(HOVER)
    distance, spin = np.linalg.norm(observation[:3]), np.square(observation[9:]).sum()
    assert spin > 5
    expected = 0.5 * (1 - distance / 10) + 0.5 * np.exp(-2 * distance) - 0.002 * spin
    assert reward == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("airframe", ["hummingbird", "crazyflie"])
@pytest.mark.parametrize("control", ["rates", "motors"])
@pytest.mark.parametrize(("offset", "success"), [(0.24, True), (0.26, False)])
def test_a_hover_lasts_500_steps_and_succeeds_within_25_cm(airframe, control, offset, success):
    env, _ = placed((offset, 0, 0), airframe=airframe, control=control)
    steps = [env.step(HOVER) for _ in range(500)]
    assert [step[2:4] for step in steps] == [(False, False)] * 499 + [(False, True)]
    info = steps[-1][-1]
    assert (info["is_success"], info["crashed"]) == (success, False)
    assert info["final_distance"] == pytest.approx(offset, abs=1e-4)


def test_straying_ten_metres_is_a_crash():
    env, drone = placed((0, 0, 9.99))
    drone["velocity"] = (0, 0, 1)
    _, _, terminated, truncated, info = env.step(HOVER)
    assert (terminated, truncated, info["crashed"], info["is_success"]) == (1, 0, 1, 0)
    assert "final_distance" not in info


def test_actions_are_clipped():
    bounded, wild = (placed((0, 0, 0))[0].step(size * np.ones(4))[0] for size in (1, 50))
    np.testing.assert_array_equal(bounded, wild)


def test_starts_and_winds_have_their_stated_spread():
    drones = batch().drones
    assert 2.99 < np.abs(drones["position"]).max() <= 3
    assert 0.99 < np.abs(drones["velocity"]).max() <= 1
    steady = np.linalg.norm(drones["steady_wind"], axis=1)
    np.testing.assert_allclose(np.quantile(steady, [0, 0.5, 1]), [0, 3, 6], atol=0.15)
    assert not drones["steady_wind"][:, 2].any()
    gusts = drones["wind"] - drones["steady_wind"]
    np.testing.assert_allclose(gusts.std(axis=0), [1.5, 1.5, 0.75], rtol=0.05)
    assert drones["gust_frequency"].std() == pytest.approx(1.5, rel=0.03)
    assert drones["gust_wavenumber"].std() == pytest.approx(0.3, rel=0.03)


def test_a_finished_drone_restarts_at_once_and_keeps_its_final_observation():
    env = batch(2)
    env.drones["position"][1] = (0, 0, 11)
    step = drift(env)
    assert step.terminated.tolist() == [False, True]
    assert step.final_observation.features[1, :3].norm() > 10
    assert step.observation.features[1, :3].norm() < 27**0.5
    assert torch.equal(step.observation.features[0], step.final_observation.features[0])


def test_irregular_intervals_are_flown_and_reported():
    env = batch(interval_jitter=0.5)
    elapsed = drift(env).observation.elapsed
    np.testing.assert_allclose([elapsed.min(), elapsed.max()], [0.5, 1.5], atol=0.01)
    np.testing.assert_allclose(env.drones["time"], 0.02 * elapsed.numpy(), rtol=1e-6)


def test_hidden_velocity_and_noise_spare_the_privileged_view():
    seen = drift(batch(hide_velocity=True, sensor_noise=0.1)).observation
    assert not seen.features[:, 3:6].any()
    assert seen.privileged[:, 3:6].std() > 0.5
    assert (seen.features - seen.privileged[:, :12])[:, 6:].std() == pytest.approx(0.1, rel=0.03)


@pytest.mark.parametrize(("name", "power"), [("mass", -1), ("thrust", 1)])
def test_random_mass_and_thrust_change_the_climb(name, power):
    factors = batch(**{f"{name}_spread": 0.3}).drones[f"{name}_factor"]
    np.testing.assert_allclose([factors.min(), factors.max()], [0.7, 1.3], atol=0.01)
    env, drone = placed((0, 0, 0), **{f"{name}_spread": 0.3})
    climb = 9.81 * 0.02 * (drone[f"{name}_factor"] ** power - 1)
    assert env.step(HOVER)[0][5] == pytest.approx(climb, rel=0.02)


def test_a_moving_target_keeps_its_speed():
    env, _ = placed((0, 0, 0), target_speed=1.5)
    targets = np.array([env.step(HOVER)[0][:3] for _ in range(100)])
    np.testing.assert_allclose(np.linalg.norm(np.diff(targets, axis=0), axis=1), 0.03, rtol=1e-3)


def test_the_picture_follows_the_flight():
    env, _ = placed((1, 0, 0), render_mode="rgb_array")
    before = env.render()
    for _ in range(20):
        env.step(np.float32([1, 0, 0, 0]))
    assert (before.shape, before.dtype) == ((400, 400, 3), np.uint8)
    assert (env.render() != before)[50:].any()  # below the caption


@pytest.mark.parametrize("vectorize", ["sync", "subproc"])
@pytest.mark.slow
def test_gymnasium_copies_fly_the_native_episodes(vectorize):
    def fly(way):
        config = DroneConfig(vectorize=way, workers=2, interval_jitter=0.3, sensor_noise=0.01)
        with closing(config.build(5, training=True)) as env:
            return [env.reset(3), *(env.step(action) for action in actions)]

    def comparable(step):  # after a crash, a Gymnasium copy gives no final privileged view
        return step[:4], step.final_observation.features, step.final_observation.at(step.truncated)

    actions = torch.rand(200, 5, 4) * 2 - 1
    (native_start, *native), (other_start, *other) = fly("native"), fly(vectorize)
    assert sum(step.terminated.sum() for step in native) > 0
    assert sum(step.truncated.sum() for step in native) > 0
    torch.testing.assert_close(native_start, other_start, rtol=0, atol=0)
    torch.testing.assert_close(*(list(map(comparable, s)) for s in (native, other)), rtol=0, atol=0)
