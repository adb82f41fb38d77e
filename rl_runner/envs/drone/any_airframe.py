"""`env.airframe=any`: a physically consistent quadrotor, drawn anew for each episode.

Lengths follow the cube root of the mass, and inertia the mass times the arm squared. The ranges of
the remaining ratios reach past those of the Crazyflie and the Hummingbird on either side.
"""

import math

from numpy import ndarray as Array

from rl_runner.backends.kernels.jit import inline
from rl_runner.backends.kernels.random import uniform
from rl_runner.envs.drone.airframes import Airframe
from rl_runner.envs.drone.physics import GRAVITY, speed_for
from rl_runner.envs.drone.state import Drone
from rl_runner.envs.drone.vectors import read, write

MASSES = (0.03, 3.0)  # kg
LEAST_THRUST = 1.5  # times the weight
MOTOR_LAGS = (0.005, 0.1)  # s
ARMS = (0.12, 0.24)  # m, for a mass of 1 kg
ROLL_INERTIAS = (0.18, 0.35)  # These are shares of the mass times the arm squared.
YAW_LEVERS = (0.01, 0.05)  # m, a rotor's reaction torque over its thrust
TIP_SPEED = 100.0  # m/s at full throttle, for rotors whose radius is half the arm


@inline
def _log_uniform(drone: Drone, low: float, high: float) -> float:
    return math.exp(uniform(drone, math.log(low), math.log(high)))


@inline
def draw_airframe(drone: Drone, most_thrust: float) -> None:
    """Write the fields of an `Airframe` into `drone.airframe`, in their order."""
    mass = _log_uniform(drone, MASSES[0], MASSES[1])
    arm = uniform(drone, *ARMS) * math.exp(math.log(mass) / 3)
    roll = uniform(drone, *ROLL_INERTIAS) * mass * arm * arm
    pitch = roll * uniform(drone, 0.9, 1.1)
    yaw = (roll + pitch) * uniform(drone, 0.8, 1.0)  # Only a flat body reaches the sum.
    top_speed, ratio = 2 * TIP_SPEED / arm, _log_uniform(drone, LEAST_THRUST, most_thrust)
    thrust = ratio * mass * GRAVITY / (4 * top_speed * top_speed)
    # A rotor's drag with this coefficient slows a hovering drone at a rate of 1/s.
    unit_drag, frame_drag = mass * math.sqrt(ratio) / (4 * top_speed), uniform(drone, 0.0, 0.015)
    values = drone.airframe
    write(values, (mass, arm, roll, pitch, yaw, thrust, thrust * uniform(drone, *YAW_LEVERS)))
    write(values, (uniform(drone, 0.1, 0.6) * unit_drag, uniform(drone, 0.0, 1.0) * unit_drag), 7)
    values[9] = uniform(drone, 0.0, 0.03) * mass / 4
    write(values, (frame_drag * mass, frame_drag * mass, 2 * frame_drag * mass), 10)
    write(values, (uniform(drone, *MOTOR_LAGS), top_speed), 13)


@inline
def drawn_airframe(drone: Drone) -> Airframe:
    v, no_gains = drone.airframe, (0.0, 0.0, 0.0)
    inertia, drag = read(v[2:]), read(v[10:])
    return Airframe(v[0], v[1], inertia, v[5], v[6], v[7], v[8], v[9], drag, v[13], v[14], no_gains)


@inline
def describe_airframe(drone: Drone, frame: Airframe, view: Array, start: int) -> None:
    """Write all that the drone's response to a throttle depends on, as DESCRIPTION_SIZE numbers."""
    mass, weight = frame.mass * drone.mass_factor, frame.mass * GRAVITY
    hover = speed_for(frame, weight / 4)
    for rotor in range(4):
        view[start + rotor] = drone.rotor_speeds[rotor] / hover - 1
    share = hover / frame.top_speed
    tilt, yaw = weight * frame.arm, weight * frame.yaw_torque / frame.thrust
    view[start + 4] = share * math.sqrt(drone.mass_factor / drone.thrust_factor)
    for axis in range(3):  # This is the log of the angular acceleration that a throttle gives.
        inertia = frame.inertia[axis] * (1 + drone.inertia_error)
        view[start + 5 + axis] = math.log((tilt if axis < 2 else yaw) / (inertia * share))
    view[start + 8] = frame.motor_lag * (1 + drone.lag_error)
    write(view, (4 * hover * frame.rotor_drag / mass, 4 * hover * frame.inflow / mass), start + 9)
    write(view, (4 * frame.translational_lift / mass, frame.frame_drag[0] / mass), start + 11)
