"""An error in the user's own code becomes one message."""

import pytest

from rl_runner.errors import UserError
from rl_runner.user_code import blaming


def test_an_error_gives_its_words():
    words = r"^Cannot make it: ValueError: too wide$"
    with pytest.raises(UserError, match=words), blaming("Cannot make it"):
        raise ValueError("too wide")


def test_an_error_without_words_gives_its_place():
    place = r"AssertionError: at line \d+ of .*test_user_code\.py$"
    with pytest.raises(UserError, match=place), blaming("Cannot make it"):
        raise AssertionError
