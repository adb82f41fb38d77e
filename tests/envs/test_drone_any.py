"""`env=drone_any`: its airframes, its throttle, and lost observations."""

import numpy as np
import pytest
import torch

from rl_runner import UserError
from rl_runner.cli.arguments import plan_training
from rl_runner.envs.drone.batch import DroneBatch
from rl_runner.envs.drone.settings import AnySettings
from rl_runner.run.policies import build_policy


def flying(count=1000, **keys):
    env = DroneBatch(AnySettings(**keys), count)
    return env, env.reset(0)


def test_airframes_span_their_ranges_and_could_be_built():
    env, _ = flying()
    mass, arm, roll, pitch, yaw, thrust, *_, lag, top_speed = env.drones["airframe"].T
    ratio = 4 * thrust * top_speed**2 / (9.81 * mass)
    for values, low, high in ((mass, 0.03, 3), (ratio, 1.5, 5), (lag, 0.005, 0.1)):
        assert low <= values.min() < 1.1 * low
        assert 0.95 * high < values.max() <= high
    assert ((abs(roll - pitch) <= yaw) & (yaw <= roll + pitch) & (yaw < mass * arm**2)).all()


def test_the_described_throttle_hovers_and_full_throttle_gives_the_drawn_thrust():
    env, first = flying(50, trajectory="point", crash_distance=100)
    drones, hover = env.drones, first.privileged[:, 19:20]
    drones["velocity"], drones["attitude"] = 0, (1, 0, 0, 0)
    drones["airframe"][:, 7:13] = 0  # There is no drag.
    for _ in range(20):
        env.step((2 * hover - 1).expand(-1, 4))
    assert abs(drones["velocity"]).max() < 1e-5
    for _ in range(120):
        before = drones["velocity"][:, 2].copy()
        env.step(torch.ones(50, 4))
    np.testing.assert_allclose(
        (drones["velocity"][:, 2] - before) / 0.01, 9.81 * (hover[:, 0] ** -2 - 1), rtol=1e-3
    )


def test_each_episode_has_a_new_airframe_of_which_the_policy_sees_nothing():
    (env, first), (_, other) = flying(20), flying(20, most_thrust=12)
    assert first.features[:, :12].equal(other.features[:, :12])
    assert not first.privileged[:, 19].equal(other.privileged[:, 19])
    assert first.privileged[:, 28:].equal(first.features[:, 12:])
    env.set("most_thrust", 12)
    assert env.reset(0).privileged.equal(other.privileged)
    masses = env.drones["airframe"][:, 0].copy()
    env.drones["clock"] = env.task.episode_steps - 1
    env.step(torch.zeros(20, 4))
    assert (env.drones["airframe"][:, 0] != masses).all()


def test_a_lost_observation_holds_the_action_and_shows_in_the_elapsed_time():
    env, _ = flying(4000, drop_rate=0.3)
    elapsed = env.step(torch.zeros(4000, 4)).observation.elapsed.numpy()
    shares = np.bincount(elapsed.round().astype(int))[1:] / 4000
    np.testing.assert_allclose(shares, [0.7, 0.21, 0.063, 0.027], atol=0.02)
    np.testing.assert_allclose(env.drones["time"], 0.01 * elapsed, rtol=1e-6)


@pytest.mark.parametrize("network", ["ltc", "cfc", "gru"])
def test_the_students_are_of_equal_size_and_below_3000_weights(network):
    config = plan_training(f"algo=opd env=drone_any network={network}".split(), None).config
    policy = build_policy(config, config.env.build(1, training=False).spec)
    weights = [v.numel() for k, v in policy.named_parameters() if not policy.belongs_to_critic(k)]
    assert 2800 < sum(weights) <= 3000


def test_a_rate_loop_is_refused():
    with pytest.raises(UserError, match=r"Set env\.control=throttle"):
        AnySettings(control="rates")
