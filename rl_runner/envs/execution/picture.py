"""A picture of one order: the day's prices, and our fills below them."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from rl_runner.envs.execution.outcomes import measure
from rl_runner.envs.execution.settings import STEP_BARS

WIDTH, HEIGHT, MARGIN = 512, 320, 16
MIDDLE, SWING = 130, 85  # Prices lie within SWING pixels of their mean, which is at MIDDLE.
FLOOR, TALLEST = 300, 70  # Fills stand on FLOOR, and a whole order in one step is TALLEST high.


def draw(order: Any, length: int) -> np.ndarray:
    """Draw a day of `length` bars. Prices that the policy has not yet seen are pale."""
    image = Image.new("RGB", (WIDTH, HEIGHT), "white")
    pen = ImageDraw.Draw(image)
    prices = order["side"] * order["advantage"][:length]  # They are in bps from the day's mean.
    edges = np.linspace(MARGIN, WIDTH - MARGIN, len(prices) + 1)
    points = np.c_[edges[1:], MIDDLE - SWING * prices / max(np.abs(prices).max(), 1)]
    for height in (MIDDLE, FLOOR):
        pen.line((MARGIN, height, WIDTH - MARGIN, height), "silver")
    pen.line(points.ravel().tolist(), "gainsboro", 2)
    pen.line(points[: STEP_BARS * order["step"]].ravel().tolist(), "black", 2)
    for bar in np.flatnonzero(order["fills"]):
        height = TALLEST * min(STEP_BARS * order["fills"][bar], 1)
        pen.rectangle((edges[bar], FLOOR - height, edges[bar + 1], FLOOR), "darkorange")
    so_far, verb = measure(order), "sold" if order["side"] > 0 else "bought"
    caption = f"{so_far['fill_rate']:.0%} {verb}    price advantage {so_far['pa_bps']:+.1f} bps"
    pen.text((MARGIN, 10), caption, "black", font_size=14)
    return np.array(image)
