"""Rate and latency beside its peers: `python -m tools.benchmarks.job [embedded kafka latency shapes]`.

Rates are by the job's CPU time, and latencies by the wall clock.
"""

import gc
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from labelsieve import Settings
from labelsieve.ledger.ledger import Ledger
from labelsieve.messaging.topics import open_topics
from labelsieve.schemas.records import Topic
from tools.benchmarks.workload import UNCAPPED, Workload, in_background, live_vendor, measured, run_copier, run_job
from tools.servers.kafka import Kafka

BATCH = 10_000
USUAL = Workload()
REPEATS = 3


def prepared(folder, workload=USUAL, streams=("s",), **values):
    """Settings for a new job whose streams already have a model."""
    home = Path(tempfile.mkdtemp(dir=folder))
    settings = Settings(home=home, topic_prefix=f"{home.name}.", **UNCAPPED | values)
    with open_topics(settings) as topics:
        for stream in streams:
            topics.send(workload.batch(10**9, 20 * workload.classes, stream, labelled=True))
    measured(run_job, settings)
    return settings


def publish(settings, batches):
    with open_topics(settings) as topics:
        for messages in batches:
            topics.send(messages)


def usual_batches(rows):
    return (USUAL.batch(first, BATCH) for first in range(0, rows, BATCH))


def stream_stats(settings):
    with Ledger(settings) as ledger:
        return [row.stats.counts() for row in ledger.streams()]


def work_done(settings):
    every = stream_stats(settings)
    return (
        f"{sum(each.samples for each in every):,} samples, {sum(each.requested for each in every):,} requests,"
        f" {sum(each.answers for each in every):,} answers, {sum(each.model_version for each in every):,} versions"
    )


def with_vendor(settings, workload):
    """CPU seconds and peak megabytes to work off a backlog, and to learn from the answers to its requests."""
    before = stream_stats(settings)
    with live_vendor(settings, workload):
        found = measured(run_until_learnt, settings)
    after = stream_stats(settings)
    assert sum(each.model_version for each in after) > sum(each.model_version for each in before), "nothing was fitted"
    return found


def run_until_learnt(settings):
    """A run that ends may be over before the vendor has answered, so it is repeated until no request is open."""
    from labelsieve.pipelines.streaming import InProcessJob

    with InProcessJob(settings, live=False) as job:
        gc.freeze()
        job.run("idle")
        while any(each.pending for each in stream_stats(settings)):
            job.run("idle")


def embedded(folder, rows=500_000):
    from tools.benchmarks.selection import falcun_seconds

    rates = []
    for _ in range(REPEATS):
        settings = prepared(folder, rate=0.1)
        publish(settings, usual_batches(rows))
        rates.append(rows / measured(run_job, settings)[0])
    rate, peer = statistics.median(rates), BATCH / falcun_seconds()
    print(f"embedded job, rate 0.1: {rate:,.0f} rows/s ({work_done(settings)})")
    print(f"Falcun's selection alone: {peer:,.0f} rows/s; ratio {rate / peer:.2f}")


def kafka(folder, rows=2_000_000):
    ours, copied = [], []
    with Kafka(folder / "kafka") as broker:
        for _ in range(REPEATS):
            settings = prepared(folder, rate=0.01, bootstrap_servers=broker.address)
            publish(settings, usual_batches(rows))
            ours.append(rows / with_vendor(settings, USUAL)[0])
            # On topics of its own, or its new ledger would first take back the job's requests.
            copier = Settings(
                home=settings.home / "copier",
                topic_prefix=f"copier.{settings.topic_prefix}",
                bootstrap_servers=broker.address,
            )
            publish(copier, usual_batches(rows))
            copied.append(rows / measured(run_copier, copier)[0])
    rate, peer = statistics.median(ours), statistics.median(copied)
    print(f"job on Kafka, rate 0.01, live vendor: {rate:,.0f} rows/s ({work_done(settings)})")
    print(f"copying pipeline: {peer:,.0f} rows/s; ratio {rate / peer:.2f}")


def hops(settings, topic, expected, count=300, warm_up=10):
    """Milliseconds from sending a 500-row batch to reading the `expected` records that follow from it."""
    times = []
    with open_topics(settings) as topics, closing(topics.reader()) as reader:
        reader.seek(topics.ends(topics.partitions(topic)))
        for turn in range(warm_up + count):
            messages = USUAL.batch(500 * turn, 500)
            started, read = time.perf_counter(), 0
            topics.send(messages)
            while read < expected:
                read += len(reader.poll(1))
            times.append(1_000 * (time.perf_counter() - started))
            time.sleep(0.1)
    return np.percentile(times[warm_up:], [50, 99])


def latency(folder):
    with Kafka(folder / "kafka-latency") as broker:
        settings = prepared(folder, rate=0.01, bootstrap_servers=broker.address)
        with live_vendor(settings, USUAL), in_background(run_job, settings, False):
            ours = hops(settings, Topic.LABEL_REQUESTS, expected=5)
        copier = Settings(home=folder / "copier", bootstrap_servers=broker.address)
        with in_background(run_copier, copier, False):
            peer = hops(copier, Topic.PREDICTIONS, expected=1)
    print(f"batch to requests: p50 {ours[0]:.0f} ms, p99 {ours[1]:.0f} ms ({work_done(settings)})")
    print(f"one hop of the copying pipeline: p50 {peer[0]:.0f} ms, p99 {peer[1]:.0f} ms; ratio {ours[0] / peer[0]:.1f}")


def shapes(folder):
    """Each shape at two sizes: a rate that holds shows that nothing is quadratic in the stream's length."""
    wide = Workload(4_096, 100)
    cases = [
        ("4,096 features, 100 classes", wide, 20_000, lambda first: wide.batch(first, 1_000)),
        ("one JSON sample a message", USUAL, 50_000, lambda first: USUAL.bare_json(first, 1_000)),
    ]
    for name, workload, least, batch_at in cases:
        for rows in (least, 3 * least):
            settings = prepared(folder, workload, rate=0.01)
            publish(settings, map(batch_at, range(0, rows, 1_000)))
            seconds, megabytes = with_vendor(settings, workload)
            print(f"{name}: {rows / seconds:,.0f} rows/s, peak {megabytes:,.0f} MB ({work_done(settings)})")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["embedded", "kafka", "latency", "shapes"]:
        with tempfile.TemporaryDirectory() as scratch:
            {"embedded": embedded, "kafka": kafka, "latency": latency, "shapes": shapes}[part](Path(scratch))
