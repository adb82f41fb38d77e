"""A steady horizontal wind, plus gusts made of waves that are smooth in space and time."""

import math

from rl_runner.backends.kernels.jit import inline
from rl_runner.backends.kernels.random import angle, normal, uniform
from rl_runner.envs.drone.state import WAVES, Drone
from rl_runner.envs.drone.vectors import add, dot, read, scale, write


@inline
def draw_wind(drone: Drone, wind_scale: float, wind_speed: float) -> None:
    """Draw one episode's wind. `wind_scale` is in m/s, and `wind_speed` sets the gusts' rate."""
    heading, strength = angle(drone), uniform(drone, 0.0, 0.6 * wind_scale)
    write(drone.steady_wind, (strength * math.cos(heading), strength * math.sin(heading), 0.0))
    # The waves sum to a std of 0.15 x wind_scale on each horizontal axis.
    amplitude = 0.15 * wind_scale * math.sqrt(2 / WAVES)
    for wave in range(WAVES):
        for axis in range(3):
            drone.gust_amplitude[wave, axis] = normal(drone, amplitude / (2 if axis == 2 else 1))
            drone.gust_wavenumber[wave, axis] = normal(drone, 0.3)
        drone.gust_frequency[wave] = normal(drone, 0.3 * wind_speed)
        drone.gust_phase[wave] = angle(drone)


@inline
def update_wind(drone: Drone) -> None:
    """Set `drone.wind` to the wind at the drone's place and time."""
    wind = read(drone.steady_wind)
    for wave in range(WAVES):
        phase = drone.gust_phase[wave] + drone.gust_frequency[wave] * drone.time
        phase += dot(read(drone.gust_wavenumber[wave]), read(drone.position))
        wind = add(wind, scale(math.sin(phase), read(drone.gust_amplitude[wave])))
    write(drone.wind, wind)
