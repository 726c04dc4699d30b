"""Stretches out to a spreadsheet, periods back in, and what `status` says of them."""

import base64
import datetime
import io
import json

import openpyxl
import pytest
from PIL import Image

from labelsieve.features.previews.stretch_picture import MOST_HEIGHT, SCALE, Times, stretch_picture
from tests.periods.support import SENSOR, START, answer, import_periods, labels_by_time, mark_all, send_readings
from tests.vendors.support import command
from tests.vendors.test_spreadsheets import read_csv, write_csv


@pytest.fixture
def job(make_job):
    job = make_job(sensor=SENSOR, max_labels=1)
    send_readings(job, 300)
    job.run()
    return job


def exported_row(job, path, *flags):
    command(job, "requests", "export", path, *flags)
    [row] = read_csv(path)
    return row


def imported(job, path, rows, *flags):
    done = command(job, "answers", "import", write_csv(path, rows), *flags)
    job.run()
    assert not job.dead_letters
    return done.stdout + done.stderr


def labels_in_order(job):
    return [label for _, label in sorted(labels_by_time(job).items())]


def test_a_label_alone_is_for_the_picked_window(job, tmp_path):
    row, [request] = exported_row(job, tmp_path / "a.csv"), job.open_requests
    assert datetime.datetime.fromisoformat(row["shown_to"]).timestamp() == request["end"]
    imported(job, tmp_path / "a.csv", [row | {"label": "hum"}])
    assert labels_by_time(job) == {request["time"] - START: "hum"}
    # The request's own record has its stretch under `start` and `end`.
    imported(job, tmp_path / "b.csv", [request | {"label": "rattle"}])
    assert labels_by_time(job) == {request["time"] - START: "rattle"}


def test_rows_make_one_answer_and_an_old_sheet_undoes_no_correction(job, tmp_path):
    path = tmp_path / "a.csv"
    row = exported_row(job, path, "--time-zone", "Asia/Kolkata", "--annotator", "ann")
    first = datetime.datetime.fromisoformat(row["shown_from"])
    added = dict.fromkeys(row, "") | {"request_id": row["request_id"]}

    def after(seconds, form):
        return format(first + datetime.timedelta(seconds=seconds), form)

    old = [
        row | {"start": row["shown_from"], "end": after(4, "%I:%M:%S %p"), "label": "hum"},
        added | {"start": "4", "end": after(10, "%d/%m/%Y %H:%M:%S"), "label": "rattle"},
    ]
    write_csv(path, old)
    assert "not yet imported" in command(job, "requests", "export", path, fails=True).error
    assert imported(job, path, old) == "1 answer imported with 2 periods.\n"
    assert labels_in_order(job) == ["hum"] * 2 + ["rattle"] * 3
    assert "1 already imported" in imported(job, path, old)

    imported(job, path, [old[0], old[1] | {"end": "6"}])
    assert "since been corrected to other periods" in imported(job, path, old)
    assert labels_in_order(job) == ["hum"] * 2 + ["rattle"]
    imported(job, path, old, "--revert")
    assert len(labels_in_order(job)) == 5

    counts = json.loads(command(job, "status", "--json").stdout)["streams"]["s"]
    assert (counts["answers_with_periods"], counts["periods_drawn"]) == (3, 6)
    assert "6 drawn in 3 answers" in command(job, "status").stdout


def test_a_row_added_above_the_exported_one_belongs_to_the_same_answer(job, tmp_path):
    row = exported_row(job, tmp_path / "a.csv", "--annotator", "ann")
    added = dict.fromkeys(row, "") | {"request_id": row["request_id"], "start": "0E+00", "end": "4", "label": "hum"}
    said = imported(job, tmp_path / "a.csv", [added, row | {"start": "4", "end": "6", "label": "rattle"}])
    assert (said, labels_in_order(job)) == ("1 answer imported with 2 periods.\n", ["hum", "hum", "rattle"])


