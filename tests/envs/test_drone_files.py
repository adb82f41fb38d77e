"""A user's airframe and path files: reading them, refusing them, and keeping them in a run."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest

import rl_runner
from rl_runner import UserError
from rl_runner.envs.drone.airframe_file import read_airframe
from rl_runner.envs.drone.airframes import AIRFRAMES
from rl_runner.envs.drone.flyable import tabulate_file
from rl_runner.envs.drone.path_file import read_path
from rl_runner.envs.drone.paths import TABLE_RATE
from rl_runner.envs.drone.settings import TrackingSettings
from tests.helpers import TINY_DRONE, train

TIMES = np.arange(0, 12.01, 0.25)
POINTS = np.column_stack([TIMES, 5 + np.cos(TIMES), np.sin(TIMES), 1 + TIMES / 10]).round(3)


def written(points=POINTS, header="t,x,y,z\n", separator=",", end="\n"):
    return header + "".join(separator.join(f"{v:.10g}" for v in row) + end for row in points)


def path_task(text, encoded="utf-8", **settings):
    Path("path.csv").write_bytes(text.encode(encoded))
    return TrackingSettings(trajectory="path.csv", **settings).task()


def airframe(text):
    Path("mine.yaml").write_text(text)
    return TrackingSettings(airframe="mine.yaml").task().frame


def test_a_files_path_is_smooth_through_its_points_and_sets_the_episodes_length():
    task = path_task(written())
    np.testing.assert_allclose(task.table[::25], POINTS[:, 1:], atol=1e-9)
    # The curve stays between its points, so it cuts a peak that lies between two by 1 - cos(1 / 8).
    np.testing.assert_allclose(task.table[25:-25, 1], np.sin(np.arange(25, 1176) / 100), atol=8e-3)
    assert task.episode_steps == 600

    env = gymnasium.make("rl_runner/DroneTrack-v0", trajectory="path.csv", start_distance=0)
    seen, drone = env.reset(seed=0)[0], env.unwrapped.drones[0]
    np.testing.assert_allclose(drone["position"], (6, 0, 1))
    assert np.linalg.norm(seen[24:27]) == pytest.approx(np.hypot(2 * np.sin(0.25), 0.05), abs=1e-3)


def test_a_path_holds_still_between_equal_waypoints():
    table = path_task(written([(0, 0, 0, 1), (2, 0, 0, 1), (4, 1, 0, 1), (6, 1, 0, 1)])).table
    assert table[[100, 300, 500], 0].tolist() == [0, 0.5, 1]


def test_a_finely_sampled_path_is_not_refused_for_its_rounding():
    times = np.arange(0, 7, 0.002)
    lap = np.column_stack([np.cos(2 * np.pi * times / 3.5), np.sin(4 * np.pi * times / 3.5) / 2])
    assert len(path_task(written(np.column_stack([times, lap.round(3), 0 * times]))).table) == 701


SAVED_AS = {
    "European": written(header="\ufeffsep=;\r\nt;x;y;z\r\n", separator=";", end="\r\n").replace(
        ".", ","
    ),
    "title and gaps": written(
        header="Lab flight,,,\n,,,\nTime (s), X [m], Y_m, pos_z\n", end="\n,,,\n"
    ),
    "other units": written(POINTS * (1000, 100, 1000, 1), "t_ms\tx (cm)\ty [mm]\tz\n", "\t"),
    "other columns": written(POINTS[:, [0, 3, 2, 1, 1, 0]], ",z,y,yaw,x,t\n"),
    "clock times": written(POINTS + np.array([1.7e6, 0, 0, 0])),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_path_as_people_save_it_is_the_clean_path(form):
    np.testing.assert_array_equal(path_task(SAVED_AS[form]).table, path_task(written()).table)


def test_a_path_in_another_encoding_needs_its_key():
    with pytest.raises(UserError, match=r"env\.encoding=utf-16"):
        path_task(written(), "utf-16")
    assert path_task(written(), "utf-16", encoding="utf-16").episode_steps == 600


BAD_PATHS = {
    "must rise, but row 4 has 0.25 after 0.5": written(POINTS[[0, 2, 1, 3]]),
    "must rise, but row 3 has 0 after 0": written(POINTS[[0, 0, 1]]),
    "at 6.0 s it needs a thrust": written(POINTS + np.outer(TIMES == 6, (0, 0, 0, -1))),
    "must tilt at": written([(t, 0.04 * np.sin(13 * t), 0, -3.6 * t * t) for t in TIMES / 10]),
    "the columns t, x, y and z.*has t, north, y, z": written(header="t,north,y,z\n"),
    "needs a header": written(header=""),
    "needs a header that names": "",
    r"x \(yd\) has an unknown unit": written(header="t,x (yd),y,z\n"),
    "several columns for x": written(header="t,x,x,z\n"),
    "row 51 of path.csv, y is blank": written() + "13,1,,1\n",
    "row 51 of path.csv, t is 'Total'": written() + "Total,1,1,1\n",
    "at least two points": written(POINTS[:1]),
    "at least 0.4 s": written(POINTS[:2]),
    "milliseconds": written(POINTS * (1000, 1, 1, 1)),
    "more than 15,000 points": written() + "1,1,1,1\n" * 15_000,
}


@pytest.mark.parametrize("message", BAD_PATHS)
def test_a_bad_path_gets_its_cause(message):
    with pytest.raises(UserError, match=message):
        path_task(BAD_PATHS[message])


def test_an_airframe_file_gives_every_constant_or_changes_a_built_in_one():
    usual = AIRFRAMES["hummingbird"]
    lines = [f"{name}: {np.array(value).tolist()}" for name, value in usual._asdict().items()]
    assert airframe("\n".join(lines)) == usual
    changed = airframe("\ufeffbase: hummingbird\r\nmass: 1\r\nthrust: 6e-6")
    assert changed == usual._replace(mass=1.0, thrust=6e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("base: crazyflie\nmass: 30", "cannot lift itself: its four rotors give 0.575 N.*294 N"),
        ("base: crazyflie\nmas: 0.03", "Did you mean mass"),
        ("base: crazyflie\nmass: 30 g", "mass must be a finite number"),
        ("base: crazyflie\nmass: 0.03\nmass: 0.04", "duplicate key"),
        ("base: crazyflie\ninertia: [14, 14, 29]", "each inertia must lie between"),
        ("base: crazyflie\ninertia: [1e-5, 1e-5]", "three numbers"),
        ("base: crazyflie\nrotor_drag: 0.1", "With this rotor_drag"),
        ("mass: 0.03", "lacks arm, inertia, thrust"),
        ("- 1", "key: value"),
    ],
)
def test_a_bad_airframe_gets_its_cause(text, message):
    with pytest.raises(UserError, match=message):
        airframe(text)


def test_a_missing_file_stops_the_command_before_it_writes(command):
    ending = command("rl-train", "env=drone_track", "env.trajectory=my path.csv", "out=run")
    assert (ending.code, Path("run").exists()) == (2, False)
    assert "There is no file at env.trajectory=my path.csv" in ending.err


@pytest.mark.slow
def test_a_run_holds_its_files_contents_and_reads_them_again_only_when_told():
    path_task(written()), airframe("base: hummingbird\nmass: 0.7")
    job = f"env=drone_track env.trajectory=path.csv env.airframe=mine.yaml {TINY_DRONE} algo=ppo"
    trained = train(f"{job} env.vectorize=sync out=run")["eval"]
    Path("mine.yaml").unlink(), Path("path.csv").write_text(written(POINTS[:21]))
    assert rl_runner.evaluate("run", episodes=2) == trained
    again = rl_runner.evaluate("run", "env.trajectory=path.csv episodes=2")
    returns = [result["baselines"]["geometric"]["return_mean"] for result in (again, trained)]
    assert returns[0] / returns[1] == pytest.approx(5 / 12, abs=0.06)
    assert train("resume=run steps=640")["steps"] == 640


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('"t","x","y","z"\n"1",0,0,0,1\n"2",2,1,0,1\n', "Row 2 of path.csv has more cells"),
        ("t,x,y,z\n0,0,0,1\n2,1,5,0,1\n4,1,1,1\n", "Row 3 of path.csv has more cells"),
        ("0,0,1,0\n1,0,1,0.5\n", "needs a header"),
    ],
)
def test_columns_that_may_have_shifted_are_refused(text, words):
    Path("path.csv").write_text(text)
    with pytest.raises(UserError, match=words):
        read_path(Path("path.csv"), "utf-8", None)


def test_a_typographic_minus_is_read_and_a_remark_beside_a_row_is_ignored():
    Path("path.csv").write_text("t,x,y,z\n0,0,0,1,start\n2,1,\u22120.75,1,\n", "utf-8")
    assert read_path(Path("path.csv"), "utf-8", None) == "0 0 0 1;2 1 -0.75 1"


def test_a_path_stays_between_its_neighbouring_points():
    random = np.random.default_rng(0)
    times = np.r_[0, random.choice([0.5, 2, 10], 12).cumsum()]
    points = np.column_stack([times, random.normal(size=(13, 3))])
    table = tabulate_file(";".join(" ".join(map(str, point)) for point in points))
    row = np.searchsorted(times, np.arange(len(table)) / TABLE_RATE, "right").clip(max=12)
    ends = np.stack([points[row - 1, 1:], points[row, 1:]])
    assert (ends.min(0) - 1e-9 <= table).all()
    assert (table <= ends.max(0) + 1e-9).all()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("top_speed: 14000", "could lift 890 times its weight"),
        ('mass: "0.62"', "Remove its quotes"),
        ("mass:\u00a00.62", "Line 2 of own.yaml has a no-break space"),
        ("inflow: \u22120.1", "MINUS SIGN"),
    ],
)
def test_a_mistake_that_the_eye_misses_is_named(line, words):
    Path("own.yaml").write_text(f"base: hummingbird\n{line}\n", "utf-8")
    with pytest.raises(UserError, match=words):
        read_airframe(Path("own.yaml"))
