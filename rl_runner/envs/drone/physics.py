"""The quadrotor's rigid-body dynamics and its flight controller.

World z points up. Body x is forward, y left and z up.
"""

import math

from rl_runner.backends.kernels.jit import inline
from rl_runner.envs.drone.airframes import Airframe
from rl_runner.envs.drone.state import Drone
from rl_runner.envs.drone.vectors import (
    Vector,
    add,
    cross,
    divide,
    multiply,
    norm,
    read,
    read_quaternion,
    scale,
    subtract,
    to_body,
    to_world,
    turn,
    write,
)

GRAVITY = 9.81
ROTOR_X = (1.0, 1.0, -1.0, -1.0)
ROTOR_Y = (1.0, -1.0, -1.0, 1.0)
ROTOR_SPIN = (1.0, -1.0, 1.0, -1.0)
TOP_RATES = (4.0, 4.0, 2.0)  # An action of 1 asks for these body rates, in rad/s.

PerRotor = tuple[float, float, float, float]


@inline
def rotor_position(frame: Airframe, rotor: int) -> Vector:
    return scale(frame.arm / math.sqrt(2), (ROTOR_X[rotor], ROTOR_Y[rotor], 0.0))


@inline
def speed_for(frame: Airframe, thrust: float) -> float:
    return math.sqrt(max(thrust, 0.0) / frame.thrust)


@inline
def top_acceleration(frame: Airframe) -> float:
    """Return the most thrust per kg, in m/s². An action asks for at most twice the weight."""
    return min(2 * GRAVITY, 4 * frame.thrust * frame.top_speed * frame.top_speed / frame.mass)


@inline
def command_motors(frame: Airframe, action: PerRotor) -> PerRotor:
    """Return rotor speeds for control=motors, where each action scales a share of the weight."""
    share = frame.mass * GRAVITY / 4
    return (
        speed_for(frame, share * (1 + action[0])),
        speed_for(frame, share * (1 + action[1])),
        speed_for(frame, share * (1 + action[2])),
        speed_for(frame, share * (1 + action[3])),
    )


@inline
def command_throttle(frame: Airframe, action: PerRotor) -> PerRotor:
    """Return rotor speeds for control=throttle, where -1 is at rest and 1 is the top speed."""
    half = frame.top_speed / 2
    return (
        half * (1 + action[0]),
        half * (1 + action[1]),
        half * (1 + action[2]),
        half * (1 + action[3]),
    )


@inline
def command_rates(frame: Airframe, action: PerRotor, rates: Vector) -> PerRotor:
    """Return rotor speeds for control=rates, from a thrust and a proportional loop on the rates."""
    thrust = frame.mass * GRAVITY * (1 + action[0])
    wanted = multiply(TOP_RATES, (action[1], action[2], action[3]))
    torque = multiply(frame.inertia, multiply(frame.rate_gains, subtract(wanted, rates)))
    return (
        mix(frame, 0, thrust, torque),
        mix(frame, 1, thrust, torque),
        mix(frame, 2, thrust, torque),
        mix(frame, 3, thrust, torque),
    )


@inline
def mix(frame: Airframe, rotor: int, thrust: float, torque: Vector) -> float:
    """Return the speed at which one rotor gives its part of a total thrust and torque."""
    return speed_for(frame, rotor_share(frame, rotor, thrust, torque))


@inline
def rotor_share(frame: Airframe, rotor: int, thrust: float, torque: Vector) -> float:
    x, y, _ = rotor_position(frame, rotor)
    tilt = (torque[0] * y - torque[1] * x) / (2 * frame.arm**2)
    yaw = ROTOR_SPIN[rotor] * torque[2] * frame.thrust / (4 * frame.yaw_torque)
    return thrust / 4 + tilt + yaw


@inline
def rotor_force(frame: Airframe, speed: float, airspeed: Vector, thrust_factor: float) -> Vector:
    forward, left, up = airspeed
    drag = -frame.rotor_drag * speed
    lift = frame.translational_lift * (forward**2 + left**2) - frame.inflow * speed * up
    return drag * forward, drag * left, thrust_factor * frame.thrust * speed**2 + lift


@inline
def angular_acceleration(frame: Airframe, rates: Vector, torque: Vector) -> Vector:
    gyroscopic = cross(rates, multiply(frame.inertia, rates))
    return divide(subtract(torque, gyroscopic), frame.inertia)


@inline
def fly(drone: Drone, frame: Airframe, commands: PerRotor, dt: float, lag: float) -> None:
    """Advance by dt seconds in the wind `drone.wind`, with rotor speed commands in rad/s.

    `lag` is this drone's own motor lag. As an argument, its work is done once for all substeps.
    """
    velocity, rates = read(drone.velocity), read(drone.rates)
    # Forces act at the attitude of the interval's middle: a tilting drone would drift otherwise.
    attitude = turn(read_quaternion(drone.attitude), scale(dt / 2, rates))
    airspeed = to_body(attitude, subtract(velocity, read(drone.wind)))

    force = scale(-norm(airspeed), multiply(frame.frame_drag, airspeed))
    torque = (0.0, 0.0, 0.0)
    # The lag can be as short as dt, so it is integrated exactly.
    left_at_end = math.exp(-dt / lag)
    left_on_average = (1 - left_at_end) * lag / dt
    for rotor in range(4):
        command = min(max(commands[rotor], 0.0), frame.top_speed)
        gap = drone.rotor_speeds[rotor] - command
        drone.rotor_speeds[rotor] = command + gap * left_at_end
        speed = command + gap * left_on_average

        lever = rotor_position(frame, rotor)
        push = rotor_force(frame, speed, add(airspeed, cross(rates, lever)), drone.thrust_factor)
        reaction = (0.0, 0.0, ROTOR_SPIN[rotor] * frame.yaw_torque * speed**2)
        force = add(force, push)
        torque = add(torque, add(cross(lever, push), reaction))

    mass = frame.mass * drone.mass_factor
    acceleration = add(scale(1 / mass, to_world(attitude, force)), (0.0, 0.0, -GRAVITY))
    new_velocity = add(velocity, scale(dt, acceleration))
    if drone.inertia_error:  # More inertia on every axis has the effect of less torque.
        torque = scale(1 / (1 + drone.inertia_error), torque)
    midway_rates = add(rates, scale(dt / 2, angular_acceleration(frame, rates, torque)))
    new_rates = add(rates, scale(dt, angular_acceleration(frame, midway_rates, torque)))

    write(drone.position, add(read(drone.position), scale(dt / 2, add(velocity, new_velocity))))
    write(drone.attitude, turn(attitude, scale(dt / 2, new_rates)))
    write(drone.velocity, new_velocity)
    write(drone.rates, new_rates)
