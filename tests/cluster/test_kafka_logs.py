"""Logs as other people's producers and brokers leave them: compressed, compacted and truncated."""

import json
import os
import signal
import subprocess
import time
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from kafka import KafkaAdminClient, KafkaProducer
from kafka.record import MemoryRecords

from labelsieve import Settings
from labelsieve.messaging.retry import with_retries
from labelsieve.messaging.topics import open_topics
from labelsieve.schemas import errors, limits
from labelsieve.schemas.records import Topic
from tests.support.command import COMMAND, labelsieve, wait_for
from tests.support.data import blobs
from tests.support.servers import environment, running
from tools.servers.kafka import Kafka

pytestmark = pytest.mark.kafka


def produce(place, values, topic="samples", key=None, **options):
    big = {"max_request_size": 2**30, "batch_size": 2**18, "linger_ms": 50}
    with closing(KafkaProducer(bootstrap_servers=place["bootstrap_servers"], **big | options)) as producer:
        sent = [producer.send(place["topic_prefix"] + topic, value, key, partition=0) for value in values]
        producer.flush()
        return [future.get().offset for future in sent]


def sample(number):
    return json.dumps({"stream": "s", **blobs(1, first=number)[0][0]}).encode()


def batches_of(segment):
    return list(MemoryRecords(segment.read_bytes()))


@pytest.mark.parametrize("codec", [None, "gzip", "snappy", "lz4", "zstd"])
def test_every_codec_is_read_from_any_offset_in_bounded_polls(on_kafka, codec):
    values = [b"", None, *(b"%d," % size * size for size in range(400)), *[b"x" * 700_000] * 30, b"last"]
    with open_topics(Settings(kafka={"partitions": 1}, **on_kafka)) as topics, closing(topics.reader()) as reader:
        # Compressed, they all fit in one record batch.
        produce(on_kafka, values, key=b"key", compression_type=codec, batch_size=2**25 if codec else 2**18)
        [partition] = topics.partitions(Topic.SAMPLES)
        for first in (0, 200):
            reader.seek({partition: first})
            polls = []
            while reader.positions()[partition] < len(values):
                polls.append(reader.poll(1))
            read = [(record.offset, record.value) for records in polls for record in records]
            assert (
                read
                == [(offset, value) for offset, value in enumerate(values) if value is not None][max(first - 1, 0) :]
            )
            assert max(sum(len(record.value) for record in records) for records in polls) < 10 * 2**20
            assert abs(next(filter(None, polls))[0].timestamp - time.time()) < 600


@pytest.mark.slow
@pytest.mark.parametrize("compressed_by", ["arrow", "kafka"])
def test_small_messages_that_unpack_to_gigabytes_leave_the_job_under_one(make_job, on_kafka, compressed_by):
    job = make_job(kafka={"partitions": 1}, **on_kafka)
    rows, width, count = 1_000, 15_000, 24
    features = pa.FixedSizeListArray.from_arrays(np.zeros(rows * width, np.float32), width)

    def message(number):
        ids = np.arange(rows) + number * rows
        table = pa.table({"id": ids, "features": features}, metadata={"stream": "s"})
        sink, options = pa.BufferOutputStream(), {"compression": "zstd"} if compressed_by == "arrow" else {}
        with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write(table)
        return sink.getvalue().to_pybytes()

    for number in range(count):
        produce(on_kafka, [message(number)], compression_type="zstd" if compressed_by == "kafka" else None)
    many_lists = b'{"stream": "s", "samples": [' + b"[]," * 20_000_000 + b"[]]}"
    produce(on_kafka, [bytes(3 * limits.MESSAGE_BYTES), many_lists], compression_type="zstd")

    # A process inherits its parent's peak, so a small one stands between.
    peak = "import resource as r, subprocess as s, sys; s.check_call(sys.argv[1:]); print(r.getrusage(-1).ru_maxrss)"
    env = os.environ | environment(home=job.settings.home, **on_kafka)
    command = [COMMAND[0], "-c", peak, *COMMAND, "run", "--until-idle"]
    kilobytes = int(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)
    print(f"peak: {kilobytes / 1_024:.0f} MB")
    assert kilobytes < 10**6
    assert len({row["id"] for row in job.predictions}) == rows * count
    assert [(letter["reason"], letter["offset"]) for letter in job.dead_letters] == [
        ("too_large", count),
        ("too_large", count + 1),
    ]


