"""A user's airframe from a YAML file, and the checks that it is one that can fly."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from rl_runner.envs.drone.airframes import AIRFRAMES, Airframe
from rl_runner.envs.drone.physics import GRAVITY
from rl_runner.errors import UserError, suggest
from rl_runner.settings import UnknownKeyError, parse, setting
from rl_runner.yaml_files import checked_yaml

VECTORS = ("inertia", "frame_drag", "rate_gains")
GYRATION_LIMITS = (0.05, 2.0)  # A real frame's radius of gyration lies within these, in arms.
MOST_LIFT = 40  # A racing drone lifts about 15 times its weight.
MOST_DRAG = 20.0  # m/s² in a wind of 1 m/s. The built-in airframes have about 1.


@dataclass
class AirframeFile:
    """The fields of `Airframe`, with their limits. Null marks one that must be given."""

    base: str | None = setting(None, "It fills in what is left out.", choices=tuple(AIRFRAMES))
    mass: float | None = setting(None, "kg", above=0)
    arm: float | None = setting(None, "m", above=0)
    inertia: list[float] | None = setting(None, "kg m²", above=0)
    thrust: float | None = setting(None, "N per (rad/s)²", above=0)
    yaw_torque: float | None = setting(None, "N m per (rad/s)²", above=0)
    rotor_drag: float | None = setting(None, "N per (rad/s)(m/s)", low=0)
    inflow: float = setting(0.0, "N per (rad/s)(m/s)", low=0)
    translational_lift: float = setting(0.0, "N per (m/s)²", low=0)
    frame_drag: list[float] = setting([0.0, 0.0, 0.0], "N per (m/s)²", low=0)
    motor_lag: float | None = setting(None, "s", above=0, high=1)
    top_speed: float | None = setting(None, "rad/s", above=0)
    # A higher gain would overshoot within one physics step.
    rate_gains: list[float] | None = setting(None, "1/s", above=0, high=200)


def read_airframe(path: Path) -> dict[str, Any]:
    """Return every field of the airframe, as plain values."""
    try:  # Unlike PyYAML, OmegaConf reads 1e-5 as a number, and refuses a repeated key.
        values = OmegaConf.to_container(OmegaConf.create(checked_yaml(path)))
    except (OmegaConfBaseException, YAMLError) as error:
        raise UserError(f"Cannot read {path}: {' '.join(str(error).split())}") from None
    frame = airframe_from(values, str(path))
    if (lift := 4 * frame.thrust * frame.top_speed**2 / (frame.mass * GRAVITY)) > MOST_LIFT:
        raise UserError(
            f"{path} is no usable airframe. It could lift {lift:.0f} times its weight. Give "
            "top_speed in rad/s, which is rpm times 0.1047, and thrust in N per (rad/s)²."
        )
    return _plain(frame)


def airframe_from(values: Any, source: str) -> Airframe:
    try:
        if base := parse(AirframeFile, values).base:
            values = _plain(AIRFRAMES[base]) | values
        given = asdict(parse(AirframeFile, values))
        del given["base"]
        if missing := [name for name, value in given.items() if value is None]:
            raise UserError(
                f"It lacks {', '.join(missing)}. Add what is missing, or take it from a built-in "
                "airframe with a line such as `base: crazyflie`."
            )
        for name in VECTORS:
            if len(given[name]) != 3:
                raise UserError(f"{name} must be three numbers, for x, y and z: {given[name]}.")
            given[name] = tuple(given[name])
        frame = Airframe(**given)
        _check_physics(frame)
    except UnknownKeyError as error:
        keys = vars(AirframeFile())
        hint = suggest(str(error.key), keys) or f" The keys are {', '.join(keys)}."
        raise UserError(f"{source} is no usable airframe. {error}{hint}") from None
    except UserError as error:
        raise UserError(f"{source} is no usable airframe. {error}") from None
    return frame


def _check_physics(frame: Airframe) -> None:
    """Most of these faults come from a wrong unit, such as grams or rpm."""
    lift, weight = 4 * frame.thrust * frame.top_speed * frame.top_speed, frame.mass * GRAVITY
    if lift <= weight:
        raise UserError(
            f"It cannot lift itself: its four rotors give {lift:.3g} N at top_speed, and it weighs "
            f"{weight:.3g} N. Give mass in kg, thrust in N per (rad/s)² and top_speed in rad/s."
        )
    low, high = (frame.mass * (share * frame.arm) ** 2 for share in GYRATION_LIMITS)
    if not low <= min(frame.inertia) <= max(frame.inertia) <= high:
        raise UserError(
            f"With this mass and arm, each inertia must lie between {low:.2g} and {high:.2g} "
            f"kg m², not {list(frame.inertia)}. Give mass in kg, arm in m and inertia in kg m²."
        )
    hover_speed = math.sqrt(weight / 4 / frame.thrust)
    forces = {
        "rotor_drag": 4 * hover_speed * frame.rotor_drag,
        "inflow": 4 * hover_speed * frame.inflow,
        "translational_lift": 4 * frame.translational_lift,
        "frame_drag": max(frame.frame_drag),
    }
    for name, force in forces.items():
        if force > MOST_DRAG * frame.mass:
            raise UserError(
                f"With this {name}, a wind of 1 m/s would push it with {force / weight:.3g} times "
                "its weight. Check that key's unit."
            )


def _plain(frame: Airframe) -> dict[str, Any]:
    return frame._asdict() | {name: list(getattr(frame, name)) for name in VECTORS}
