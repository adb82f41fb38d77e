"""The dynamics, against RotorPy's flights and against values worked by hand."""

import json

import numpy as np
import pytest

from rl_runner.backends.kernels.jit import helper
from rl_runner.envs.drone.airframes import AIRFRAMES
from rl_runner.envs.drone.physics import command_motors, command_rates, fly
from rl_runner.envs.drone.state import DRONE
from tests.helpers import DATA

FLIGHTS = [json.loads(line) for line in (DATA / "flights.jsonl").read_text().splitlines()]
FIELDS = {
    "position": "position",
    "velocity": "velocity",
    "attitude": "quaternion_wxyz",
    "rates": "body_rates",
    "rotor_speeds": "rotor_speeds",
}
HUMMINGBIRD = AIRFRAMES["hummingbird"]
SUBSTEPS = 4
compiled_fly = helper(fly)


@pytest.mark.parametrize("flight", FLIGHTS, ids=lambda flight: flight["airframe"])
def test_a_flight_ends_where_rotorpy_says(flight):
    drone = np.zeros(1, DRONE)[0]
    drone["wind"], drone["mass_factor"], drone["thrust_factor"] = flight["wind"], 1, 1
    for ours, theirs in FIELDS.items():
        drone[ours] = flight["start"][theirs]
    frame = AIRFRAMES[flight["airframe"]]
    for commands in flight["rotor_commands"]:
        for _ in range(SUBSTEPS):
            compiled_fly(drone, frame, tuple(commands), flight["dt"] / SUBSTEPS, frame.motor_lag)

    error = {k: np.linalg.norm(drone[k] - flight["end"][name]) for k, name in FIELDS.items()}
    assert error["position"] < 0.021
    assert error["velocity"] < 0.066
    assert 2 * error["attitude"] < 0.009  # a small angle is twice the gap between quaternions
    assert error["rates"] < 0.021
    assert error["rotor_speeds"] < 0.1


def thrusts(speeds):
    return 5.57e-6 * np.square(speeds)


def test_each_motor_action_scales_a_quarter_of_the_weight():
    speeds = command_motors(HUMMINGBIRD, (-1.0, 0.0, 0.5, 1.0))
    np.testing.assert_allclose(thrusts(speeds), 1.22625 * np.array([0, 1, 1.5, 2]))


def test_the_rate_loop_asks_for_the_wanted_thrust_and_torque():
    force = thrusts(command_rates(HUMMINGBIRD, (0.2, 0.25, -0.1, 0.5), (0.1, 0.2, 0.3)))
    lever = 0.17 / 2**0.5
    roll, pitch = lever * force @ [1, -1, -1, 1], -lever * force @ [1, 1, -1, -1]
    yaw = 1.36e-7 / 5.57e-6 * force @ [1, -1, 1, -1]
    assert force.sum() == pytest.approx(0.5 * 9.81 * 1.2)
    wanted = [3.65e-3 * 20 * (1 - 0.1), 3.68e-3 * 20 * (-0.4 - 0.2), 7.03e-3 * 5 * (1 - 0.3)]
    np.testing.assert_allclose([roll, pitch, yaw], wanted)
