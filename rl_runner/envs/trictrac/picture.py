"""A picture of the board, from the agent's side: its checkers are white."""

import numpy as np
from PIL import Image, ImageDraw

from rl_runner.envs.trictrac import positions as at
from rl_runner.envs.trictrac.checkers import CORNER, FIELDS
from rl_runner.envs.trictrac.text import dice_of

FIELD = 80  # A field is this many pixels wide, before the picture is halved to smooth it.
MARGIN, BAR, CAPTION = 40, 40, 70
WIDTH, HEIGHT = 2 * MARGIN + 12 * FIELD + BAR, 960
MOST_STACKED = 4  # A taller pile shows its number.
WOOD, FELT, FLECHES = "saddlebrown", "darkgreen", ("tan", "seagreen")


def draw(position: list[int]) -> np.ndarray:
    """Return an RGB picture[HEIGHT / 2, WIDTH / 2, 3]."""
    image = Image.new("RGB", (WIDTH, HEIGHT), WOOD)
    pen = ImageDraw.Draw(image)
    for left in (MARGIN, MARGIN + 6 * FIELD + BAR):
        pen.rectangle((left, CAPTION + MARGIN, left + 6 * FIELD, HEIGHT - CAPTION - MARGIN), FELT)
    for field in range(1, FIELDS + 1):
        _draw_field(pen, field, position[at.BOARD + field - 1])

    high, low = dice_of(position)
    roll = f"dice {high}-{low}{', may go' if position[at.MAY_GO] else ''}"
    _write(pen, (MARGIN + 9 * FIELD + BAR, HEIGHT / 2), roll, "white", 40)
    for name, marks, y in (("Black", at.HIS_MARKS, 35), ("White", at.MY_MARKS, HEIGHT - 35)):
        points, holes, bredouille = position[marks : marks + 3]
        score = (
            f"{name}: {holes} holes, {points} points{', bredouille' * bool(points * bredouille)}"
        )
        _write(pen, (WIDTH / 2, y), score, "white", 36)
    return np.array(image.reduce(2))


def _draw_field(pen: ImageDraw.ImageDraw, field: int, checkers: int) -> None:
    """Fields 1 to 12 run along the bottom from the left, and the rest back along the top."""
    column = field - 1 if field <= CORNER else FIELDS - field
    x = MARGIN + (column + 0.5) * FIELD + BAR * (column >= 6)
    edge, inward = (HEIGHT - CAPTION - MARGIN, -1) if field <= CORNER else (CAPTION + MARGIN, 1)
    tip = x, edge + inward * MOST_STACKED * FIELD
    pen.polygon([(x - FIELD / 2, edge), (x + FIELD / 2, edge), tip], FLECHES[field % 2])
    _write(pen, (x, edge - inward * MARGIN / 2), str(field), "wheat", 24)

    colour, ink = ("white", "black") if checkers > 0 else ("black", "white")
    for place in range(min(abs(checkers), MOST_STACKED)):
        y, radius = edge + inward * (place + 0.5) * FIELD, 0.46 * FIELD
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), colour, "grey", 2)
    if abs(checkers) > MOST_STACKED:
        _write(pen, (x, y), str(abs(checkers)), ink, 36)


def _write(
    pen: ImageDraw.ImageDraw, centre: tuple[float, float], text: str, colour: str, size: int
) -> None:
    pen.text(centre, text, colour, anchor="mm", font_size=size)
