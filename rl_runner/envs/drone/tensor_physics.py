"""The twin of `physics.py` in PyTorch, for many drones on any device. Vectors are [N, ..., 3]."""

import math

import torch
from torch import Tensor
from torch.linalg import cross, vector_norm

from rl_runner.envs.drone.airframes import Airframe
from rl_runner.envs.drone.physics import GRAVITY, ROTOR_SPIN, ROTOR_X, ROTOR_Y, TOP_RATES

Drones = dict[str, Tensor]  # These are the fields of `state.DRONE`, each with a leading [N].


def rotate(attitude: Tensor, vectors: Tensor, to_body: bool) -> Tensor:
    """Rotate vectors by attitude[..., 4], from the body's frame to the world's or back."""
    scalar, axis = attitude[..., :1], attitude[..., 1:]
    twist = 2 * cross(axis, vectors)
    return vectors.addcmul(scalar, twist, value=-1 if to_body else 1) + cross(axis, twist)


def turn(attitude: Tensor, half_angle: Tensor) -> Tensor:
    scalar, axis = attitude[:, :1], attitude[:, 1:]
    along = (axis * half_angle).sum(1, keepdim=True)
    turned = attitude + torch.cat([-along, cross(axis, half_angle).addcmul(scalar, half_angle)], 1)
    return turned / vector_norm(turned, dim=1, keepdim=True)


class TensorFrame:
    """An airframe, with its constants on the device."""

    def __init__(self, frame: Airframe, device: torch.device) -> None:
        def constant(values: object) -> Tensor:
            return torch.tensor(values, dtype=torch.float64).to(device)

        self.frame, reach = frame, frame.arm / math.sqrt(2)
        rotors = list(zip(ROTOR_X, ROTOR_Y, ROTOR_SPIN, strict=True))
        self.levers = constant([[(reach * x, reach * y, 0) for x, y, _ in rotors]])
        self.reactions = constant([(0, 0, spin * frame.yaw_torque) for spin in ROTOR_SPIN])
        tilt, yaw = reach / (2 * frame.arm**2), frame.thrust / (4 * frame.yaw_torque)
        mixer = constant([(tilt * y, -tilt * x, yaw * spin) for x, y, spin in rotors])
        self.inertia, self.drag = constant(frame.inertia), constant(frame.frame_drag)
        self.mixer = (mixer * self.inertia * constant(frame.rate_gains)).T
        self.top_rates, self.up = constant(TOP_RATES), constant((0, 0, 1))

    def commands(self, action: Tensor, rates: Tensor, direct_motors: bool) -> Tensor:
        """Return the rotor speeds[N, 4] for action[N, 4]."""
        share = self.frame.mass * GRAVITY / 4
        if direct_motors:
            thrusts = share * (1 + action)
        else:
            error = self.top_rates * action[:, 1:] - rates
            thrusts = torch.addmm(1 + action[:, :1], error, self.mixer, beta=share)
        return (thrusts.clamp_min(0) / self.frame.thrust).sqrt().clamp_max(self.frame.top_speed)

    def fly(self, drones: Drones, commands: Tensor, dt: Tensor) -> Drones:
        """Return the fields that dt[N, 1] seconds change."""
        frame, velocity, rates, quarter = self.frame, drones["velocity"], drones["rates"], dt / 4
        attitude = turn(drones["attitude"], quarter * rates)
        airspeed = rotate(attitude, velocity - drones["wind"], to_body=True)
        lag = frame.motor_lag * (1 + drones["lag_error"].unsqueeze(1))
        left_at_end = (-dt / lag).exp()
        gap = drones["rotor_speeds"] - commands
        speed = commands.addcmul(gap, (1 - left_at_end) * lag / dt).unsqueeze(2)

        level, up = (airspeed.unsqueeze(1) + cross(rates.unsqueeze(1), self.levers)).split(2, dim=2)
        squared = speed.square()
        lift = frame.translational_lift * level.square().sum(2, keepdim=True)
        lift = lift.addcmul(speed, up, value=-frame.inflow)
        lift = lift.addcmul(drones["thrust_factor"].view(-1, 1, 1), squared, value=frame.thrust)
        pushes = torch.cat([-frame.rotor_drag * speed * level, lift], dim=2)
        force = pushes.sum(1) - vector_norm(airspeed, dim=1, keepdim=True) * self.drag * airspeed
        torque = cross(self.levers, pushes).addcmul(squared, self.reactions).sum(1)
        torque = torque / (1 + drones["inertia_error"].unsqueeze(1))

        mass = frame.mass * drones["mass_factor"].unsqueeze(1)
        acceleration = (rotate(attitude, force, to_body=False) / mass).sub(self.up, alpha=GRAVITY)
        new_velocity = velocity.addcmul(dt, acceleration)
        midway_rates = rates.addcmul(dt, self._angular_acceleration(rates, torque), value=0.5)
        new_rates = rates.addcmul(dt, self._angular_acceleration(midway_rates, torque))
        return {
            "position": drones["position"].addcmul(dt, velocity + new_velocity, value=0.5),
            "attitude": turn(attitude, quarter * new_rates),
            "velocity": new_velocity,
            "rates": new_rates,
            "rotor_speeds": commands.addcmul(gap, left_at_end),
        }

    def _angular_acceleration(self, rates: Tensor, torque: Tensor) -> Tensor:
        return (torque - cross(rates, self.inertia * rates)) / self.inertia
