"""Brokers that move, throttle or go away."""

import os
import time
from contextlib import closing, suppress

import pytest

from labelsieve import Settings
from labelsieve.messaging.topics import open_topics
from labelsieve.schemas.elements import Message
from labelsieve.schemas.errors import Outage
from labelsieve.schemas.records import Topic
from tests.support.command import wait_for
from tests.support.servers import running
from tools.servers.kafka import Kafka

pytestmark = [pytest.mark.kafka, pytest.mark.slow]


def soon(action):
    def tried():
        with suppress(Outage):
            return action()

    return wait_for(tried, 90)


def test_clients_turn_to_the_bootstrap_servers_once_all_the_brokers_they_know_are_gone(tmp_path):
    first, second = Kafka(tmp_path), Kafka(tmp_path)
    settings = Settings(bootstrap_servers=f"{first.address},{second.address}", kafka={"partitions": 1})
    with running(first), open_topics(settings) as topics, closing(topics.reader()) as reader:
        ends = topics.send([Message(Topic.SAMPLES, None, b"before")])
        reader.seek(topics.starts(list(ends)))
        assert soon(lambda: reader.poll(1))[0].value == b"before"
        first.stop()
        with running(second):
            assert soon(lambda: topics.ends(topics.partitions(Topic.SAMPLES))) == ends
            soon(lambda: topics.send([Message(Topic.SAMPLES, None, b"after")]))
            assert soon(lambda: reader.poll(1))[0].value == b"after"
        with pytest.raises(Outage):
            topics.send([Message(Topic.SAMPLES, None, b"never")])


def test_a_send_that_a_quota_makes_slow_is_made_once(tmp_path):
    # A short window, so that no allowance from before the send makes it quick.
    with running(Kafka(tmp_path, properties={"quota.window.num": 2})) as broker:
        quota = ["--alter", "--add-config", "producer_byte_rate=250000", "--entity-type", "clients", "--entity-default"]
        broker.tool("kafka.admin.ConfigCommand", *quota)
        messages = [Message(Topic.SAMPLES, None, os.urandom(800_000)) for _ in range(20)]
        with open_topics(Settings(bootstrap_servers=broker.address)) as topics:
            began = time.monotonic()
            ends = topics.send(messages)
            assert time.monotonic() - began > 36, "the quota did not apply"
            assert sum(ends.values()) == sum(topics.ends(list(ends)).values()) == len(messages)
