"""Which instrument a file holds, by its path, where no column says."""

import re
from collections.abc import Sequence
from pathlib import Path

from rl_runner.envs.execution.files.sources import without_suffixes

MONTH_NAME = (
    "(?:[Jj]an|[Ff]eb|[Mm]ar|[Aa]pr|[Mm]ay|[Jj]u[nl]|[Aa]ug|[Ss]ep|[Oo]ct|[Nn]ov|[Dd]ec)[a-z]*"
)
ANY_YEAR, MONTH, DAY_OF_MONTH = r"(?:19|20)\d\d", "(?:0[1-9]|1[0-2])", r"(?:[0-2]\d|3[01])"
SIGN = "[-_. /]"
# These words say what a file holds or which part it is. In capitals, they could be tickers.
FILLER = (
    r"(?i:1[-_ ]?m(?:in(?:ute)?s?)?|m1|ohlcv?|(?:part|chunk|page)[-_ ]?\d+|\(\d+\))"
    r"|[Mm]in(?:ute)?s?|[Bb]ars|[Dd]ata|[Pp]rices|[Cc]andles|[Kk]lines|[Ii]ntraday"
    r"|(?:year|month|day|date)=[-\d]*|(?:symbol|ticker)(?==)"
)


def instrument_name(path: Path, root: Path, years: Sequence[int]) -> str:
    """Return the path below `root`, less dates and filler. Its bars begin and end in `years`.

    So AAPL/2024-03.csv, bars_1min_AAPL.csv and AAPL_2024.csv all hold AAPL. But SZ_2001.csv holds
    SZ_2001, unless its bars begin or end in 2001.
    """
    parts = path.relative_to(root).parts or (root.name,)
    text = "/".join(map(without_suffixes, parts))
    text = re.sub(rf"(?<![^\W_])(?:{FILLER})(?![^\W_])", "", _without_dates(text, years))
    names = (re.sub(r"([-_. ])[-_. ]+", r"\1", part).strip("-_. =") for part in text.split("/"))
    return "/".join(dict.fromkeys(filter(None, names))) or without_suffixes(root.name)


def _without_dates(text: str, years: Sequence[int]) -> str:
    year = f"(?:{'|'.join(map(str, years))})"
    piece = rf"(?:\d\d?|{MONTH_NAME}|[QqHhWw]\d\d?)"
    spellings = (
        # No code looks like a whole date, so these may be of any year, and may touch a name.
        rf"(?:M1)?{ANY_YEAR}{SIGN}?{MONTH}{SIGN}?{DAY_OF_MONTH}(?:[T_ ]?\d{{6}})?",
        rf"(?<![^\W_])\d\d?[-_.]\d\d?[-_.]{ANY_YEAR}",
        rf"(?:M1)?{year}{MONTH}|{DAY_OF_MONTH}{{2}}{year}",
        rf"(?<![^\W_]){ANY_YEAR}[-_]{ANY_YEAR}(?!{SIGN}?\d)",
        rf"(?<![^\W_])(?:(?:{MONTH}[-_.]|(?:\d\d?[-_]?)?{MONTH_NAME}{SIGN}?|Q\d{SIGN}?))?"
        rf"{year}(?:{SIGN}?{piece}(?!\d)){{0,2}}",
    )
    return re.sub(rf"(?<!\d)(?:{'|'.join(spellings)})(?!\d)(?:[a-z](?![^\W_]))?", "", text)
