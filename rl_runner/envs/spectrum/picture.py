"""A picture of one cell's last step: who held which subcarrier, with how much power."""

import numpy as np
from PIL import Image, ImageDraw

from rl_runner.envs.spectrum.radio import AGENTS

WIDTH, HEIGHT, MARGIN = 480, 240, 16
FLOOR, TALLEST = 210, 120  # Bars stand on the pixel row FLOOR, and are at most TALLEST high.
COLOURS = ("darkorange", "steelblue")


def draw(held: np.ndarray, power: np.ndarray, metrics: dict[str, float]) -> np.ndarray:
    """Draw held[2, C] and power[2]. A bar's height is the power on that subcarrier."""
    image = Image.new("RGB", (WIDTH, HEIGHT), "white")
    pen = ImageDraw.Draw(image)
    total = held.shape[1]
    edges = np.linspace(MARGIN, WIDTH - MARGIN, total + 1)
    for group, (agent, colour) in enumerate(zip(AGENTS, COLOURS, strict=True)):
        count = int(held[group].sum())
        height = min(TALLEST / 2 * power[group] * total / max(count, 1), TALLEST)
        for place in np.flatnonzero(held[group]):
            pen.rectangle((edges[place], FLOOR - height, edges[place + 1], FLOOR), colour, "white")
        grant = f"{count} subcarriers, {power[group]:.0%} of the power"
        caption = f"{agent}: {grant}, QoE {metrics[f'{agent}_qoe']:.2f}"
        pen.text((MARGIN, 34 + 20 * group), caption, colour, font_size=14)
    pen.line((MARGIN, FLOOR, WIDTH - MARGIN, FLOOR), "black")
    caption = f"system QoE {metrics['system_qoe']:.2f}    fairness {metrics['fairness']:.2f}"
    pen.text((MARGIN, 10), caption, "black", font_size=14)
    pen.text((MARGIN, FLOOR + 6), f"subcarriers 1 to {total}", "gray", font_size=13)
    return np.array(image)
