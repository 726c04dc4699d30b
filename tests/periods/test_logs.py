"""Logs as people keep them, through `labels import` and `labels export --periods`."""

import csv
import datetime
import json
from collections import Counter
from functools import partial
from types import SimpleNamespace

import pytest
from openpyxl import Workbook

from labelsieve import LabelsieveError
from labelsieve.datasets.columns import Columns
from labelsieve.vendors.answer_files import read_file_labels
from tests.periods.support import SENSOR, START, exported, labels_by_time, mark_all, send_readings
from tests.support.servers import environment
from tests.vendors.support import command

HEADER = "source,start,end,label\n"
DAY = 1_741_046_400
"""4 March 2025."""
RANGE = {"start": "2025-03-04 00:00:01", "end": "2025-03-04 00:00:06", "instant": False, "timeserieslabels": ["hum"]}


def clock(seconds):
    return f"2027-01-15 08:{seconds // 60:02}:{seconds % 60:02}"


def log_of(tmp_path, *rows, source="press"):
    lines = [f"{source},{clock(start)},{'' if end is None else clock(end)},{label}\n" for start, end, label in rows]
    (path := tmp_path / "log.csv").write_text(HEADER + "".join(lines))
    return path


def periods_of(job, path):
    command(job, "labels", "export", "--periods", path)
    return list(csv.DictReader(path.read_text().splitlines()))


def periods_in(path, **columns):
    return [(*period[:3], given.label) for _, given, period in read_file_labels(path, Columns(**columns))]


@pytest.fixture
def job(make_job):
    job = make_job(sensor=SENSOR, rate=0)
    send_readings(job, 120)
    job.run()
    return job


@pytest.mark.parametrize(
    ("name", "text", "period"),
    [
        ("a.csv", HEADER + "p,2025-03-04,2025-03-05,hum", ("p", DAY, DAY + 2 * 86_400)),
        ("a.csv", HEADER + "p,4 March 2025,4 March 2025,hum", ("p", DAY, DAY + 86_400)),
        ("a.csv", HEADER + "p,2025-03-04,2025-03-05 00:00,hum", ("p", DAY, DAY + 86_400)),
        ("a.csv", HEADER + "p,2025-03-04,ongoing,hum", ("p", DAY, float("inf"))),
        ("a.csv", "Date;From;To;Class\n04.03.2025;0:01;0:02;hum", (None, DAY + 60, DAY + 120)),
        ("a.csv", "Start date,End date,label\n2025-03-04,2025-03-04,hum", (None, DAY, DAY + 86_400)),
        ("a.txt", "0.500000\t6.000000\thum\n\\\t100.0\t200.0\n", (None, 0.5, 6)),
        (
            "a.json",
            json.dumps([{"id": 1, "data": {"source": "p"}, "annotations": [{"result": [{"value": RANGE}]}]}]),
            ("p", DAY + 1, DAY + 6),
        ),
        ("a.json", json.dumps([{"id": 1, "annotation_id": 2, "label": [RANGE]}]), (None, DAY + 1, DAY + 6)),
    ],
)
def test_the_forms_of_a_log_are_read(tmp_path, name, text, period):
    (tmp_path / name).write_text(text)
    assert periods_in(tmp_path / name) == [(*period, "hum")]


def test_a_date_that_lost_its_format_is_a_whole_day_too(tmp_path):
    (tmp_path / "a.csv").write_text(HEADER + "p,45720,45720,hum")
    assert periods_in(tmp_path / "a.csv", time_unit="excel") == [("p", DAY, DAY + 86_400, "hum")]


