"""Raw readings become the same samples however they are sent, and whatever happens to the job."""

import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from kafka import KafkaAdminClient, KafkaProducer
from openpyxl import load_workbook

from labelsieve import Publisher, SensorFeatures
from labelsieve.schemas.clock import rfc3339
from labelsieve.schemas.codecs import arrow_ipc
from labelsieve.schemas.records import Topic
from tests.operators.support import as_json, command

START, HERTZ, CHANNELS = 1_800_000_000.5, 20, ["ax", "ay"]
SENSOR = {"window": 2, "lateness": 1, "features": "statistics"}


def readings(seconds, start=START, seed=0):
    times = np.round(start + np.arange(seconds * HERTZ) / HERTZ, 2)
    return times, np.random.default_rng(seed).normal(size=(len(times), 2)).round(3)


def singles(times, values, source="press"):
    return [
        {"stream": "s", "source": source, "time": time, "channels": dict(zip(CHANNELS, row, strict=True))}
        for time, row in zip(times.tolist(), values.tolist(), strict=True)
    ]


def burst(times, values, source="press", **timing):
    channels = dict(zip(CHANNELS, values.T.tolist(), strict=True))
    return {"stream": "s", "source": source, "channels": channels} | (timing or {"time": times.tolist()})


def in_python(times, values, source="press", **settings):
    features = SensorFeatures(CHANNELS, 2, features="statistics", **settings)
    tables = [features.add(times, values, source=source), features.finish()]
    return {row["id"]: row["features"] for row in pa.concat_tables(tables).to_pylist()}


def made(job):
    return {row["id"]: row["features"] for row in job.rows(Topic.SAMPLES)}


@pytest.fixture
def job(make_job):
    job = make_job(streams={"s": {"sensor": SENSOR}}, rate=0.5)
    job.topics.create(Topic.READINGS)
    return job


def offsets(job):
    [partition] = job.topics.partitions(Topic.READINGS)
    return job.ledger.committed_offsets([partition])[partition], job.topics.ends([partition])[partition]


def arrow(times, values):
    columns = {
        "source": ["press"] * len(times),
        "time": pa.array((times * 1_000).round().astype(int), pa.timestamp("ms")),
    }
    return arrow_ipc.write(pa.table(columns | dict(zip(CHANNELS, values.T, strict=True)), metadata={"stream": "s"}))


