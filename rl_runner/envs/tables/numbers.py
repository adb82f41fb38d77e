"""Numbers as people write them, with either decimal mark, and with or without grouping."""

from pathlib import Path

import polars as pl

from rl_runner.errors import UserError

BLANKS = ["", "-", "nan", "na", "n/a", "#n/a", "null", "none"]
IGNORED = r"[\s'’$€£¥]"  # noqa: RUF001 (Swiss grouping)
MINUS_SIGNS = "[\u2212\u2010-\u2015]"  # Documents and web pages write these.
MARKS = {"point": (".", ","), "comma": (",", ".")}  # The second mark groups digits.
SAMPLE_ROWS = 5000


def choose_decimal(path: Path, table: pl.DataFrame, separator: str) -> str:
    """Decide by the cells that can be read in only one way. `table` holds text columns."""
    cells = _bare(pl.concat(table.head(SAMPLE_ROWS).get_columns()))
    point, comma = (cells.str.contains(_pattern(style)) for style in MARKS)
    for_point, for_comma = (point & ~comma).sum(), (comma & ~point).sum()
    if for_point or for_comma:
        return "point" if for_point >= for_comma else "comma"
    doubtful = cells.filter(point & cells.str.contains("[.,]" if separator == ";" else ","))
    if len(doubtful):
        raise UserError(
            f"In {path}, {doubtful[0]} could be a fraction or thousands. Add env.decimal=point if "
            "the decimal mark is a point, or env.decimal=comma if it is a comma."
        )
    return "point"


def to_numbers(cells: pl.Series, decimal: str) -> tuple[pl.Series, pl.Series]:
    """Return the values, null where blank, and whether each cell is unreadable."""
    if cells.dtype != pl.String:
        values = cells.cast(pl.Float64).fill_nan(None)
        return values, values.is_infinite()
    values = cells.cast(pl.Float64, strict=False)
    if decimal == "comma" or values.null_count() > cells.null_count():
        (mark, grouping), bare = MARKS[decimal], _bare(cells)
        plain = bare.str.replace_all(grouping, "", literal=True).str.replace(
            mark, ".", literal=True
        )
        readable = bare.str.contains(_pattern(decimal)).fill_null(False)
        values = plain.cast(pl.Float64, strict=False).set(~readable, None)
    values = values.fill_nan(None)
    wrong = values.is_infinite().fill_null(False)
    if values.null_count() > cells.null_count():
        wrong |= values.is_null() & ~cells.str.to_lowercase().is_in(BLANKS)
    return values, wrong


def _bare(cells: pl.Series) -> pl.Series:
    return cells.str.replace_all(IGNORED, "").str.replace_all(MINUS_SIGNS, "-")


def _pattern(style: str) -> str:
    mark, grouping = MARKS[style]
    grouped = rf"[1-9]\d{{0,2}}([{grouping}]\d\d)*([{grouping}]\d{{3}})+"  # India writes 1,23,456.
    return rf"^[-+]?(\d*|{grouped})([{mark}]\d*)?([eE][-+]?\d+)?$"
