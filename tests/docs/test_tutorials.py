"""The README's steps and the Flink tutorial, with the test doing what they leave to a person.

The sensor tutorial is in tests/vendors/test_label_studio.py, which has the server.
"""

import csv
import json
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import openpyxl
import psutil
import pytest
from sklearn.datasets import load_digits

from labelsieve.pipelines.flink.java import NotInstalled, free_port
from tests.docs.pages import FLINK_TUTORIAL, README, ROOT, SENSOR_TUTORIAL, blocks, read, run, share_right, steps
from tests.support.command import json_lines, wait_for
from tests.support.needs import unavailable
from tests.support.servers import assert_all_on_loopback, family
from tools.servers.flink_distribution import flink_home

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def write(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def around_the_person(code):
    """The commands up to the labelling, and those after it."""
    before, command, after = code.partition("labelsieve answers import")
    return before, command + after


def test_the_readme_goes_from_a_file_to_its_predictions(tmp_path):
    pixels, digits = load_digits(return_X_y=True)
    truth = {f"d{n}": str(digit) for n, digit in enumerate(digits[:600])}
    write(tmp_path / "samples.csv", [{"id": name} | dict(enumerate(pixels[n])) for n, name in enumerate(truth)])
    start, import_and_predict = around_the_person(steps(README)[0])

    run(start, tmp_path)
    for _ in range(2):
        write(todo := tmp_path / "todo.csv", [row | {"label": truth[row["sample_id"]]} for row in read(todo)])
        run(import_and_predict + start.splitlines()[-1], tmp_path)
    assert share_right(read(tmp_path / "predictions.csv"), truth) > 0.85


def test_the_readme_goes_from_readings_to_events(tmp_path):
    states = ["idle", "running", "rattling"]
    start, import_and_tail = around_the_person(steps(README)[1])
    run(steps(SENSOR_TUTORIAL)[0] + "mv press.csv readings.csv\n" + start, tmp_path)

    book = openpyxl.load_workbook(todo := tmp_path / "todo.xlsx")
    header, *rows = book.worksheets[0].rows
    time, label = ([cell.value for cell in header].index(name) for name in ("time", "label"))
    for row in rows:
        row[label].value = states[int(float(row[time].value) // 60 % 3)]
    book.save(todo)

    lines = run(import_and_tail, tmp_path).splitlines()
    events = [json.loads(line) for line in lines if line.startswith("{")]
    assert [each["label"] for each in events] == (states * 7)[:20]


@pytest.mark.flink
@pytest.mark.usefixtures("postgres")
def test_a_laptops_labels_serve_on_flink_which_stays_on_loopback_and_stops_whole():
    try:
        flink_home()
    except NotInstalled as error:
        unavailable(str(error))
    on_laptop, publish, use = steps(FLINK_TUTORIAL)
    [(_, make)] = blocks(FLINK_TUTORIAL, "console")
    arguments = shlex.split(re.fullmatch(r'make flink ARGS="(.*)"\n', make)[1])
    arguments += [f"--{name}-port={free_port()}" for name in ("kafka", "postgres", "flink")]

    # PostgreSQL may run as another user, who cannot enter pytest's folders.
    with tempfile.TemporaryDirectory() as name, (log := Path(name, "log")).open("wb") as output:
        (folder := Path(name)).chmod(0o711)
        command = [sys.executable, "-m", "tools.servers", "flink", f"--folder={folder / '.servers'}", *arguments]
        with subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=output) as cluster:
            try:
                run(on_laptop, folder)
                wait_for(lambda: "runs job" in log.read_text() or cluster.poll() is not None, 600, "the job")
                run(publish, folder)

                def predictions():
                    run(f". .servers/env\n{use}", folder)
                    rows = json_lines((folder / "predictions.jsonl").read_text())
                    labelled = {row["id"]: row["label"] for row in rows if row["label"] and "new" in row["batch"]}
                    return len(labelled) == 1_597 and len(read(folder / "todo.csv")) == 32 and labelled

                assert len(set(wait_for(predictions, 240, "predictions and requests").values())) == 10
                assert_all_on_loopback(started := family(cluster))
            finally:
                cluster.send_signal(signal.SIGINT)
                cluster.wait()
                print(log.read_text())
        assert psutil.wait_procs(started, 30)[1] == []
        assert "Stopped. This run: samples 1,797, requests 32" in log.read_text()
