"""`labelsieve events` gives the best present view, and raw files give the same events as the job."""

import csv
import json
from itertools import product

import numpy as np
import pyarrow as pa
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from labelsieve import LabelsieveError, load_model
from labelsieve.schemas.records import Topic
from tests.events.support import SENSOR, START, periods, readings, record, send, taught, write_log, write_readings
from tests.operators.support import as_json, command, words
from tests.support.command import labelsieve

RATTLES = [(220, 222), (250, 254), (300, 330)]


@pytest.fixture
def job(make_job, tmp_path):
    job = taught(make_job, tmp_path)
    send(job, readings(200, 200, RATTLES))
    job.run()
    return job


def test_the_feed_and_the_record_have_whole_events_of_any_length(job, tmp_path):
    expected = [(40, 60), (120, 140), *RATTLES]
    assert periods(record(job)) == expected
    assert periods(job.rows(Topic.EVENTS)) == expected
    assert periods(record(job, "--since", START + 253, "--until", START + 301)) == RATTLES[1:]
    assert periods(record(job, "--since", "2027-01-15 08:05:00", "--until", "2027-01-15")) == RATTLES[2:]
    assert {each["label"] for each in record(job, "--label", "Rattle", "--source", "press")} == {"rattle"}
    assert "Wrote 5 events" in command(job, "events", "--label", "rattle", "--out", tmp_path / "events.csv")
    for flags, cause in {
        ("--label", "hum"): "no class 'hum'",
        ("--source", "lathe"): "no sample of 'lathe'",
        ("--source", "press", "--source", "lathe"): "no sample of 'lathe'",
        ("--since", "soon"): "--since",
        ("--since", "03/04/2027"): "write a time such as",
    }.items():
        with pytest.raises(LabelsieveError, match=cause):
            record(job, *flags)


def test_the_record_follows_labels_names_and_erasures_while_the_feed_stands(job, tmp_path):
    feed = job.rows(Topic.EVENTS)
    command(job, "labels", "import", write_log(tmp_path / "more.csv", [(250, 254, "run"), (360, 362, "jam")]))
    command(job, "classes", "rename", "rattle", "chatter")
    assert periods(record(job), "chatter") == [(40, 60), (120, 140), RATTLES[0], RATTLES[2]]
    assert periods(record(job), "jam") == [(360, 362)]
    assert job.rows(Topic.EVENTS) == feed
    command(job, "labels", "erase", "--source", "press")
    assert record(job) == []


def test_the_record_has_samples_that_only_the_ledger_still_holds(job):
    before = record(job)
    job.topics.rewrite(Topic.SAMPLES, lambda _: b"{}")
    assert record(job) == before


def test_a_file_of_readings_is_cut_by_the_models_own_recipe(job, tmp_path):
    columns = readings(200, 200, RATTLES)
    file = write_readings(tmp_path / "new.csv", columns | {"battery": columns["time"] % 7})
    command(job, "models", "export", "--out", tmp_path / "model")
    command(job, "predict", file, "--raw", "--model", tmp_path / "model", "--events", tmp_path / "events.csv")
    written = csv.DictReader((tmp_path / "events.csv").read_text().splitlines())
    assert periods(each | {name: float(each[name]) for name in ("start", "end")} for each in written) == RATTLES
    model = load_model(tmp_path / "model")
    assert periods(model.events(file, raw=True).to_pylist()) == RATTLES
    assert set(model.table(file, raw=True)["id"].to_pylist()) <= job.standing.keys()
    assert model.predict(pa.table(readings(0, 6, [(2, 4)])), raw=True) == ["run", "rattle", "run"]
    with pytest.raises(LabelsieveError, match="has none of the channels"):
        model.samples({"time": columns["time"], "volts": columns["ax"]})
    channels = {name: columns[name] for name in ("ax", "ay")}
    assert model.table(channels, raw=True, source="press", time=columns["time"]) == model.table(file, raw=True)
    with pytest.raises(LabelsieveError, match=r"^the readings: no column is called time"):
        model.predict(channels, raw=True)


