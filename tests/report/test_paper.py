"""Labels, figures, curves, LaTeX tables and aggregate scores."""

import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from rl_runner.report import figure
from rl_runner.report.aggregates import Aggregate, aggregates
from rl_runner.report.comparison import compare
from rl_runner.report.runs import read_runs


def tasks_in(folder="runs"):
    return compare(read_runs([Path(folder)]))


def labels():
    return [[setting.label for setting in task.settings] for task in tasks_in()]


def test_a_label_is_what_was_typed_and_not_what_a_preset_then_changed(copy):
    copy("runs/a", 3, typed="algo=one steps=1e5 seed=0", algo={"gamma": 0.5, "n_epochs": 1})
    copy("runs/b", 2, typed="algo=two steps=100000 seed=1 out=b")
    assert labels() == [["one", "two"]]
    copy("runs/c", 1, typed="algo=two steps=1e5 algo.n_epochs=7", algo={"n_epochs": 7})
    assert labels() == [["one", "two algo.n_epochs=2", "two algo.n_epochs=7"]]


def test_settings_that_were_typed_alike_are_still_told_apart(copy):
    copy("runs/a", 2, typed="algo=mine"), copy("runs/b", 1, typed="algo=mine", algo={"gamma": 0.5})
    assert labels() == [["algo.gamma=0.9", "algo.gamma=0.5"]]


@pytest.fixture
def two_tasks(copy):
    """In the second task, every score is ten times that in the first."""
    for name, scale in (("calm", 1), ("windy", 10)):
        for algo, gamma, base in (("good", 0.5, 6), ("poor", 0.9, 2)):
            for seed in range(3):
                final = scale * (base + seed)
                copy(
                    f"runs/{name}-{algo}-{seed}",
                    final,
                    typed=f"algo={algo} steps={scale}e5",
                    curve=[0, final / 2, final],
                    seed=seed,
                    algo={"gamma": gamma, "n_epochs": scale},
                    env={"name": name, "wind_scale": scale},
                )


def test_aggregates_match_worked_values(two_tasks):
    good, poor = aggregates(tasks_in(), {})
    assert (good.label, poor.label) == ("good", "poor")
    assert good.measures["Mean"] == pytest.approx([7 / 8, 6.33 / 8, 7.67 / 8], abs=0.025)
    assert aggregates(tasks_in(), {"calm": (0, 4)})[1].measures["Mean"][0] == (3 / 4 + 3 / 8) / 2

    own = Aggregate("", [np.array([0, 0.2]), np.array([0.4, 0.6]), np.array([1.0, 3.8])])
    values = {name: estimate[0] for name, estimate in own.measures.items()}
    expected = {"Median": 0.5, "IQM": 0.55, "Mean": 1.0, "Optimality gap": 1 - 3.2 / 6}
    assert values == pytest.approx(expected)
    # Seeds are resampled within their task, so only the middle task is in doubt.
    assert own.share_above(0.5) == pytest.approx([1 / 2, 1 / 3, 2 / 3])


def test_the_figure_draws_each_task_with_intervals_and_a_colour_for_each_label(two_tasks):
    tasks = tasks_in()
    drawn = figure.draw(tasks, ["eval/score"], aggregates(tasks, {}), None)
    panels = {axes.get_title(): axes for axes in drawn.axes}
    assert {"calm", "windy", "IQM", "Performance profile"} < panels.keys()
    assert [line.get_ydata().tolist() for line in panels["windy"].lines] == [
        [0, 35, 70],
        [0, 15, 30],
    ]
    band = panels["windy"].collections[0].get_paths()[0].vertices
    assert {y for x, y in band if x == 300} == {60, 80}
    colours = [[line.get_color() for line in panels[name].lines] for name in ("calm", "windy")]
    assert colours == [list(figure.COLOURS[:2])] * 2
    assert [text.get_text() for text in drawn.legends[0].get_texts()] == ["good", "poor"]


def test_one_command_writes_every_form_and_names_stay_text(command, two_tasks):
    name = r"=$x^ \input{a} 5% _b"
    outputs = [word for own in ("pdf", "svg", "png", "tex") for word in ("--out", f"f.{own}")]
    ending = command("rl-report", "runs", *outputs, "--curves", "c.csv", "--label", "good", name)
    assert ending.code == 0, ending.err
    assert Path("f.pdf").read_bytes().startswith(b"%PDF")
    assert b"Type3" not in Path("f.pdf").read_bytes()
    assert Image.open("f.png").width == 300 * figure.TWO_COLUMNS
    assert name in Path("f.svg").read_text("utf-8")
    escaped = r"=\$x\textasciicircum{} \textbackslash{}input\{a\} 5\% \_b"
    assert f"calm & {escaped} & 7 & [6, 8]" in Path("f.tex").read_text("utf-8")
    rows = list(csv.reader(Path("c.csv").read_text("utf-8").splitlines()))
    assert rows[3] == ["calm", f"'{name}", "eval/score", "300", "7.0", "6.0", "8.0", "3"]
    assert (len(rows), "Optimality gap" in ending.out) == (1 + 2 * 2 * 3, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--label god x", "Did you mean good?"),
        ("--label good poor", "the name 'poor' twice"),
        ("--range clam 0 1", "Did you mean calm?"),
        ("--range calm 5 1", "a low score, and then a higher one"),
        ("--range calm a b", "a task and two numbers"),
        ("--width 0", "in inches"),
        ("--csv a.csv --curves a.csv", "the same file"),
    ],
)
def test_a_mistake_gets_one_message_and_no_file(command, two_tasks, arguments, words):
    ending = command("rl-report", "runs", "--out", "f.pdf", *arguments.split())
    assert (ending.code, words in ending.err, Path("f.pdf").exists()) == (2, True, False)