@pytest.mark.slow
def test_a_compacted_topic_with_emptied_transaction_markers_is_read(make_job, kafka, on_kafka):
    name, servers = f"{on_kafka['topic_prefix']}labels", on_kafka["bootstrap_servers"]
    compacted = {"cleanup.policy": "compact", "segment.ms": "50", "delete.retention.ms": "0"}
    compacted["min.cleanable.dirty.ratio"] = "0"
    with closing(KafkaAdminClient(bootstrap_servers=servers)) as admin:
        admin.create_topics({name: {"num_partitions": 1, "replication_factor": 1, "configs": compacted}})
        admin.wait_for_topics([name])
    job = make_job(rate=0.1, **on_kafka)
    samples, truth = blobs(100)
    job.publish(samples)
    job.run()
    answers = [
        json.dumps({"request_id": each["request_id"], "label": truth[each["sample_id"]]}).encode()
        for each in job.requests
    ]
    # The second start ends the first one's transaction in a new producer epoch, as Java's producer ends every one.
    first, second = (KafkaProducer(bootstrap_servers=servers, transactional_id=name) for _ in range(2))
    with closing(first), closing(second):
        first.init_transactions()
        first.begin_transaction()
        first.send(name, b"aborted", b"key").get()
        second.init_transactions()

    def emptied():
        produce(on_kafka, answers[:1], "labels", b"key")
        time.sleep(0.2)
        segments = (kafka.folder / "data" / f"{name}-0").glob("*.log")
        try:
            return any(each.is_control_batch and not each.records_count for log in segments for each in batches_of(log))
        except FileNotFoundError:
            return False

    wait_for(emptied)
    for answer in answers:
        produce(on_kafka, [answer], "labels", answer)
    job.restart()
    job.run()
    assert (job.versions[-1]["human_labels"], job.dead_letters) == (len(answers), [])


@pytest.mark.slow
def test_a_truncated_log_stops_the_job_even_if_it_grew_back_and_nothing_is_skipped(tmp_path):
    with running(Kafka(tmp_path / "kafka")) as broker:
        # By the number of records that come after the truncation.
        places = {later: {"bootstrap_servers": broker.address, "topic_prefix": f"{later}."} for later in (1, 6)}
        envs = {later: environment(home=tmp_path / str(later), **place) for later, place in places.items()}
        topics = open_topics(Settings(kafka={"partitions": 1}, **places[6]))
        open_topics(Settings(kafka={"partitions": 1}, **places[1])).close()
        for later, place in places.items():
            for number in range(5):
                produce(place, [sample(number)])
            labelsieve("run", "--until-idle", env=envs[later])
        following = topics.read(Topic.SAMPLES, follow=True)
        assert [next(following).offset for _ in range(5)] == list(range(5))

        broker.stop(signal.SIGKILL)
        for later in places:
            [segment] = (broker.folder / "data" / f"{later}.samples-0").glob("*.log")
            os.truncate(segment, sum(batch.size_in_bytes for batch in batches_of(segment)[:2]))
        broker.start()

        for later, place in places.items():
            assert produce(place, map(sample, range(5, 5 + later)))[0] == 2
            stopped = labelsieve("run", "--until-idle", env=envs[later], check=False)
            assert stopped.returncode == 1
            assert "truncated its log and lost offsets 2 to 4 of samples partition 0" in stopped.stderr
            assert "offsets 2 to 4" in labelsieve("accept-gap", env=envs[later]).stdout
            labelsieve("run", "--until-idle", env=envs[later])
            predicted = labelsieve("tail", "predictions", env=envs[later]).stdout.splitlines()
            assert {json.loads(line)["id"] for line in predicted} == {f"s{number}" for number in range(5 + later)}
        with topics, pytest.raises(errors.LogTruncated, match="samples partition 0"):
            with_retries(lambda: next(following))
