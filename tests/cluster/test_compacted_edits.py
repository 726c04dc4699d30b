"""A restore from an `edits` topic that someone else made, with compaction and several partitions."""

import time
from contextlib import closing

import pytest
from kafka import KafkaAdminClient, KafkaProducer

from labelsieve.schemas.records import Topic
from tests.operators.support import command
from tests.support.command import wait_for
from tests.support.data import blobs
from tests.support.labels import exported, with_labels
from tests.support.ledgers import copy_database

pytestmark = [pytest.mark.kafka, pytest.mark.slow]


def test_every_edit_is_taken_back_in_its_order(make_job, on_kafka, tmp_path):
    name, servers = f"{on_kafka['topic_prefix']}edits", on_kafka["bootstrap_servers"]
    compacted = {"cleanup.policy": "compact", "segment.ms": "50", "min.cleanable.dirty.ratio": "0"}
    with closing(KafkaAdminClient(bootstrap_servers=servers)) as admin:
        admin.create_topics({name: {"num_partitions": 4, "replication_factor": 1, "configs": compacted}})
        admin.wait_for_topics([name])
    job = make_job(rate=0, **on_kafka)
    job.publish(with_labels(*blobs(20)))
    job.run()
    copy_database(ledger := job.settings.home / "ledger.db", tmp_path / "backup.db")
    for number in range(8):
        command(job, "labels", "erase", "--id", f"s{number}")
    labels = exported(job)

    with closing(KafkaProducer(bootstrap_servers=servers)) as producer:

        def overwrite(value):
            time.sleep(0.2)
            for partition in range(4):
                producer.send(name, value, b"filler", partition=partition).get()

        def is_compacted():
            overwrite(b"{}")
            return all(record.value != b"stale" for record in job.topics.read(Topic.EDITS))

        overwrite(b"stale")
        wait_for(is_compacted)
    job.restart()
    copy_database(tmp_path / "backup.db", ledger)
    job.run()
    assert len(labels) == 12
    assert exported(job) == labels