def test_a_whole_day_follows_the_zone_and_a_workbook_s_format(tmp_path):
    book, day = Workbook(), datetime.date(2025, 10, 26)
    for row in (["start", "end", "label"], [day, day, "long"], [day, datetime.datetime(2025, 10, 27), "long"]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert [end - start for _, start, end, _ in periods_in(tmp_path / "a.xlsx", time_zone="Europe/Berlin")] == [
        25 * 3_600
    ] * 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + "p,2025-03-04 10:00,soon,hum", "line 2: the end cannot be read"),
        (HEADER + "p,,2025-03-04 10:00,hum", "line 2: the start is blank"),
        (HEADER + "p,5,4,hum", "ends before it starts"),
        ("when,label\n5,hum", "`start` and `end`"),
        ("request_id,sample_id,start,end,label\nr1,a,1,2,hum", "`answers import` takes"),
        ("annotation_id,sample_id,label,regions\n1,a,hum,[{}]", "full JSON export"),
        ("annotation_id,sample_id,regions\n1,a,[{}]", "full JSON export"),
    ],
)
def test_a_log_that_is_unclear_is_refused(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(LabelsieveError, match=cause):
        read_file_labels(tmp_path / "a.csv")


def test_overlaps_instants_and_open_ends_label_the_windows_at_once(job, tmp_path):
    rows = [(20, 30, "leak"), (0, 60, "running"), (71, 71, "knock")]
    done = command(job, "labels", "import", log_of(tmp_path, *rows, (100, None, "worn")))
    assert (done.stdout, done.stderr) == ("4 periods imported. 41 labels set.\n", "")
    assert Counter(labels_by_time(job).values()) == {"running": 25, "leak": 5, "knock": 1, "worn": 10}

    send_readings(job, 20, START + 120)
    job.run()
    assert len(labels_by_time(job)) == 41
    command(job, "labels", "import", log_of(tmp_path, *rows, (100, 110, "worn")))
    assert Counter(labels_by_time(job).values()) == {"running": 25, "leak": 5, "knock": 1, "worn": 5}


def test_periods_that_label_nothing_are_named(job, tmp_path):
    said = command(job, "labels", "import", log_of(tmp_path, (0, 10, "hum"), (5, None, "worn"), source="pres")).stderr
    assert "line 2: no sample from 2027-01-15 08:00:00+00:00" in said
    assert "has no source 'pres', only 'press'" in said
    assert "line 3: no reading since" in said
    said = command(job, "labels", "import", log_of(tmp_path, (0, 10, "hum")), "--time-zone", "+01:00").stderr
    assert "those of 'press' run from 2027-01-15 08:00:00+00:00 to 2027-01-15 08:02:00+00:00" in said


def test_a_log_with_no_source_needs_one_once_there_are_several(job, tmp_path):
    (path := tmp_path / "log.csv").write_text(f"start,end,label\n{clock(0)},{clock(10)},hum\n")
    assert "5 labels set" in command(job, "labels", "import", path).stdout
    send_readings(job, 20, source="mill")
    job.run()
    assert "'mill', 'press'; give --source" in command(job, "labels", "import", path, fails=True).error
    assert "5 labels set" in command(job, "labels", "import", path, "--source", "mill").stdout


def test_a_log_may_come_before_the_ledger(make_job, tmp_path):
    early = SimpleNamespace(settings=SimpleNamespace(home=tmp_path / "home"))
    done = command(early, "labels", "import", log_of(tmp_path, (0, 40, "hum"), (40, 80, "rattle")), "--stream", "s")
    assert "2 periods hold no sample yet" in done.stderr
    job = make_job(sensor=SENSOR, rate=0)
    send_readings(job, 120)
    job.run()
    assert Counter(labels_by_time(job).values()) == {"hum": 20, "rattle": 20}
    assert job.versions


def test_exported_periods_are_taken_again_and_retracted_by_id(make_job, tmp_path):
    job, path = make_job(sensor=SENSOR, max_labels=1), tmp_path / "periods.csv"
    send_readings(job, 300)
    job.run()
    mark_all(job)
    bought = labels_by_time(job)
    command(job, "labels", "import", log_of(tmp_path, (0, 300, "running")))
    rows = periods_of(job, path)
    assert {row["origin"] for row in rows} == {"bought", "imported"}
    [logged] = [row for row in rows if row["origin"] == "imported"]
    assert (logged["source"], logged["start"], logged["label"]) == ("press", clock(0) + "+00:00", "running")
    assert f"0 periods imported, {len(rows)} already there" in command(job, "labels", "import", path).stdout

    command(job, "answers", "retract", "--id", logged["id"])
    assert labels_by_time(job) == bought
    assert periods_of(job, path) == [row for row in rows if row is not logged]

    send_readings(job, 300, stream="other")
    job.run()
    command(job, "labels", "import", path, "--stream", "other")
    copied = [row for row in exported(job) if row["stream"] == "other"]
    assert {row["time"] - START: row["label"] for row in copied} == bought


def test_sets_take_every_period_over_a_window(make_job, tmp_path):
    job, path = make_job(sensor=SENSOR, rate=0, tasks={"default": {"multi_label": True}}), tmp_path / "periods.csv"
    send_readings(job, 20)
    job.run()
    command(job, "labels", "import", log_of(tmp_path, (0, 2, "leak"), (0, 4, "running")))
    assert labels_by_time(job) == {0: ["leak", "running"], 2: ["running"]}
    assert [row["label"] for row in periods_of(job, path)] == ['["running"]', '["leak"]']
    assert "2 already there" in command(job, "labels", "import", path).stdout


@pytest.mark.kafka
@pytest.mark.postgres
@pytest.mark.slow
def test_a_log_outlives_the_recipe_on_kafka_and_postgres(make_job, on_kafka, on_postgres, tmp_path):
    job = make_job(sensor=SENSOR, rate=0, **on_kafka, **on_postgres)
    run = partial(command, job, env=environment(**on_kafka, **on_postgres))
    send_readings(job, 120)
    job.run()
    assert "40 labels set" in run("labels", "import", log_of(tmp_path, (0, 40, "hum"), (80, None, "rattle"))).stdout
    job.restart(sensor=SENSOR | {"window": 4})
    send_readings(job, 20, START + 1_000)
    job.run()
    assert "2 periods" in run("labels", "export", "--periods", tmp_path / "a.csv").stdout
    assert json.loads(run("status", "--json").stdout)["streams"]["s"]["labels_without_features"] == 0
