"""One side's checkers, as a value: four bits for each field, twelve fields to an integer.

Each side counts its fields from its own talon, so my field f is his field 25 - f.
"""

from numba.cpython.unsafe.numbers import trailing_zeros

from rl_runner.backends.kernels.jit import helper

Checkers = tuple[int, int]  # The first holds fields 1 to 12, and the second 13 to 24.

FIELDS = 24
OFF = 25  # A checker that reaches this field is borne off.
TALON, CORNER, HIS_CORNER = 1, 12, 13
SMALL_JAN, BIG_JAN, HIS_BIG_JAN, RETURN_JAN = 1, 7, 13, 19  # Each is a quarter's first field.
ALL_CHECKERS = 15

NO_CHECKERS = (0, 0)
START = (ALL_CHECKERS, 0)


@helper
def from_field(side: Checkers, field: int) -> int:
    """Return the bits of `field`, and above them those of the later fields in its half."""
    return side[0] >> 4 * (field - 1) if field <= CORNER else side[1] >> 4 * (field - HIS_CORNER)


@helper
def count(side: Checkers, field: int) -> int:
    return from_field(side, field) & 0xF if TALON <= field <= FIELDS else 0


@helper
def his_count(his: Checkers, my_field: int) -> int:
    return count(his, OFF - my_field)


@helper
def added(side: Checkers, field: int, number: int) -> Checkers:
    if field <= CORNER:
        return side[0] + (number << 4 * (field - 1)), side[1]
    if field <= FIELDS:
        return side[0], side[1] + (number << 4 * (field - HIS_CORNER))
    return side


@helper
def moved(side: Checkers, origin: int, target: int) -> Checkers:
    return added(added(side, origin, -1), target, 1)


@helper
def has_pair(side: Checkers, field: int, other: int) -> bool:
    """Say whether there is a checker on `field`, and another on `other`."""
    return count(side, field) > 0 and count(side, other) > (field == other)


@helper
def occupies(side: Checkers, quarter: int) -> bool:
    return from_field(side, quarter) & 0xFFFFFF != 0


@helper
def is_full(side: Checkers, quarter: int) -> bool:
    """A field holds two or more where any of its three upper bits is set."""
    bits = from_field(side, quarter)
    return (bits >> 1 | bits >> 2 | bits >> 3) & 0x111111 == 0x111111


@helper
def full_quarter(side: Checkers) -> int:
    """Return the one quarter that is full, or 0."""
    for quarter in (SMALL_JAN, BIG_JAN, RETURN_JAN):
        if is_full(side, quarter):
            return quarter
    return 0


@helper
def can_still_fill(side: Checkers, quarter: int) -> bool:
    within_reach = 0
    for field in range(TALON, quarter + 6):
        within_reach += count(side, field)
        if within_reach < 2 * (field - quarter + 1):
            return False
    return True


@helper
def all_home(side: Checkers) -> bool:
    return side[0] == 0 and not occupies(side, HIS_BIG_JAN)


@helper
def next_occupied(side: Checkers, after: int) -> int:
    """Return the first later field that holds a checker, or OFF."""
    field = after + 1
    if field <= CORNER and from_field(side, field) == 0:
        field = HIS_CORNER
    bits = from_field(side, field)
    return field + trailing_zeros(bits) // 4 if bits else OFF  # type: ignore[call-arg]


@helper
def rearmost(side: Checkers) -> int:
    return next_occupied(side, 0)
