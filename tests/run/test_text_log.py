"""Every warning reaches train.log."""

import logging
import warnings
from pathlib import Path

from rl_runner.run.output.text_log import TextLog


def test_warnings_of_every_origin_are_logged_once_and_still_shown(recwarn):
    library = logging.getLogger("tests.library")
    library.propagate = False
    with TextLog(["planned\n"]) as text_log:
        logging.getLogger("rl_runner.part").warning("before the %s", "folder")
        warnings.warn("100% overflow", RuntimeWarning, stacklevel=1)
        assert list(Path().iterdir()) == []
        text_log.open(Path("train.log"))
        library.warning("from a library")
        library.info("chatter")
        logging.getLogger("rl_runner.part").info("progress")
    library.warning("afterwards")
    assert [str(shown.message) for shown in recwarn] == ["100% overflow"]
    endings = ["planned", "before the folder", "100% overflow", "from a library", "progress"]
    lines = Path("train.log").read_text().splitlines()
    assert [line[-len(end) :] for line, end in zip(lines, endings, strict=True)] == endings
