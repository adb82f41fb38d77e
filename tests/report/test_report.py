"""rl-report, on copies of one real run with their settings and scores edited."""

import csv
import json
import re
from pathlib import Path

import pytest
from plotly.offline import get_plotlyjs

from rl_runner.report.runs import read_runs
from tests.helpers import TINY_SPECTRUM, train


def table():
    return list(csv.DictReader(Path("table.csv").read_text().splitlines()))


def page_of(path="report.html"):
    """The page without the plotting library, and its figures."""
    page = Path(path).read_text().replace(get_plotlyjs(), "")
    return page, [json.loads(text) for text in re.findall(r"Object.assign\((.*), {config", page)]


def test_seeds_are_grouped_tasks_kept_apart_and_bad_runs_marked(command, copy):
    for seed, score in enumerate([9, -50, 3, 3, 1000]):
        copy(f"runs/a/{seed}", score, seed=seed, threads=1 + seed)
        copy(f"runs/b/{seed}", 4 + seed, seed=seed, algo={"gamma": 0.5})
    copy("runs/repeat", 1e6, seed=0)
    copy("runs/windy", 2, env={"wind_scale": 20})
    copy("runs/stopped", 1e6, "interrupted", seed=7)
    copy("runs/broken", 1e6, seed=8)
    Path("runs/broken/summary.json").write_text('{"status": "fini')
    Path("runs/a/1/metrics.csv").write_text("step,time/seconds,eval/score\n1,2,x\n")

    ending = command("rl-report", "runs", "runs/a", "--out", "pages/r.html", "--csv", "table.csv")
    assert ending.code == 0
    columns = ("task", "setting", "iqm", "seeds", "unscored", "beats_best")
    assert [[row[name] for name in columns] for row in table()] == [
        ["drone3d env.wind_scale=10.0", "algo.gamma=0.5", "6.0", "5", "0", ""],
        ["drone3d env.wind_scale=10.0", "algo.gamma=0.9", "5.0", "5", "1", "0.4"],
        ["drone3d env.wind_scale=20.0", "ppo", "2.0", "1", "0", ""],
    ]
    page, figures = page_of("pages/r.html")
    for text in (page, ending.out + ending.err):
        assert text.count("Too few seeds") == 1
        assert all(
            word in text
            for word in ("runs/broken", "damaged", "runs/stopped", "interrupted", "1 runs repeat")
        )
    assert "runs/a/1 has no readable rows in metrics.csv" in ending.err
    assert (len(figures), "algo.n_steps" in page) == (2, False)
    assert not re.search(r"""<link|(src|href)=["'](?!#)""", page)


def test_a_setting_with_no_score_has_no_rank_and_the_actions_are_named(command, copy):
    copy("runs/a", 1, eval={"deterministic": False})
    copy("runs/b", None, eval={"deterministic": False}, algo={"gamma": 0.5})
    ending = command("rl-report", "runs", "--csv", "table.csv")
    assert [(row["rank"], row["deterministic"]) for row in table()] == [
        ("1", "False"),
        ("", "False"),
    ]
    for text in (ending.out, page_of()[0]):
        assert ("with sampled actions" in text, bool(re.search(r"#2\b", text))) == (True, False)


@pytest.mark.parametrize(("column", "seconds"), [("time/training_seconds", [3, 5]), ("x", [2, 4])])
def test_curves_by_seconds_leave_out_start_up(copy, column, seconds):
    copy("run", 1)
    header = f"step;time/seconds;time/steps_per_second;{column};eval/score"
    Path("run/metrics.csv").write_text(f"{header}\n100;40;3;3;7\n200;42;50;5;8\n")
    (run,) = read_runs([Path("run")])
    assert run.logged["eval/score"][:, 1].tolist() == seconds


def test_a_stored_config_that_refers_to_itself_is_damaged(copy):
    copy("run", 1)
    Path("run/config.yaml").write_text("env: &env {kwargs: *env}")
    (run,) = read_runs([Path("run")])
    assert (run.status, "refers to itself" in run.problem) == ("damaged", True)


