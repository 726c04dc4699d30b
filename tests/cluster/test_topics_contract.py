"""What the job may assume of its topics, on the local log and on Kafka alike."""

from contextlib import closing

import pytest

from labelsieve import Settings
from labelsieve.messaging.topics import open_topics
from labelsieve.schemas import limits
from labelsieve.schemas.elements import Message
from labelsieve.schemas.errors import RetentionGap
from labelsieve.schemas.records import STANDARD_TOPICS, Topic
from tests.support.servers import drop_records


@pytest.fixture(params=["local", pytest.param("kafka", marks=pytest.mark.kafka)])
def settings(request, tmp_path):
    where = request.getfixturevalue("on_kafka") if request.param == "kafka" else {}
    return Settings(home=tmp_path, local_retention_mb=1e-6, kafka={"partitions": 1}, **where)


@pytest.fixture
def topics(settings):
    with open_topics(settings) as opened:
        yield opened


def send(topics, *values, topic=Topic.SAMPLES):
    topics.send([Message(topic, b"key", value) for value in values])


def take(reader, count):
    records = []
    for _ in range(100):
        if len(records) < count:
            records += reader.poll(0.3)
    return records


def test_all_six_topics_exist_empty_and_apart_from_those_of_another_prefix(settings, topics):
    with open_topics(settings.model_copy(update={"topic_prefix": f"other-{settings.topic_prefix}"})) as others:
        send(others, b"theirs")
    partitions = topics.partitions(*Topic)
    assert [each.topic for each in partitions] == list(STANDARD_TOPICS)
    assert topics.starts(partitions) == topics.ends(partitions) == dict.fromkeys(partitions, 0)
    assert list(topics.read(Topic.SAMPLES)) == []


def test_what_is_sent_is_read_back_whole_and_in_order_by_a_later_client(settings, topics):
    values = [b"", b"\0\xff", b"x" * limits.PART_BYTES, *(b"%d" % number for number in range(6_000))]
    send(topics, *values)
    with open_topics(settings) as later:
        records = list(later.read(Topic.SAMPLES))
        assert later.partitions(*Topic) == topics.partitions(*Topic)
    assert [(record.offset, record.value) for record in records] == list(enumerate(values))
    assert all(record.timestamp > 1e9 and record.timestamp < 1e10 for record in records)


def test_send_tells_where_each_partition_now_ends_and_spreads_messages_with_no_key(settings):
    wider = Settings(**settings.model_dump() | {"kafka": {"partitions": 3}})
    with open_topics(wider) as topics:
        assert topics.send([]) == {}
        send(topics, b"first")
        ends = topics.send([*[Message(Topic.SAMPLES, None, b"a")] * 100, Message(Topic.LABELS, b"key", b"b")])
        assert ends == {each: end for each, end in topics.ends(topics.partitions(*Topic)).items() if end}
        assert ends.keys() > set(topics.partitions(Topic.SAMPLES))


def test_a_reader_follows_only_the_partitions_that_it_was_last_given(topics):
    samples, labels = topics.partitions(Topic.SAMPLES, Topic.LABELS)
    send(topics, b"a", b"b", b"c")
    send(topics, b"answer", topic=Topic.LABELS)
    with closing(topics.reader()) as reader:
        reader.seek({samples: 1})
        assert [record.value for record in take(reader, 2)] == [b"b", b"c"]
        assert reader.poll(0.05) == []
        send(topics, b"d")
        assert [record.value for record in take(reader, 1)] == [b"d"]
        assert reader.positions() == topics.ends([samples]) == {samples: 4}

        reader.seek({samples: 3, labels: 0})
        assert {(record.partition, record.value) for record in take(reader, 2)} == {
            (samples, b"d"),
            (labels, b"answer"),
        }


def test_a_reader_never_skips_what_retention_dropped(settings, topics):
    [samples] = topics.partitions(Topic.SAMPLES)
    send(topics, b"a", b"b", b"c")
    if settings.bootstrap_servers:
        drop_records(settings, Topic.SAMPLES, 2)
    topics.trim(Topic.SAMPLES, keep_from_offset=2)
    assert topics.starts([samples]) == {samples: 2}
    with closing(topics.reader()) as reader:
        reader.seek({samples: 0})
        with pytest.raises(RetentionGap):
            take(reader, 1)
    assert [record.value for record in topics.read(Topic.SAMPLES)] == [b"c"]
