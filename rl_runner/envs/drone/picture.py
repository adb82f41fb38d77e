"""A 3-D picture of one drone: its airframe, its trail, the target and its path, and the wind."""

import numpy as np
from PIL import Image, ImageDraw

from rl_runner.envs.drone.parameters import POINT, Task
from rl_runner.envs.drone.paths import sample_path
from rl_runner.envs.drone.physics import ROTOR_X, ROTOR_Y

SIZE = 400  # pixels
OVERSAMPLING = 2  # Pillow's lines are jagged, so the picture is drawn large and then shrunk.
FLOOR = -3.5  # The floor is drawn at this height in m, though the task has no ground.
ARM = 0.35  # The arms are drawn this long in m, which is larger than life, to show the attitude.
ROTOR_RADIUS = 0.2
WIND_ARROW_SECONDS = 0.25  # The arrow is as long as the air travels in this time.
REACH = 3.5  # A path is magnified until it reaches this far from its middle.
MOST_ZOOM = 3.0

EYE = np.array([11.0, -7.0, 4.5])
FORWARD = -EYE / np.linalg.norm(EYE)
RIGHT = np.cross(FORWARD, (0, 0, 1)) / np.hypot(*FORWARD[:2])
DOWN = np.cross(FORWARD, RIGHT)
CIRCLE = np.array([(np.cos(a), np.sin(a), 0) for a in np.linspace(0, 2 * np.pi, 17)])


class Camera:
    """It remembers the positions that it has drawn in this episode, to show them as a trail."""

    def __init__(self) -> None:
        self.trail: list[np.ndarray] = []
        self.time = np.inf

    def draw(self, drones: np.ndarray, task: Task) -> np.ndarray:
        """Return an RGB picture[SIZE, SIZE, 3] of the first drone."""
        drone = drones[0]
        if drone["time"] < self.time:
            self._aim(drone, task)
        position, target = (self.zoom * (drone[k] - self.middle) for k in ("position", "target"))
        self.time = float(drone["time"])
        self.trail.append(position)

        image = Image.new("RGB", (SIZE * OVERSAMPLING,) * 2, "white")
        pen = ImageDraw.Draw(image)
        for offset in range(-4, 5):
            _line(pen, [(offset, -4, FLOOR), (offset, 4, FLOOR)], "gainsboro")
            _line(pen, [(-4, offset, FLOOR), (4, offset, FLOOR)], "gainsboro")
        for point in (target, position):
            _line(pen, [point, (*point[:2], FLOOR)], "silver")
        if self.path is not None:
            _line(pen, self.path, "lightcoral")
        for axis in np.eye(3) * 0.25:
            _line(pen, [target - axis, target + axis], "crimson", 2)
        _line(pen, self.trail, "darkorange", 2)

        tip = position + WIND_ARROW_SECONDS * drone["wind"]
        back, barb = 0.2 * (position - tip), 0.08 * np.cross(tip - position, FORWARD)
        _line(pen, [position, tip, tip + back + barb, tip, tip + back - barb], "dodgerblue", 2)

        for x, y in zip(ROTOR_X, ROTOR_Y, strict=True):
            hub = ARM * np.array([x, y, 0])
            arm = _to_world(drone["attitude"], np.array([np.zeros(3), hub]))
            disc = _to_world(drone["attitude"], hub + ROTOR_RADIUS * CIRCLE)
            _line(pen, position + arm, "black", 2)
            _line(pen, position + disc, "seagreen" if x > 0 else "black")

        distance = np.linalg.norm(target - position) / self.zoom
        wind = np.linalg.norm(drone["wind"])
        caption = f"{self.time:.1f} s    {distance:.2f} m from the target    wind {wind:.1f} m/s"
        pen.text((10 * OVERSAMPLING,) * 2, caption, "black", font_size=13 * OVERSAMPLING)
        return np.array(image.reduce(OVERSAMPLING))

    def _aim(self, drone: np.void, task: Task) -> None:
        """Frame the whole path of a new episode."""
        self.trail, self.path, self.middle, self.zoom = [], None, np.zeros(3), 1.0
        if task.path_kind != POINT:
            points = sample_path(drone, task, np.arange(task.episode_steps + 1) / task.control_rate)
            self.middle = (points.min(0) + points.max(0)) / 2
            self.zoom = REACH / max(np.abs(points - self.middle).max(), REACH / MOST_ZOOM)
            self.path = self.zoom * (points - self.middle)


def _to_world(attitude: np.ndarray, points: np.ndarray) -> np.ndarray:
    twist = 2 * np.cross(attitude[1:], points)
    return points + attitude[0] * twist + np.cross(attitude[1:], twist)


def _line(pen: ImageDraw.ImageDraw, points: object, colour: str, width: int = 1) -> None:
    rays = np.asarray(points) - EYE
    depth = np.maximum(rays @ FORWARD, 0.1)[:, None]
    pixels = (0.5 + 1.2 * rays @ np.stack([RIGHT, DOWN], axis=1) / depth) * SIZE * OVERSAMPLING
    pen.line(pixels.ravel().tolist(), colour, width * OVERSAMPLING, joint="curve")