def test_one_bad_row_holds_back_its_whole_answer(job, tmp_path):
    row = exported_row(job, tmp_path / "a.csv")
    good = row | {"start": "0", "end": "4", "label": "hum"}
    for cells, cause in [
        ({"end": "soon"}, "line 3: rejected: cannot read 'soon'"),
        ({"end": ""}, "needs both a start and an end"),
        ({"label": ""}, "but no label"),
        ({"start": "6"}, "ends before it starts"),
        ({"start": "03:00", "end": "03:01"}, "outside the request's stretch"),
    ]:
        path = write_csv(tmp_path / "b.csv", [good, good | cells])
        assert cause in command(job, "answers", "import", path, fails=True).stderr


def test_a_workbook_shows_the_stretch_and_takes_date_cells(job, tmp_path):
    command(job, "requests", "export", path := tmp_path / "a.xlsx")
    book, [request] = openpyxl.load_workbook(path), job.open_requests
    [picture] = book.active._images
    assert picture.width > 800
    cells = {head.value: cell for head, cell in zip(*book.active.rows, strict=True)}
    first = datetime.datetime.fromtimestamp(request["start"], datetime.UTC).replace(tzinfo=None)
    cells["start"].value, cells["start"].number_format = first, "yyyy-mm-dd hh:mm:ss"
    cells["end"].value, cells["end"].number_format = (first + datetime.timedelta(seconds=6)).time(), "hh:mm:ss"
    cells["label"].value = "hum"
    book.save(path)
    command(job, "answers", "import", path)
    job.run()
    assert labels_in_order(job) == ["hum"] * 3


def test_many_channels_and_frames_fit_in_a_row():
    channels = [{"name": f"c{n}", "values": [n, 1.0] if n else []} for n in range(25)]
    Image.new("RGB", (40, 30), "red").save(content := io.BytesIO(), "PNG")
    uri = f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
    frames = [{"time": n, "uri": uri} for n in range(41)]
    for shown in {"times": [0, 1], "channels": channels}, {"frames": frames}:
        picture = stretch_picture({"window_end": 2} | shown, Times(0, 41, 1))
        assert MOST_HEIGHT / 2 < picture.height / SCALE <= MOST_HEIGHT
    assert stretch_picture({"window_end": 0, "frames": [{"time": 0, "uri": "a.jpg"}]}, Times(0, 1, 0)) is None


@pytest.mark.slow
def test_a_wrong_period_is_doubted_once_and_a_review_keeps_the_other_periods(make_job, tmp_path):
    job, path = make_job(sensor=SENSOR, max_labels=1, surroundings=5), tmp_path / "review.csv"
    send_readings(job, 40)
    job.run()
    [request] = job.open_requests
    answer(job, request, periods=[{"start": request["start"], "end": request["end"], "label": "rattle"}])
    send_readings(job, 640, START + 80)
    job.run()
    import_periods(job, *((at, at + 40, ("hum", "rattle")[at // 40 % 2]) for at in range(80, 720, 40)))
    job.run()
    before = labels_by_time(job)
    doubts = list(map(json.loads, command(job, "answers", "doubts", "--json", "--out", path).stdout.splitlines()))
    assert [row.get("from_period", False) for row in doubts if row["given"] == "rattle"] in (
        [True, False],
        [False, True],
    )

    [row] = read_csv(path)
    imported(job, path, [row | {"label": "hum"}])
    assert labels_by_time(job) == before | {request["time"] - START: "hum"}
    imported(job, path, [row | {"label": "idle"}])
    assert "1 passed over" in imported(job, path, [row | {"label": "hum"}])
    assert labels_by_time(job) == before | {request["time"] - START: "idle"}


@pytest.mark.parametrize("keep_labelled_mb", [1e-6, 64])
def test_status_asks_only_for_the_readings_that_a_new_recipe_lacks(make_job, tmp_path, keep_labelled_mb):
    job = make_job(sensor=SENSOR, max_labels=2, keep_labelled_mb=keep_labelled_mb)
    send_readings(job, 300)
    job.run()
    mark_all(job)
    job.restart(sensor=SENSOR | {"window": 4})
    send_readings(job, 20, START + 1_000)
    job.run()
    said = " ".join(command(job, "status").stdout.split())
    listed = command(job, "labels", "export", "--missing-features", tmp_path / "a.csv").stdout
    is_kept = keep_labelled_mb > 1
    assert ("Publish those readings again" not in said) == is_kept
    assert listed.startswith("Wrote 0 labels") == is_kept
    assert not is_kept or "newest extractor" not in said
