"""What a release stored opens whole in every later one.

Each archive is a job's home, with a dump of its ledger if that was on PostgreSQL.
When a format changes, add one with `python -m tests.formats.test_released_formats NAME`,
and leave the older ones as they are.
"""

import json
import sqlite3
import sys
import tarfile
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pyarrow as pa
import pytest

from labelsieve import LabelsieveError, Settings, load_model
from labelsieve.monitoring.overview import read_overview
from labelsieve.schemas.clock import seconds_of
from labelsieve.schemas.records import Topic
from tests.operators.support import as_json, command
from tests.support.data import blobs
from tests.support.job import Job
from tests.support.labels import exported

HERE = Path(__file__).parent
SETTINGS = {"rate": 0.2, "keep_versions": 2, "expire_after": 1e9}

RECORD = (
    *("samples", "answered", "skipped", "pending", "disputed", "labels", "labels_bought", "cost", "model_version"),
    *("paused", "pinned", "audit_accuracy"),
)


def scene(first, count=60):
    samples, truth = blobs(count, first=first, source="camera")
    return [each | {"time": first + n, "links": [f"s{n}"]} for n, each in enumerate(samples)], truth


def contents(job):
    return {
        "predictions": job.predictions,
        "open": job.open_requests,
        "versions": [note for note, _ in job.ledger.versions("s")],
        "dead letters": job.dead_letters,
        "statuses": job.stats().statuses,
    }


def unpack(archive, home):
    with tarfile.open(archive) as files:
        files.extractall(home, filter="data")
    return json.loads((home / "expected.json").read_text())


def as_stored(found, stored):
    """Without the fields that records have gained since."""
    if not isinstance(found, list):
        return found
    return [{name: row.get(name) for name in old} for row, old in zip(found, stored, strict=True)]


@pytest.mark.parametrize("archive", sorted(HERE.glob("*.tar.xz")), ids=lambda path: path.name)
def test_a_stored_job_opens_predicts_the_same_and_goes_on(archive, tmp_path, make_job, request, monkeypatch):
    stored, place = unpack(archive, tmp_path / "home"), {}
    if (dump := tmp_path / "home" / "ledger.sql").exists():
        place = request.getfixturevalue("on_postgres")
        monkeypatch.setenv("LABELSIEVE_LEDGER", place["ledger"])
        with psycopg.connect(place["ledger"]) as connection:
            connection.execute(dump.read_text())
    job = make_job(**SETTINGS, **place)
    for name, found in contents(job).items():
        assert as_stored(found, stored["contents"][name]) == stored["contents"][name]
    predictor = load_model(None if place else job.settings.home)
    assert predictor.probabilities(stored["probe"]).ravel().tolist() == pytest.approx(stored["probabilities"], abs=1e-4)

    job.answer(job.open_requests, stored["truth"])
    job.publish(stored["last batch"], "again")
    job.run()
    assert (job.stats().pending, job.stats().samples, job.stats().fit_error) == (0, 180, None)
    assert job.versions[-1]["human_labels"] == job.stats().spent


def test_a_stream_of_an_earlier_release_is_fitted_anew_once(tmp_path, make_job):
    stored, job = unpack(HERE / "format-2.tar.xz", tmp_path / "home"), make_job(**SETTINGS)
    old = load_model(job.settings.home)
    assert old.table(stored["probe"])["novelty"].null_count == len(stored["probe"])
    for _ in range(2):
        job.run()
        new = load_model(job.settings.home)
        assert (new.version, new.table(stored["probe"])["novelty"].null_count) == (old.version + 1, 0)


def test_a_stream_of_format_3_is_fitted_anew_before_it_scores_and_its_version_stays_the_same(tmp_path, make_job):
    """Its labels came in four runs of 25, two of each class."""
    stored = unpack(HERE / "tables" / "format-3.tar.xz", tmp_path / "home")
    job, probe = make_job(**stored["settings"]), pa.table(stored["probe"])
    old = load_model(job.settings.home, stream="s").version
    job.publish([{"id": f"new {n}", "features": row} for n, row in enumerate(probe.to_pylist())])
    job.run()
    assert [row["model_version"] for row in job.predictions if row["id"].startswith("new")] == [old + 1] * len(probe)
    found = load_model(job.settings.home, stream="s", version=old).probabilities(probe)
    assert found.ravel().tolist() == pytest.approx(stored["probabilities"], abs=1e-5)

    # The stored labels count as runs too, so that the balanced objective finds 2·√25 labels of each class.
    job.restart(objective="balanced")
    job.publish([{"id": "late", "features": probe.to_pylist()[0], "label": "a"}], "late")
    job.run()
    [task] = load_model(job.settings.home, stream="s").model.tasks.values()
    assert 1 / task.class_factors == pytest.approx([11, 10])


def test_a_column_of_format_3_is_refused_as_onnx_only_if_it_hashes_categories(tmp_path, make_job):
    """The stream `machines` has met more categories than its column had room to name."""
    job = make_job(**unpack(HERE / "tables" / "format-3.tar.xz", tmp_path / "home")["settings"])
    export = "models", "export", "--format", "onnx", "--out", tmp_path / "m.onnx", "--stream"
    with pytest.raises(LabelsieveError, match="'machine' was stored by an earlier release"):
        command(job, *export, "machines")
    assert not (tmp_path / "m.onnx").exists()
    command(job, *export, "s")
    assert (tmp_path / "m.onnx").exists()


