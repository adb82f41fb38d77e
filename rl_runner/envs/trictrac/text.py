"""A position and its plays in words, for a person at a terminal. All is from that person's side."""

from rl_runner.envs.trictrac import positions as at
from rl_runner.envs.trictrac.checkers import CORNER, FIELDS, HIS_CORNER, OFF
from rl_runner.envs.trictrac.plays import GO


def board_text(position: list[int]) -> str:
    """Fields 1 to 12 run along the bottom from the left, and the rest back along the top."""
    top, bottom = range(FIELDS, CORNER, -1), range(1, CORNER + 1)

    def pile(field: int) -> str:
        number = position[at.BOARD + field - 1]
        return f"{abs(number)}{'O' if number > 0 else 'X'}" if number else "."

    rows = [map(str, top), map(pile, top), [], map(pile, bottom), map(str, bottom)]
    lines = ["".join(f"{cell:>5}" for cell in row) for row in rows]
    return "\n".join([*lines, score_text(position)])


def score_text(position: list[int]) -> str:
    sides = []
    for name, marks in (("You (O)", at.MY_MARKS), ("Opponent (X)", at.HIS_MARKS)):
        points, holes, bredouille = position[marks : marks + 3]
        sides.append(
            f"{name}: {holes} holes, {points} points{', bredouille' * bool(points * bredouille)}."
        )
    return " ".join(sides)


def dice_of(position: list[int]) -> tuple[int, int]:
    high, low = (1 + position[die : die + 6].index(1) for die in (at.HIGH, at.LOW))
    return high, low


def play_text(action: int, dice: tuple[int, int], by_opponent: bool = False) -> str:
    if action == GO:
        return "go"
    steps = sorted(
        (origin, origin + die)
        for origin, die in zip(divmod(action, OFF), dice, strict=True)
        if origin
    )
    if [target for _, target in steps] == [HIS_CORNER, HIS_CORNER]:  # This is by puissance.
        steps = [(origin, CORNER) for origin, _ in steps]

    def name(field: int) -> str:
        return "off" if field >= OFF else str(OFF - field if by_opponent else field)

    return ", ".join(f"{name(origin)} to {name(target)}" for origin, target in steps) or "no play"
