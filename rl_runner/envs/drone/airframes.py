"""The two quadrotors, in SI units. Their physical constants are those of RotorPy 3.0 (MIT)."""

from typing import Any, NamedTuple

from rl_runner.backends.kernels.jit import inline
from rl_runner.envs.drone.vectors import Vector, read


class Airframe(NamedTuple):
    mass: float
    arm: float  # m, from the middle of the frame to a rotor
    inertia: Vector
    thrust: float  # N per (rad/s)²
    yaw_torque: float  # N m per (rad/s)²
    rotor_drag: float  # N per (rad/s)(m/s), across the rotor
    inflow: float  # N per (rad/s)(m/s), along its axis
    translational_lift: float  # N per (m/s)²
    frame_drag: Vector  # N per (m/s)²
    motor_lag: float  # s
    top_speed: float  # rad/s
    rate_gains: Vector  # 1/s, the gains of the rate loop that control=rates uses


@inline
def unpack_airframe(record: Any) -> Airframe:
    """Copy it out of a task's record, so the compiler can move work on it out of loops."""
    return Airframe(
        record.mass,
        record.arm,
        read(record.inertia),
        record.thrust,
        record.yaw_torque,
        record.rotor_drag,
        record.inflow,
        record.translational_lift,
        read(record.frame_drag),
        record.motor_lag,
        record.top_speed,
        read(record.rate_gains),
    )


AIRFRAMES = {
    "hummingbird": Airframe(
        mass=0.5,
        arm=0.17,
        inertia=(3.65e-3, 3.68e-3, 7.03e-3),
        thrust=5.57e-6,
        yaw_torque=1.36e-7,
        rotor_drag=1.19e-4,
        inflow=2.32e-4,
        translational_lift=3.39e-3,
        frame_drag=(0.005, 0.005, 0.01),
        motor_lag=0.005,
        top_speed=1500.0,
        rate_gains=(20.0, 20.0, 5.0),
    ),
    "crazyflie": Airframe(
        mass=0.03,
        arm=0.043,
        inertia=(1.43e-5, 1.43e-5, 2.89e-5),
        thrust=2.3e-8,
        yaw_torque=7.8e-10,
        rotor_drag=1.02506e-6,
        inflow=7.553e-7,
        translational_lift=0.0,
        frame_drag=(0.0, 0.0, 0.0),
        motor_lag=0.072,
        top_speed=2500.0,
        # With motors this slow, a gain of 20 oscillates, and 10 gives a damping ratio of 0.6.
        rate_gains=(10.0, 10.0, 4.0),
    ),
}
