"""The guesses of `env.reader=1`, which give an older run the very days that it was trained on.

They are often wrong, and must never be improved.
"""

import re
from pathlib import Path

import numpy as np

from rl_runner.envs.execution.sessions import Bars, Session, both_edges, open_minutes
from rl_runner.envs.execution.settings import DAY, FileSettings
from rl_runner.errors import UserError

USUAL_SESSIONS = ("00:00-24:00", "09:30-16:00", "09:30-11:30+13:00-15:00")


def instrument_name(path: Path) -> str:
    """Return the file's name up to any interval or date."""
    stem = re.sub(r"(?i)(\.(csv|tsv|txt|gz|parquet))+$", "", path.name)
    return re.sub(r"(?i)(?<=.)[-_ ](1-?m|m1|(19|20)\d\d(\d{4})?(?!\d)).*", "", stem)


def choose_session(bars: Bars, settings: FileSettings) -> Session:
    """Choose the longest usual session that the bars fill."""
    counts = np.bincount(bars.minute % DAY, minlength=DAY)
    common = counts > 0.5 * counts.max()
    usual = USUAL_SESSIONS[:1] if bars.clock == "UTC" and not settings.zone else USUAL_SESSIONS
    fitting = (hours for hours in usual if common[open_minutes(hours)[0]].mean() >= 0.95)
    if not (hours := settings.session or next(fitting, None)):
        raise UserError(
            f"The bars of {settings.data} fit none of the sessions that this run's reader knows. "
            "Add env.reader=2 to take the session from the bars."
        )
    if settings.stamp:
        return Session(hours, settings.stamp)
    first, last = np.flatnonzero(open_minutes(hours)[0])[[0, -1]]
    stops_at_close = common[(last + 1) % DAY] and not common[(last + 2) % DAY]
    if stops_at_close and common[first]:
        raise both_edges(settings)
    return Session(hours, "end" if stops_at_close else "start")
