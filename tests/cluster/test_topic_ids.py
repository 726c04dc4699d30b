"""Topics that gain their ids while a ledger knows them."""

from contextlib import closing

import pytest
from kafka import KafkaAdminClient

from labelsieve.schemas.records import Topic
from tests.support.command import labelsieve, wait_for
from tests.support.data import blobs
from tests.support.servers import environment, without_topic_ids

pytestmark = [pytest.mark.kafka, pytest.mark.slow]


def make_anew(place):
    name = f"{place['topic_prefix']}samples"
    with closing(KafkaAdminClient(bootstrap_servers=place["bootstrap_servers"])) as admin:
        admin.delete_topics([name])
        wait_for(lambda: name not in admin.list_topics())
        admin.create_topics({name: {"num_partitions": 1, "replication_factor": 1}})
        admin.wait_for_topics([name])


@pytest.fixture
def upgraded(make_job, on_kafka):
    """A job that has read a batch, a bad message and its answers from a broker with no ids."""
    with without_topic_ids():
        job = make_job(rate=0.2, kafka={"partitions": 1}, **on_kafka)
        job.send(Topic.SAMPLES, b"bad")
        job.send(Topic.LABELS, b"bad")
        job.learn(*blobs(50))
        assert (
            {each.log for each in job.ledger.lag()[0]} == {each.log for each in job.topics.partitions(*Topic)} == {""}
        )
        job.restart()
    return job


def test_the_job_and_its_commands_go_on_where_they_were_until_a_topic_is_made_anew(upgraded, on_kafka):
    job, env = upgraded, environment(home=upgraded.settings.home, **on_kafka)
    before = job.stats().samples, job.stats().answers, len(job.dead_letters), len(job.requests)
    job.run()
    assert (job.stats().samples, job.stats().answers, len(job.dead_letters), len(job.requests)) == before
    assert "Sent 2 again" in labelsieve("dead-letters", "resend", "--all", env=env).stdout
    job.run()
    assert len(job.dead_letters) == 4

    job.restart()
    make_anew(on_kafka)
    for first in range(100, 105):
        job.publish(blobs(1, first=first)[0], f"b{first}")
    job.run()
    assert job.stats().samples == 55


def test_a_namesake_that_lacks_what_was_read_is_read_from_its_start(upgraded, on_kafka):
    make_anew(on_kafka)
    upgraded.publish(blobs(1, first=100)[0], "new")
    upgraded.run()
    assert upgraded.stats().samples == 51