def test_a_job_that_commands_have_edited_keeps_its_labels_and_its_record(tmp_path, make_job):
    """It had imports, retractions, an erasure, class edits, a removal, a tie, sets, a pause and a rollback."""
    stored = unpack(HERE / "edited" / "format-2.tar.xz", tmp_path / "home")
    job = make_job(**stored["settings"])
    assert exported(job) == stored["labels"]
    assert as_stored(job.open_requests, stored["open"]) == stored["open"]
    status = as_json(job, "status")["streams"]
    assert status.keys() == stored["status"].keys()
    for stream, old in stored["status"].items():
        assert {name: status[stream][name] for name in RECORD} == {name: old[name] for name in RECORD}
        found = load_model(job.settings.home, stream=stream).probabilities(stored["probe"])
        assert found.ravel().tolist() == pytest.approx(stored["probabilities"][stream], abs=1e-4)

    late = next(each for each in stored["open"] if each["stream"] == "s")
    job.answer([late], {late["sample_id"]: "ant"})
    command(job, "backfill")
    before = len(job.predictions)
    job.run()
    assert exported(job).pop(late["sample_id"])["label"] == "emmet"
    assert {name: row for name, row in exported(job).items() if name != late["sample_id"]} == stored["labels"]
    assert stored["erased"] not in {row["id"] for row in job.predictions[before:]}
    assert {row["stream"] for row in job.predictions[before:]} == status.keys()
    assert job.dead_letters == []


def test_the_money_that_a_stored_job_spent_still_counts_against_its_month(tmp_path, make_job):
    unpack(HERE / "edited" / "format-2.tar.xz", tmp_path / "home")
    assert read_overview(make_job().ledger, seconds_of("2027-01-20T12:00:00Z")).spent_this_month == 34.5


def test_a_stream_of_readings_goes_on_with_its_open_window_and_the_channels_of_its_labels(tmp_path, make_job):
    """One source had an extra channel, which made a second extractor. Now every reading has it."""
    stored = unpack(HERE / "readings" / "format-3.tar.xz", tmp_path / "home")
    job = make_job(**stored["settings"] | {"rate": 0})
    before = job.stats()
    job.send(Topic.READINGS, stored["next"])
    job.run()
    job.send(Topic.READINGS, *stored["sent"])
    job.run()
    status = as_json(job, "status")["streams"]["s"]
    assert (status["recipe"]["channels"], job.stats().widths.keys()) == (["rpm", "temp"], before.widths.keys())
    assert (before.samples, status["samples"], job.dead_letters) == (43, 63, [])
    assert (before.readings, status["readings"], status["open_readings"]) == (867, 867 + 393 + 807, 0)
    assert all(row["label"] for row in job.standing.values() if row["source"] == "fan")


def test_stored_labels_of_windows_become_periods_that_outlive_the_window(tmp_path, make_job):
    stored = unpack(HERE / "readings" / "format-3.tar.xz", tmp_path / "home")
    job = make_job(**stored["settings"] | {"rate": 0})
    job.run()
    old, window = exported(job), job.settings.for_stream("s").sensor.window
    job.restart(streams={"s": {"sensor": {"window": window / 2, "features": "statistics"}}}, sensor=None)
    job.run()
    # The readings of two of them were read again, for the window that the old job had left open.
    assert (job.ledger.stream("s").stats.periods.without_readings, len(old)) == (20, 22)
    job.send(Topic.READINGS, *stored["sent"])
    job.run()
    new = {(row["source"], row["time"], row["label"]) for name, row in exported(job).items() if name not in old}
    assert new == {(row["source"], row["time"] + n * window / 2, row["label"]) for row in old.values() for n in (0, 1)}
    assert job.ledger.stream("s").stats.periods.without_readings == 0


def test_only_run_and_migrate_migrate_and_never_under_a_live_job(tmp_path):
    unpack(HERE / "format-2.tar.xz", tmp_path)
    old = SimpleNamespace(settings=Settings(home=tmp_path))
    for name in ("status", "pause", "report"):
        with pytest.raises(LabelsieveError, match="labelsieve migrate"):
            command(old, name)

    def note(*, reading):
        """What a job of any release writes while it runs, and when it stops."""
        with closing(sqlite3.connect(tmp_path / "ledger.db")) as ledger, ledger:
            ledger.execute("UPDATE partitions SET reading = ?, read_at = ?", [reading, time.time()])

    note(reading=True)
    threading.Timer(0.5, note, kwargs={"reading": True}).start()
    with pytest.raises(LabelsieveError, match="earlier release is running"):
        command(old, "migrate")
    note(reading=False)
    assert "now up to date" in command(old, "migrate")
    assert as_json(old, "status")["streams"]["s"]["samples"] == 180


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, tarfile.open(HERE / f"{sys.argv[1]}.tar.xz", "x:xz") as packed:
        made = Job(Path(folder), **SETTINGS)
        made.learn(*scene(0))
        made.learn(*scene(60), batch="second")
        (unanswered, labels), probe = scene(120), scene(1_000, 5)[0]
        made.publish([*unanswered, {"id": "no features"}], "third")
        made.run()
        chances = load_model(folder).probabilities(probe).ravel().tolist()
        expected = {"contents": contents(made), "probe": probe, "probabilities": chances, "truth": made.truth | labels}
        made.close()
        (Path(folder) / "expected.json").write_text(json.dumps(expected | {"last batch": unanswered}))
        for path in Path(folder).iterdir():
            packed.add(path, path.name)
