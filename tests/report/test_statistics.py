from types import SimpleNamespace

import numpy as np
import pytest

from rl_runner.report.curves import curve_of
from rl_runner.report.statistics import (
    bootstrap_interval,
    interquartile_mean,
    probability_of_beating,
)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [([7], 7), ([1, 2, 6], 3), ([100, 1, 2, 4], 3), ([9, -50, 3, 3, 1000], 5), (range(8), 3.5)],
)
def test_the_interquartile_mean_matches_worked_values(scores, expected):
    assert interquartile_mean(list(scores)) == expected


def test_the_interval_matches_the_exact_bootstrap():
    # Of the 27 resamples of three scores, one (3.7%) has the lowest mean and one the highest.
    assert bootstrap_interval([0, 3, 9]).tolist() == [0, 9]
    # Of 256, 13 (5.1%) hold three or four of the lone score, and only then is it the whole middle.
    assert bootstrap_interval([0, 0, 0, 8]).tolist() == [0, 8]
    # Of 3,125, 21 (0.7%) hold four or five and 160 (5.1%) hold three: two of the middle three.
    assert bootstrap_interval([0, 0, 0, 0, 9]).tolist() == [0, 6]


def test_the_probability_of_beating_counts_pairs():
    assert probability_of_beating([1, 3, 5], [2, 3]) == pytest.approx(3.5 / 6)
    assert probability_of_beating([2, 3], [1, 3, 5]) == pytest.approx(2.5 / 6)


def test_curves_meet_on_one_grid():
    logs = np.array([[0, 0, 0], [10, 0, 10]]), np.array([[1, 0, 5], [4, 0, 8]])
    runs = [SimpleNamespace(logged={"score": log}) for log in logs]
    x, y = curve_of(SimpleNamespace(shown=runs), "score")
    assert (x[0], x[-1], y[0].tolist(), y[-1].tolist()) == (1, 10, [1, 5], [10, 8])