FORMS = {
    "singles": singles,
    "flat, with dates": lambda *own: [
        {"stream": "s", "source": "press", "time": rfc3339(each["time"] + 1e-4), **each["channels"]}
        for each in singles(*own)
    ],
    "milliseconds": lambda *own: [each | {"time": round(each["time"] * 1_000)} for each in singles(*own)],
    "shuffled and repeated": lambda *own: list(np.random.default_rng(0).permutation(2 * singles(*own))),
    "bursts": lambda times, values: [burst(times[n : n + 30], values[n : n + 30]) for n in range(0, len(times), 30)],
    "a start and a rate": lambda times, values: [burst(times, values, start=times[0], rate=HERTZ)],
    "Arrow": lambda *own: [arrow(*own)],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_samples_that_python_gives(job, form):
    job.send(Topic.READINGS, *FORMS[form](*readings(12)))
    job.run()
    assert made(job) == in_python(*readings(12))
    assert [job.standing[name]["time"] % 2 for name in made(job)] == [0] * 5
    assert (job.dead_letters, job.stats().late_readings) == ([], 0)


@pytest.mark.parametrize("start", [START, 0])
def test_a_file_gives_the_same_samples_raw_as_through_features(make_job, tmp_path, monkeypatch, start):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labelsieve.toml").write_text("[streams.s.sensor]\nwindow = 2\nhop = 0.5\n")
    job, (times, values) = make_job(streams={"s": {"sensor": {"window": 2, "hop": 0.5}}}), readings(12, start)
    np.savetxt("press.csv", np.column_stack([times, values]), "%.3f", ",", header="time,ax,ay", comments="")
    command(job, "features", "sensor", "press.csv", "--window", 2, "--hop", 0.5, "--out", "windows")
    assert "Published 240 readings" in command(job, "publish", "press.csv", "--raw", "--stream", "s")
    job.run()
    assert made(job) == {row["id"]: row["features"] for row in pq.read_table("windows/samples.parquet").to_pylist()}
    assert len(made(job)) == 21
    command(job, "requests", "export", "todo.xlsx")
    assert len(load_workbook("todo.xlsx").worksheets[0]._images) == len(job.requests) > 0


def test_ids_do_not_depend_on_where_reading_began():
    times, values = readings(20)
    whole = in_python(times, values, hop=0.3)
    for skipped in (1, 17, 95):
        assert {} != (later := in_python(times[skipped:], values[skipped:], hop=0.3)) == {n: whole[n] for n in later}


@pytest.mark.parametrize("start", [START, 0])
def test_restarts_in_the_middle_of_windows_lose_and_buy_nothing(job, start):
    sources = {f"press {n}": readings(21, start + 0.7 * n, n) for n in range(3)}
    with Publisher("s", job.settings) as publisher:
        for first in range(0, 21 * HERTZ, 70):
            for name, (times, values) in sources.items():
                publisher.publish_readings(
                    times[first : first + 70], values[first : first + 70], channels=CHANNELS, source=name
                )
            job.run()
            job.restart()
    expected = {name: own for source, each in sources.items() for name, own in in_python(*each, source).items()}
    assert (made(job), job.standing.keys(), job.dead_letters) == (expected, expected.keys(), [])
    assert (job.stats().samples, job.stats().readings, job.stats().late_readings) == (len(expected), 3 * 21 * HERTZ, 0)
    assert max(Counter(request["sample_id"] for request in job.requests).values()) == 1


@pytest.mark.parametrize("size", [1, 50, 200, 500])
def test_a_clock_that_starts_again_gives_the_same_recordings_in_calls_of_any_size(job, size):
    recordings = [readings(seconds, start=0, seed=seed) for seed, seconds in enumerate((10, 10, 4))]
    times, values = map(np.concatenate, zip(*recordings, strict=True))
    features, tables = SensorFeatures(CHANNELS, 2, features="statistics"), []
    with Publisher("s", job.settings) as publisher:
        for first in range(0, len(times), size):
            rows = slice(first, first + size)
            tables.append(features.add(times[rows], values[rows], source="press"))
            publisher.publish_readings(times[rows], values[rows], channels=CHANNELS, source="press")
    job.run()
    expected = {name: own for each in recordings for name, own in in_python(*each).items()}
    assert {row["id"]: row["features"] for table in tables for row in table.to_pylist()} == made(job) == expected
    assert len(expected) == 12


def test_stragglers_repeated_calls_and_a_call_for_each_channel_start_no_recording(job):
    times, values = readings(20, start=0)
    with Publisher("s", job.settings) as publisher:
        publisher.publish_readings(times[:100], values[:100], channels=CHANNELS, source="press")
        for rows in (slice(100, 200), slice(100, 200), slice(10, 11), slice(200, 300)):
            publisher.publish_readings(times[rows], values[rows], channels=CHANNELS, source="press")
        for column, name in enumerate(CHANNELS):
            publisher.publish_readings(times[300:], values[300:, column], channels=[name], source="press")
    job.run()
    assert made(job) == in_python(times, values)


def test_a_quiet_source_with_an_open_window_holds_no_offset_back(job):
    job.send(Topic.READINGS, *singles(*readings(1), "quiet"), *singles(*readings(9)))
    job.live(6)
    assert (made(job), offsets(job)) == (in_python(*readings(9)), (200, 200))


def test_bad_readings_are_dead_letters_once_and_harm_no_others(job):
    good = singles(*readings(6))
    bad = {
        "undecodable": [b"{"],
        "bad_envelope": [good[0] | {"stream": None}, good[0] | {"stream": "no sensor"}],
        "bad_field": [good[0] | own for own in ({"source": None}, {"time": "noon"}, {"time": 3}, {"channels": [1]})],
        "bad_features": [
            good[0] | {"channels": own} for own in ({"ax": "high"}, {"ax": None}, {"ax": [1], "ay": [1, 2]})
        ],
    }
    job.send(Topic.READINGS, *good[:50], *(each for own in bad.values() for each in own), *good[50:])
    for _ in range(2):
        job.run()
        job.restart()
    assert Counter(letter["reason"] for letter in job.dead_letters) == {why: len(own) for why, own in bad.items()}
    assert made(job) == in_python(*readings(6))


def test_an_odd_first_reading_neither_stops_the_job_nor_splits_a_recording(job):
    times, values = readings(6, start=0)
    values[0, 1] = np.nan
    undated = [each | {"first": [0, values[0, 0], None]} for each in singles(times, values, "logger")]
    timeless = [undated[0] | {"first": first} for first in ([None], [1e300, 1])]
    job.send(Topic.READINGS, burst(*readings(6)) | {"first": []}, *undated, *timeless)
    job.run()
    assert made(job) == in_python(*readings(6)) | in_python(times, values, "logger")
    assert [letter["reason"] for letter in job.dead_letters] == ["bad_field"] * 2


def test_an_erasure_reaches_open_windows_and_unread_readings(job):
    secret, other = singles(*readings(9), "the ward"), singles(*readings(9))
    job.send(Topic.READINGS, *secret[:60], *other[:60])
    job.live()
    job.send(Topic.READINGS, *secret[60:], *other[60:])
    command(job, "labels", "erase", "--source", "the ward")
    job.run()
    assert (made(job), job.dead_letters) == (in_python(*readings(9)), [])
    assert b"the ward" not in b"".join(path.read_bytes() for path in job.settings.home.iterdir())


def test_the_topics_exist_only_if_a_stream_uses_them(make_job):
    job = make_job()
    job.run()
    assert job.topics.partitions(Topic.READINGS, Topic.FRAMES) == []


@pytest.mark.kafka
def test_a_gateways_own_topic_with_a_backlog_over_several_partitions(make_job, on_kafka, kafka):
    name = f"{on_kafka['topic_prefix']}plant"
    admin, producer = KafkaAdminClient(bootstrap_servers=kafka.address), KafkaProducer(bootstrap_servers=kafka.address)
    admin.create_topics({name: {"num_partitions": 3, "replication_factor": 1}})
    admin.wait_for_topics([name])
    times, values = readings(60)
    # Padded so that each partition takes several polls.
    for number, (time, (x, y)) in enumerate(zip(times.tolist(), values.tolist(), strict=True)):
        message = {"device": "press", "ts": round(1_000 * time), "acc": {"ax": x, "ay": y}, "note": "." * 30_000}
        producer.send(name, json.dumps(message).encode(), partition=number % 3)
    producer.flush()
    producer.close()
    admin.close()
    fields = {"source": "device", "time": "ts", "channels": ["acc.ax", "acc.ay"]}
    inputs = {"readings": {"topic": name, "stream": "s", "fields": fields}}
    job = make_job(streams={"s": {"sensor": SENSOR}}, inputs=inputs, **on_kafka)
    job.run()
    assert made(job) == in_python(times, values)
    assert as_json(job, "status")["streams"]["s"]["late_readings"] == 0
