"""The job on a real broker, with plain kafka-python clients around it."""

import json
from contextlib import closing

import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition

from labelsieve import Publisher
from labelsieve.schemas.errors import RetentionGap
from labelsieve.schemas.records import Topic
from tests.support.command import labelsieve, wait_for
from tests.support.data import blobs
from tests.support.servers import drop_records, environment, in_background
from tools.benchmarks.faults.clients import Messages, Producer, Vendor, read_topics
from tools.benchmarks.faults.verifier import verify

pytestmark = pytest.mark.kafka


def message(samples):
    return json.dumps({"stream": "s", "samples": samples}).encode()


def test_the_loop_runs_live_over_several_partitions_and_survives_a_restart(make_job, on_kafka, tmp_path):
    job = make_job(**on_kafka)
    place = on_kafka["bootstrap_servers"], on_kafka["topic_prefix"]
    env = environment(home=job.settings.home, rate=0.1, batch_timeout=1, **on_kafka)

    def versions():
        return sum(row.stats.controls.serving for row in job.ledger.streams())

    with Vendor(*place, delay=0.5), Producer(*place, Messages(["a", "b"], 0)):
        with in_background(tmp_path / "log", "run", env=env) as process:
            wait_for(lambda: versions() >= 2, 120)
            process.kill()
        before = versions()
        with in_background(tmp_path / "log", "run", env=env) as process:
            wait_for(lambda: versions() > before, 120)
        assert process.returncode == 0
    labelsieve("run", "--until-idle", env=env)

    verdict = verify(read_topics(*place), f"sqlite:///{job.settings.home / 'ledger.db'}", 0.1, 10**6, 2_000)
    assert verdict.broken == {}
    inputs = job.topics.ends(job.topics.partitions(Topic.SAMPLES, Topic.LABELS))
    assert len(inputs) == 8
    assert all(inputs.values())
    with closing(KafkaAdminClient(bootstrap_servers=place[0])) as admin:
        shown = admin.list_group_offsets(f"{place[1]}job")[f"{place[1]}job"]
    assert {address: at.offset for address, at in shown.items()} == {
        TopicPartition(place[1] + each.topic, each.number): end for each, end in inputs.items()
    }


def test_a_batch_larger_than_a_message_is_picked_from_as_one(make_job, on_kafka):
    job = make_job(rate=0.01, batch_timeout=600, **on_kafka)
    samples, _ = blobs(3_000, width=128)
    with Publisher("published", job.settings) as publisher:
        publisher.publish(samples, batch="big")
    with closing(KafkaProducer(bootstrap_servers=on_kafka["bootstrap_servers"], compression_type="gzip")) as producer:
        for part in range(12):
            value = {"stream": "s", "batch": "big", "part": part, "parts": 12, "samples": samples[part::12]}
            producer.send(f"{on_kafka['topic_prefix']}samples", json.dumps(value).encode(), partition=part % 4)
    job.run()
    assert sum(job.topics.ends(job.topics.partitions(Topic.SAMPLES)).values()) >= 14
    for stream in ("published", "s"):
        assert (job.stats(stream).batches, job.stats(stream).samples) == (1, 3_000)
    assert len(job.predictions) == 6_000


def test_aborted_samples_are_never_seen_and_transaction_markers_hold_nothing_up(make_job, on_kafka):
    job = make_job(**on_kafka)
    options = {"bootstrap_servers": on_kafka["bootstrap_servers"], "transactional_id": on_kafka["topic_prefix"]}
    with closing(KafkaProducer(**options)) as producer:
        producer.init_transactions()
        for first, end in enumerate(
            [producer.abort_transaction, producer.commit_transaction] * 2 + [producer.abort_transaction]
        ):
            producer.begin_transaction()
            producer.send(f"{on_kafka['topic_prefix']}samples", message(blobs(1, first=first)[0]), partition=0).get()
            end()
    partitions = job.topics.partitions(Topic.SAMPLES)
    wait_for(lambda: sum(job.topics.ends(partitions).values()) == 10)
    job.run()
    assert [row["id"] for row in job.predictions] == ["s1", "s3"]
    assert job.ledger.committed_offsets(partitions) == job.topics.ends(partitions)


@pytest.mark.parametrize(("restart", "messages"), [(True, 1), (False, 1), (False, 5)])
def test_a_topic_that_was_made_anew_is_read_from_its_start(make_job, on_kafka, restart, messages):
    job = make_job(kafka={"partitions": 1}, **on_kafka)
    job.send(Topic.SAMPLES, *(message(blobs(1, first=first)[0]) for first in range(3)))
    job.run()
    name = f"{on_kafka['topic_prefix']}samples"
    with closing(KafkaAdminClient(bootstrap_servers=on_kafka["bootstrap_servers"])) as admin:
        admin.delete_topics([name])
        wait_for(lambda: name not in admin.list_topics())
        admin.create_topics({name: {"num_partitions": 1, "replication_factor": 1}})
        admin.wait_for_topics([name])
    with closing(KafkaProducer(bootstrap_servers=on_kafka["bootstrap_servers"])) as producer:
        for first in range(3, 3 + messages):
            producer.send(name, message(blobs(1, first=first)[0]))
    if restart:
        job.restart()
    job.run()
    assert sorted(row["id"] for row in job.predictions) == [f"s{number}" for number in range(3 + messages)]


def test_a_partition_that_is_added_later_is_read(make_job, on_kafka):
    job = make_job(kafka={"partitions": 1}, **on_kafka)
    job.run()
    name = f"{on_kafka['topic_prefix']}samples"
    with closing(KafkaAdminClient(bootstrap_servers=on_kafka["bootstrap_servers"])) as admin:
        admin.create_partitions({name: 2})
    wait_for(lambda: len(job.topics.partitions(Topic.SAMPLES)) == 2)
    with closing(KafkaProducer(bootstrap_servers=on_kafka["bootstrap_servers"])) as producer:
        producer.send(name, message(blobs(5)[0]), partition=1).get()
    job.skipped_seconds += 60
    job.run()
    assert len(job.predictions) == 5


@pytest.mark.slow
def test_a_gap_stops_the_job_until_it_is_accepted(make_job, on_kafka):
    job = make_job(kafka={"partitions": 1}, **on_kafka)
    env = environment(home=job.settings.home, **on_kafka)
    job.send(Topic.SAMPLES, message(blobs(1)[0]))
    job.run()
    job.send(Topic.SAMPLES, *(message(blobs(1, first=first)[0]) for first in range(1, 5)))
    drop_records(job.settings, Topic.SAMPLES, 3)

    assert "Missing offsets 1 to 2 of samples partition 0" in labelsieve("accept-gap", "--dry-run", env=env).stdout
    stopped = labelsieve("run", env=env, check=False)
    assert stopped.returncode == 1
    assert stopped.stderr.splitlines()[-1] == (
        "error: retention dropped offsets 1 to 2 of samples partition 0 before the job handled them;"
        " `labelsieve accept-gap` goes on without them"
    )
    assert "Accepted the loss of offsets 1 to 2" in labelsieve("accept-gap", env=env).stdout
    job.restart()
    job.run()
    assert [row["id"] for row in job.predictions] == ["s0", "s3", "s4"]


def test_a_running_job_that_retention_overtakes_stops(make_job, on_kafka):
    job = make_job(kafka={"partitions": 1}, **on_kafka)
    job.run()
    job.send(Topic.SAMPLES, b"one", b"two")
    drop_records(job.settings, Topic.SAMPLES, 1)
    with pytest.raises(RetentionGap, match="offsets 0 to 0 of samples partition 0"):
        job.run()