def test_names_from_configs_stay_text(command, copy):
    name = '=cmd|"<script>alert(1)</script>[bold]$x^$'
    copy("one", 1, env={"name": name})
    copy("two", 2, env={"name": name}, init_from="<img src=x>")
    ending = command("rl-report", "one", "two", "--csv", "table.csv")
    page, (figure,) = page_of()
    assert ("<script>al" in page, "<img" in page, "&lt;script&gt;" in page) == (False, False, True)
    assert figure["data"][0]["name"] == "#1 init_from=&lt;img src=x&gt;"
    assert (table()[0]["task"], name in ending.out) == (f"'{name}", True)


def test_the_page_shows_a_collapse_the_losses_and_a_chosen_metric(command, copy):
    copy("runs/a", 400), copy("runs/b", 300, algo={"gamma": 0.5})
    rows = (
        "step,time/steps_per_second,eval/score,train/approx_kl,train/odd\n1,1,410,1,5\n2,1,-7,3,6\n"
    )
    Path("runs/a/metrics.csv").write_text(rows)
    summary = Path("runs/a/summary.json")
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"best_steps": 1}))
    assert "Did you mean train/odd?" in command("rl-report", "runs", "--metric", "train/od").err
    assert command("rl-report", "runs", "--csv", "table.csv", "--metric", "odd").code == 0
    assert (table()[0]["iqm"], table()[0]["last_iqm"]) == ("400.0", "-7.0")
    (figure,) = page_of()[1]
    drawn = {
        figure["layout"][line["yaxis"].replace("y", "yaxis")]["title"]["text"]: line["y"]
        for line in figure["data"]
        if line["name"] == "#1 algo.gamma=0.9"
    }
    assert drawn == {"evaluation score": [410, -7], "train/approx_kl": [1, 3], "train/odd": [5, 6]}
    legend = [line["name"] for line in figure["data"] if line["showlegend"]]
    assert legend == ["#1 algo.gamma=0.9", "#2 algo.gamma=0.5"]


def test_a_search_has_each_key_against_the_score_with_pruned_trials_apart(command, copy):
    for trial, status in enumerate(["finished"] * 4 + ["pruned"]):
        copy(f"runs/{trial}", trial, status, algo={"learning_rate": 10.0**-trial})
    ending = command("rl-report", "runs")
    assert ("left out" in ending.err, "pruned 1 more" in ending.out) == (False, True)
    figure = page_of()[1][1]
    finished, pruned = figure["data"]
    assert (finished["x"], finished["y"]) == ([1e-3, 1e-2, 0.1, 1], [3, 2, 1, 0])
    assert (pruned["x"], figure["layout"]["xaxis1"]["type"]) == ([1e-4], "log")


@pytest.mark.slow
def test_ways_of_training_share_a_task_and_baselines_stand_beside_them(command):
    for algo in ("iddpg", "co_maddpg"):
        train(f"algo={algo} {TINY_SPECTRUM} out=runs/{algo}")
    command("rl-report", "runs", "--csv", "table.csv")
    assert {(row["task"], row["setting"]) for row in table()} == {
        ("spectrum", "iddpg"),
        ("spectrum", "co_maddpg"),
    }
    assert all(
        f"<th>{name}</th>" in Path("report.html").read_text() for name in ("fairness", "rule")
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "Name the run or sweep folders"),
        ("nowhere", "no folder at nowhere"),
        ("empty", "empty holds no runs"),
        ("broken", "No run can be read"),
        ("broken --out broken/summary.json", "must name a .html"),
    ],
)
def test_a_mistake_gets_one_message_and_no_file(command, arguments, words):
    Path("empty").mkdir()
    Path("broken/checkpoints").mkdir(parents=True)
    ending = command("rl-report", *arguments.split())
    assert (ending.code, list(Path().glob("*.html"))) == (2, [])
    assert words in ending.err
