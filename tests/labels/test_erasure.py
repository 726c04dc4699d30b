"""After an erasure, no copy is left in the ledger or the local topics, and none goes to a vendor."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from kafka import KafkaConsumer

from labelsieve import LabelsieveError
from labelsieve.ledger.database import sqlite
from labelsieve.messaging.topics.local import LocalTopics
from labelsieve.schemas.records import Topic
from tests.operators.support import command, teach
from tests.support.data import blobs
from tests.support.labels import exported, with_labels
from tests.support.ledgers import copy_database

SECRET = "what the patient said"


def private(count=20, first=500, **fields):
    return blobs(count, first=first, source="ward", text=SECRET, **fields)[0]


def stored(job):
    return b"".join(
        path.read_bytes() for name in ("ledger", "topics") for path in job.settings.home.glob(f"{name}.db*")
    )


def is_gone(job):
    return SECRET.encode() not in stored(job) and not any(request["text"] for request in job.requests)


def test_an_open_batch_does_not_escape(make_job):
    job = make_job(rate=1, batch_timeout=60)
    job.publish([*private(), *blobs(5)[0]], part=0, parts=2)
    job.live()
    command(job, "labels", "erase", "--source", "ward")
    job.live(100)
    assert is_gone(job)
    assert job.standing.keys() == {request["sample_id"] for request in job.requests} == {f"s{n}" for n in range(5)}


@pytest.mark.kafka
def test_on_kafka_backfill_does_not_bring_an_erased_source_back(make_job, on_kafka):
    job = make_job(rate=0, **on_kafka)
    job.publish([*private(), *with_labels(*blobs(20))])
    job.run()
    command(job, "labels", "erase", "--source", "ward")
    before = len(job.predictions)
    job.restart(rate=1)
    job.run()
    command(job, "backfill")
    job.run()
    assert {row["id"] for row in job.predictions[before:]} == {f"s{n}" for n in range(20)}
    assert (job.requests, is_gone(job)) == ([], True)


def test_no_command_needs_repeating_after_a_restore(make_job, tmp_path):
    job = make_job(rate=0.2)
    ledger, backup = job.settings.home / "ledger.db", tmp_path / "backup.db"
    truth = teach(job, 1)
    command(job, "pause")
    job.publish(private(), "private")
    job.run()
    copy_database(ledger, backup)

    command(job, "labels", "erase", "--source", "ward")
    command(job, "classes", "rename", "ant", "emmet")
    (tmp_path / "fix.csv").write_text("id,label\ns0,elk\n")
    command(job, "labels", "import", tmp_path / "fix.csv")
    command(job, "answers", "retract", "--id", next(name for name in exported(job) if name != "s0"))
    command(job, "resume")
    samples, more = blobs(100, first=100)
    job.learn(samples, {name: label.replace("ant", "emmet") for name, label in (truth | more).items()}, "later")
    labels, asked = exported(job), job.requests

    job.restart()
    copy_database(backup, ledger)
    job.run()
    assert (exported(job), job.requests, is_gone(job)) == (labels, asked, True)
    assert sorted(job.versions[-1]["classes"]["default"]) == ["bee", "cat", "elk", "emmet"]


@pytest.mark.parametrize("loss", ["compaction", "retention"])
def test_a_restored_job_stops_at_edits_that_are_lost(make_job, tmp_path, loss):
    job = make_job(rate=0)
    job.publish(private())
    job.run()
    copy_database(ledger := job.settings.home / "ledger.db", tmp_path / "backup.db")
    command(job, "labels", "erase", "--source", "ward")
    command(job, "pause")
    job.restart()
    copy_database(tmp_path / "backup.db", ledger)
    if loss == "compaction":
        job.topics.rewrite(Topic.EDITS, lambda record: record.value if record.offset else b"{}")
    else:
        with closing(sqlite3.connect(job.settings.home / "topics.db")) as topics, topics:
            topics.execute("UPDATE topics SET start = 2 WHERE name = 'labelsieve.edits'")
    for act in job.run, lambda: command(job, "resume"):
        with pytest.raises(LabelsieveError, match="retention or compaction has dropped"):
            act()
    assert "Accepted the loss of edits" in command(job, "accept-gap")
    job.restart()
    job.run()


@pytest.mark.kafka
def test_no_two_edits_share_a_key_for_compaction_to_drop(make_job, on_kafka):
    job = make_job(rate=0, **on_kafka)
    job.publish(private())
    job.run()
    for name in "pause", "resume":
        command(job, name)
    consumer = KafkaConsumer(
        f"{on_kafka['topic_prefix']}edits",
        bootstrap_servers=on_kafka["bootstrap_servers"],
        auto_offset_reset="earliest",
    )
    with closing(consumer):
        assert next(consumer).key != next(consumer).key


def test_unread_records_dead_letters_and_refused_messages_are_reached(make_job):
    job = make_job(rate=0.2)
    teach(job, 1)
    job.publish([private(1, first=600)[0] | {"features": [None]}], "a bad row")
    job.publish(private(2, first=700), "a bad envelope", part=5, parts=2)
    job.send(Topic.SAMPLES, f'{{"stream": "s", "id": "s800", "source": "ward", "text": "{SECRET}", "featu'.encode())
    job.run()
    assert len(job.dead_letters) == 3
    job.publish(private(), "unread")
    command(job, "labels", "erase", "--source", "ward")
    assert is_gone(job)
    job.run()
    assert (is_gone(job), len(job.standing)) == (True, 100)


def test_a_removed_streams_samples_can_be_erased(make_job):
    job = make_job(rate=0.2)
    job.publish(private())
    job.run()
    command(job, "streams", "remove", "s")
    command(job, "labels", "erase", "--source", "ward", "--stream", "s")
    assert is_gone(job)


@pytest.mark.parametrize("again", ["command", "job"])
def test_an_interrupted_erasure_is_finished(make_job, monkeypatch, again):
    job = make_job(rate=0.2)
    job.publish([*private(), *blobs(5)[0]])
    job.run()

    def interrupt(*_):
        raise InterruptedError

    with monkeypatch.context() as patch:
        patch.setattr(LocalTopics, "rewrite", interrupt)
        with pytest.raises(InterruptedError):
            command(job, "labels", "erase", "--source", "ward")
    assert not is_gone(job)
    if again == "command":
        command(job, "labels", "erase", "--source", "ward")
    else:
        job.run()
    assert is_gone(job)


def test_erase_does_not_claim_success_while_a_reader_keeps_the_copies(make_job, monkeypatch):
    monkeypatch.setattr(sqlite, "_READER_SECONDS", 0)
    job = make_job(rate=0.2)
    job.publish(private())
    job.run()
    with closing(sqlite3.connect(job.settings.home / "ledger.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM labels").fetchall()
        with pytest.raises(LabelsieveError, match="still holds copies"):
            command(job, "labels", "erase", "--source", "ward")
    command(job, "labels", "erase", "--source", "ward")
    assert is_gone(job)


def test_neighbours_lose_what_they_took_from_an_erased_sample(make_job):
    job = make_job(rate=1, max_open=100)
    samples, truth = blobs(40)
    erased = samples[0] | {"features": [12_345.678] * 8}
    job.learn([erased, *(sample | {"links": ["s0"]} for sample in samples[1:])], truth)
    mark = np.float32(12_345.678).tobytes()
    assert mark in stored(job)
    command(job, "labels", "erase", "--id", "s0")
    job.run()
    job.restart()
    job.run()
    with closing(sqlite3.connect(job.settings.home / "ledger.db")) as ledger:
        values = np.frombuffer(b"".join(data for (data,) in ledger.execute("SELECT data FROM features")), np.float32)
    assert np.nanmax(np.abs(values)) < 100
    assert len(exported(job)) == 39