def test_a_holdout_set_of_readings_scores_events_and_guards_them(job, tmp_path):
    rattles = [(start, start + 2) for start in range(1_020, 1_600, 40)]
    file = write_readings(tmp_path / "test.csv", readings(1_000, 600, rattles), "lathe")
    log = write_log(tmp_path / "log.csv", [(1_000, 1_600, "run"), *((*each, "rattle") for each in rattles)], "lathe")
    with pytest.raises(LabelsieveError, match="has no labels"):
        command(job, "holdout", "add", file, "--raw")
    assert "Added 300 samples" in command(job, "holdout", "add", file, "--raw", "--periods", log)
    job.run()
    status = as_json(job, "status")["streams"]["s"]
    good, counts = status["model_version"], status["holdout_events"]["rattle"]
    assert (counts["found"], counts["missed"], counts["false"], counts["border_error"]) == (15, 0, 0, 0)
    assert "rattle events 15 of 15 found, 0.0 false an hour" in words(job, "status")

    command(job, "labels", "import", write_log(tmp_path / "bad.csv", [(0, 200, "rattle"), (200, 400, "run")]))
    job.run()
    status = as_json(job, "status")["streams"]["s"]
    assert status["model_version"] == good < status["newest_version"]
    compared = as_json(job, "models", "compare", good, status["newest_version"])["events"]
    assert compared["first"]["rattle"]["found"] == 15 > compared["second"]["rattle"]["found"]
    assert "false an hour" in words(job, "models", "compare", good, status["newest_version"])
    command(job, "report", "--out", tmp_path / "report.html")
    assert "Events of the holdout set" in (tmp_path / "report.html").read_text()


def test_a_holdout_log_takes_the_flags_about_its_labels_and_times(make_job, tmp_path):
    job, columns = make_job(sensor=SENSOR), readings(0, 10)
    send(job, columns, "lathe")
    job.run()
    file = write_readings(tmp_path / "a.csv", columns | {"time": np.arange(200) * 50})
    (log := tmp_path / "log.csv").write_text("start,end,Failure\n2000,6000,leak")
    flags = "--stream", "s", "--raw", "--periods", log, "--label-column", "Failure", "--time-unit", "ms"
    assert "Added 2 samples" in command(job, "holdout", "add", file, *flags)


@pytest.mark.slow
def test_the_record_counts_the_samples_that_a_version_from_before_their_recipe_leaves_out(job):
    first = as_json(job, "status")["streams"]["s"]["model_version"]
    job.restart(sensor=SENSOR | {"window": 4})
    send(job, readings(400, 100, [(440, 448)]))
    job.run()
    assert periods(record(job))[-2:] == [RATTLES[-1], (440, 448)]
    command(job, "models", "rollback", first)
    assert periods(record(job))[-1] == RATTLES[-1]
    assert "samples that version" in labelsieve("events", "--home", job.settings.home).stderr


@pytest.mark.slow
@pytest.mark.kafka
def test_the_record_reads_a_topic_of_the_users_own_and_nothing_that_was_erased(
    make_job, on_kafka, on_postgres, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    theirs = on_kafka["topic_prefix"] + "theirs"
    fields = {"id": "key", "features": ["heat"], "time": "at", "source": "oven", "label": "state"}
    producer, rng = Producer({"bootstrap.servers": on_kafka["bootstrap_servers"]}), np.random.default_rng(0)
    admin = AdminClient({"bootstrap.servers": on_kafka["bootstrap_servers"]})
    admin.create_topics([NewTopic(theirs, 2)])[theirs].result()
    for oven, second in product("ab", range(120)):
        is_hot = 40 <= second < 60
        row = {"key": f"{oven}{second}", "oven": oven, "at": START + second, "heat": rng.normal(20 * is_hot)}
        producer.produce(theirs, json.dumps(row | {"state": ["cold", "hot"][is_hot] if oven == "a" else None}), oven)
    producer.flush()
    inputs = {"samples": {"topic": theirs, "stream": "s", "fields": fields}}
    job = make_job(inputs=inputs, rate=0, **on_kafka, **on_postgres)
    job.run()
    (tmp_path / "labelsieve.toml").write_text(
        f'[inputs.samples]\ntopic = "{theirs}"\nstream = "s"\n[inputs.samples.fields]\n'
        + "".join(f"{name} = {json.dumps(path)}\n" for name, path in fields.items())
    )
    assert periods(record(job), "hot") == [(40, 59)] * 2
    command(job, "labels", "erase", "--source", "b")
    command(job, "labels", "erase", "--id", "a40")
    assert periods(record(job), "hot") == [(41, 59)]


@pytest.mark.slow
def test_held_out_recordings_that_each_start_at_zero_are_scored_apart(job, tmp_path):
    for start, rattle in {1_000: (1_010, 1_020), 2_000: (2_070, 2_080)}.items():
        columns = readings(start, 100, [rattle]) | {"time": np.arange(2_000) / 20}
        command(job, "holdout", "add", write_readings(tmp_path / "a.csv", columns, "lathe", labels=True), "--raw")
    # The program fits a version before it has read the held-out samples.
    job.restart()
    labelsieve("run", "--until-idle", "--home", job.settings.home)
    counts = as_json(job, "status")["streams"]["s"]["holdout_events"]["rattle"]
    assert (counts["found"], counts["missed"], counts["false"]) == (2, 0, 0)
