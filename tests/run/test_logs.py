"""A run's logs carry on after a spreadsheet, an editor or a crash has been at them."""

import shutil
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rl_runner.run.output.logs import TensorBoardWriter
from rl_runner.run.output.metrics_csv import CsvWriter, read_metrics
from tests.helpers import rows_of, summary_of, train

METRICS = Path("metrics.csv")
ROWS = [
    {"step": 512, "time/seconds": 0.5, "loss": -1e-05},
    {"step": 1024, "time/seconds": 1.25, "loss": 2, "eval/score": 1234.5},
]
OURS = "step,time/seconds,loss,eval/score\r\n512,0.5,-1e-05,\r\n1024,1.25,2,1234.5\r\n"
RESAVED = {
    "byte-order mark": OURS.encode("utf-8-sig"),
    "UTF-16 with tabs": OURS.replace(",", "\t").encode("utf-16"),
    "decimal comma": OURS.replace(",", ";").replace(".", ",").encode(),
    "empty rows": OURS.replace("\r\n", "\n,,,\n\n").encode(),
    "no last newline": OURS.strip().replace("\r\n", "\r").encode(),
    "quoted commas": b'step,time/seconds,loss,eval/score\n512,"0,5","-1,00E-05"\n'
    b'"1.024","1,25",2,"1.234,5"\n',
    "titled, sorted and grouped": b"Caf\xe9\nsep=;\nstep;time/seconds;loss;eval/score;\n"
    b"1,024;1.25;2;1,234.50;good\n512;0.5;-1E-05;;\nTotal;1.75;;\n",
    "while the run wrote": b"step;time/seconds;loss;eval/score\n512;0,5;-1e-05;\n"
    b"1024,1.25,2,1234.5\r\n",
}


@pytest.mark.parametrize("form", RESAVED)
def test_a_resaved_file_is_read_and_continued(form):
    METRICS.write_bytes(RESAVED[form])
    assert read_metrics(METRICS) == ROWS
    CsvWriter(METRICS, from_step=1024).write(1536, {"loss": 3})
    assert METRICS.read_bytes() == f"{OURS}1536,,3,\r\n".encode()
    assert [path.read_bytes() for path in Path().glob("metrics.*.csv")] == [RESAVED[form]]


@pytest.mark.parametrize("tail", ["", "15", "1536,1.5,", "\0" * 99, "1536,2.5,1,\r\n"])
def test_what_a_kill_leaves_is_dropped_quietly(tail, caplog):
    METRICS.write_bytes(f"{OURS}{tail}".encode())
    CsvWriter(METRICS, from_step=1024)
    assert (METRICS.read_bytes(), caplog.text) == (OURS.encode(), "")


def test_a_metrics_name_may_hold_a_separator():
    writer = CsvWriter(METRICS, from_step=0)
    writer.write(1, {"a;b|c,d": 0.5})
    writer.write(2, {"e": 1.5})
    assert read_metrics(METRICS) == [{"step": 1, "a;b|c,d": 0.5}, {"step": 2, "e": 1.5}]


def test_a_file_that_is_no_table_is_kept_aside(caplog):
    METRICS.write_bytes(content := bytes(range(256)))
    CsvWriter(METRICS, from_step=1024).write(1536, {"loss": 3})
    assert read_metrics(METRICS) == [{"step": 1536, "loss": 3}]
    (copy,) = Path().glob("metrics.*.csv")
    assert copy.read_bytes() == content
    assert copy.name in caplog.text


@pytest.mark.parametrize("tail", [b"\x09\0\0", b"\0" * 64, b"\x04" + b"\0" * 11 + b"\xff" * 8])
def test_a_torn_tensorboard_file_is_cut_back_to_its_whole_records(tail):
    writer = TensorBoardWriter(Path("events"), from_step=0)
    writer.write(1, {"loss": 1.0})
    writer.close()
    (first,) = Path("events").iterdir()
    whole = first.read_bytes()
    first.write_bytes(whole + tail)
    writer = TensorBoardWriter(Path("events"), from_step=1)
    writer.write(2, {"loss": 2.0})
    writer.close()
    assert first.read_bytes() == whole
    assert [event.step for event in EventAccumulator("events").Reload().Scalars("loss")] == [1, 2]


def test_a_finished_run_is_extended_after_a_spreadsheet_saved_its_log(drone_run):
    log = shutil.copytree(drone_run, Path("run")) / "metrics.csv"
    log.write_text(log.read_text().replace(",", ";").replace(".", ","), "utf-8-sig")
    train("resume=run steps=640")
    assert rows_of("run")[:-1] == rows_of(drone_run)
    assert read_metrics(log)[-1]["time/training_seconds"] == summary_of("run")["training_seconds"]
