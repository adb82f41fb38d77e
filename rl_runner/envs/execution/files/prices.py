"""A bar's prices and volume, checked to be possible."""

from itertools import permutations
from pathlib import Path

import polars as pl

from rl_runner.envs.execution.files.columns import PRICES, Layout
from rl_runner.envs.execution.settings import FileSettings
from rl_runner.envs.tables.numbers import to_numbers
from rl_runner.errors import UserError

VOLUMES = ("volume", "ticks")
NUMBERS = (*PRICES, *VOLUMES, "average", "amount")
LARGEST = 1e30
ROUNDING = 1e-6  # A price may pass the high or the low by this share of itself.


def read_prices(
    path: Path, cells: pl.DataFrame, layout: Layout, decimal: str, settings: FileSettings
) -> pl.DataFrame:
    """Give the four prices, `average`, `volume` and `ticks`. A bar to skip has a null price."""

    def refusal(wrong: pl.Series, role: str, fault: str) -> UserError:
        row, cell = cells.filter(wrong).select("row", role).row(0)
        return UserError(f"{path}, row {row}, {layout.name(role)}: {cell!r} {fault}")

    columns = {role: pl.repeat(None, len(cells), dtype=pl.Float64, eager=True) for role in NUMBERS}
    for role in (role for role in NUMBERS if role in cells):
        columns[role], unreadable = to_numbers(cells[role], decimal)
        # The average and the amount are used only where they make sense.
        if unreadable.any() and role not in ("average", "amount"):
            fault = "is no number. Mend it, or check env.decimal and env.columns."
            raise refusal(unreadable, role, fault)
    # A volume of -1 is a common way to say that there is none.
    table = pl.DataFrame(columns).with_columns(pl.col(VOLUMES).replace(-1, 0).fill_null(0))

    for role, fault, rule in _impossibilities(settings):
        if (wrong := table.select(rule.fill_null(False)).to_series()).any():
            swap = _advise_swap(table, layout) if role in PRICES else None
            if swap or not settings.skip_impossible:
                skip = "Mend that row, or add env.skip_impossible=true to skip such bars."
                raise refusal(wrong, role, f"{fault}. {swap or skip}")
            table = table.with_columns(pl.when(~wrong).then(pl.col(PRICES)))

    first, high, low, last, volume = (pl.col(role) for role in (*PRICES, "volume"))
    stated = pl.coalesce("average", pl.col("amount") / volume)
    estimate = (first + 2 * high + 2 * low + last) / 6
    average = pl.when(stated.is_between(low, high)).then(stated).otherwise(estimate)
    return table.select(*PRICES, *VOLUMES, average=average).cast(pl.Float32)


def _impossibilities(settings: FileSettings) -> list[tuple[str, str, pl.Expr]]:
    """List the faults, each as the role to blame, its message, and the rows that have it."""
    rules = [
        (role, "is impossible", ~pl.col(role).is_between(0, LARGEST, "right")) for role in PRICES
    ]
    rules += [(role, "is impossible", ~pl.col(role).is_between(0, LARGEST)) for role in VOLUMES]
    rules.append(("high", "is below the low", pl.col("high") < pl.col("low")))
    for role in ("open", "close"):
        rules.append((role, "lies outside the bar's low and high", ~_within(role, "low", "high")))
    return rules


def _within(role: str, low: str, high: str) -> pl.Expr:
    return pl.col(role).is_between(pl.col(low) * (1 - ROUNDING), pl.col(high) * (1 + ROUNDING))


def _advise_swap(table: pl.DataFrame, layout: Layout) -> str | None:
    """Name another order of the columns, if there is one that mends every bar."""
    for high, low in permutations(("high", "low", "open", "close"), 2):
        first, last = sorted(set(PRICES) - {high, low}, key=layout.places.__getitem__)
        if table.select((_within(first, low, high) & _within(last, low, high)).all()).item():
            if (high, low) == ("high", "low"):
                return None
            now = dict(zip(PRICES, (first, high, low, last), strict=True))
            keys = " ".join(layout.key(role, layout.places[was]) for role, was in now.items())
            return f"The columns seem to be in another order. Add {keys} to read them so."
    return None
