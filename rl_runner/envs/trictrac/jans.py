"""The jans: what a roll scores for each side, whichever legal play is then chosen."""

from rl_runner.backends.kernels.jit import helper
from rl_runner.envs.trictrac.checkers import (
    BIG_JAN,
    CORNER,
    HIS_CORNER,
    NO_CHECKERS,
    OFF,
    RETURN_JAN,
    TALON,
    added,
    count,
    full_quarter,
    has_pair,
    his_count,
    is_full,
    moved,
)
from rl_runner.envs.trictrac.plays import Plays, Roll, play_at

ME, HIM = 0, 1
# Each has its scorer, and its points for a simple roll and for a doublet, in `count_jans`'s order.
JANS = {
    "hit_small": (ME, 4, 6),
    "hit_big": (ME, 2, 4),
    "false_hit_small": (HIM, 4, 6),
    "false_hit_big": (HIM, 2, 4),
    "corner_hit": (ME, 4, 6),
    "conserve": (ME, 4, 6),
    "fill": (ME, 4, 6),
    "six_tables": (ME, 4, 4),
    "two_tables": (ME, 4, 6),
    "contre_two_tables": (HIM, 4, 6),
    "mezeas": (ME, 4, 6),
    "contre_mezeas": (HIM, 4, 6),
    "exit": (ME, 4, 6),
    "helpless": (HIM, 2, 2),
}
TARIFF = tuple(JANS.values())


@helper
def ways_to_hit(roll: Roll, target: int) -> tuple[int, int]:
    """Count the true ways to hit, and say whether it is a false hit. A hit moves no checker."""
    mine, his, high, low = roll
    direct = int(count(mine, target - high) > 0) + int(
        high != low and count(mine, target - low) > 0
    )
    if count(mine, target - high - low) == 0:
        return direct, 0
    both_pauses_blocked = his_count(his, target - high) >= 2 and his_count(his, target - low) >= 2
    return (direct, 1) if both_pauses_blocked else (direct + 1, 0)


@helper
def hits(roll: Roll) -> tuple[int, int, int, int]:
    """Count the true hits in the small jans and in the big ones, and then the false hits."""
    small = big = false_small = false_big = 0
    for target in range(TALON, OFF):
        if his_count(roll.his, target) == 1:
            true, false = ways_to_hit(roll, target)
            if BIG_JAN <= target < RETURN_JAN:
                big, false_big = big + true, false_big + false
            else:
                small, false_small = small + true, false_small + false
    return small, big, false_small, false_big


@helper
def corner_hit(roll: Roll) -> bool:
    mine, his, high, low = roll
    if count(mine, CORNER) < 2 or count(his, CORNER):
        return False
    return has_pair(added(mine, CORNER, -2), HIS_CORNER - high, HIS_CORNER - low)


@helper
def conserve(roll: Roll, plays: Plays) -> bool:
    quarter = full_quarter(roll.mine)
    return quarter > 0 and is_full(play_at(plays, 0).result, quarter)


@helper
def ways_to_fill(roll: Roll, plays: Plays) -> int:
    quarter = full_quarter(play_at(plays, 0).result)
    if quarter == 0 or full_quarter(roll.mine):
        return 0
    lacking = gap = 0
    for field in range(quarter, quarter + 6):
        if count(roll.mine, field) < 2:
            lacking, gap = lacking + 2 - count(roll.mine, field), field
    return 1 if lacking == 2 else ways_to_cover(roll, plays, quarter, gap)


@helper
def ways_to_cover(roll: Roll, plays: Plays, quarter: int, gap: int) -> int:
    """Count the ways to bring the one missing checker to `gap`: by each die, and by both."""
    by_high = by_low = by_chain = False
    for index in range(plays.count):
        _, first, first_die, second = play_at(plays, index)
        if first + first_die == gap and is_full(moved(roll.mine, first, gap), quarter):
            by_high |= first_die == roll.high
            by_low |= first_die != roll.high
        by_chain |= first + roll.high + roll.low == gap and second == first + first_die
    return int(by_high) + int(by_low) + int(by_chain)


@helper
def six_tables(roll: Roll, roll_number: int) -> bool:
    mine, _, high, low = roll
    made = roll_number == 3 and high != low and count(mine, TALON) == 11
    for die in range(1, 7):
        made &= count(mine, TALON + die) == (0 if die in (high, low) else 1)
    return made


@helper
def two_tables(roll: Roll) -> bool:
    mine, _, high, low = roll
    return count(mine, TALON) == 13 and (
        has_pair(mine, CORNER - high, HIS_CORNER - low)
        or has_pair(mine, CORNER - low, HIS_CORNER - high)
    )


@helper
def mezeas(roll: Roll) -> bool:
    return count(roll.mine, TALON) == 13 and count(roll.mine, CORNER) == 2 and roll.low == 1


@helper
def jan_or_contre(made: bool, roll: Roll) -> tuple[int, int]:
    """The jan is mine if his corner is empty, and otherwise his."""
    return (0, int(made)) if count(roll.his, CORNER) else (int(made), 0)


@helper
def count_jans(roll: Roll, roll_number: int, plays: Plays) -> tuple[int, ...]:
    """Count how often the roll makes each of JANS, given its legal plays."""
    return (
        *hits(roll),
        int(corner_hit(roll)),
        int(conserve(roll, plays)),
        ways_to_fill(roll, plays),
        int(six_tables(roll, roll_number)),
        *jan_or_contre(two_tables(roll), roll),
        *jan_or_contre(mezeas(roll), roll),
        int(play_at(plays, 0).result == NO_CHECKERS),
        2 - plays.dice_used,
    )


@helper
def points_for(roll: Roll, jans: tuple[int, ...]) -> tuple[int, int]:
    """Return my points, and his."""
    mine = his = 0
    for jan in range(len(jans)):
        scorer, simple, doublet = TARIFF[jan]
        points = jans[jan] * (doublet if roll.high == roll.low else simple)
        mine, his = (mine + points, his) if scorer == ME else (mine, his + points)
    return mine, his
