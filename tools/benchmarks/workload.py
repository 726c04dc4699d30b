"""Synthetic streams, a prompt vendor, and a way to measure a process, for the job's benchmarks."""

import json
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import sqlalchemy as sql
from threadpoolctl import threadpool_limits

from labelsieve.ledger.database.tables import shortlists, streams
from labelsieve.messaging.topics import open_topics
from labelsieve.pipelines.beam_import import import_beam
from labelsieve.schemas.codecs.samples import encode_samples
from labelsieve.schemas.elements import Message
from labelsieve.schemas.records import Topic
from labelsieve.schemas.sample_input import to_samples

UNCAPPED = {"max_open": 10**9, "max_per_day": 10**9}
SPAWN = multiprocessing.get_context("spawn")


@dataclass(frozen=True)
class Workload:
    """Overlapping Gaussian classes. A sample's id is its number, from which the vendor works out its class."""

    width: int = 128
    classes: int = 10
    sources: int = 0
    """With any, samples are linked in time within that many recordings."""

    def labels(self, numbers):
        numbers = numbers // (10 * self.sources) * self.sources + numbers % self.sources if self.sources else numbers
        return numbers * 2_654_435_761 // 2**16 % self.classes

    def answer_to(self, request):
        return {"request_id": request["request_id"], "label": str(self.labels(int(request["sample_id"])))}

    def features(self, first, count):
        centres = np.random.default_rng(0).standard_normal((self.classes, self.width), np.float32)
        noise = np.random.default_rng(first + 1).standard_normal((count, self.width), np.float32)
        return noise + centres[self.labels(np.arange(first, first + count))] * np.float32(3 / np.sqrt(self.width))

    def batch(self, first, count, stream="s", *, labelled=False):
        """Arrow messages. Labelled rows give a stream the model that it would have after its cold start."""
        columns = {"label": pa.array(self.labels(np.arange(first, first + count)))} if labelled else {}
        if self.sources:
            times, sources = np.divmod(np.arange(first, first + count), self.sources)
            columns |= {"source": sources, "time": times}
        samples, _ = to_samples(self.features(first, count), first_id=first, **columns)
        return [Message(Topic.SAMPLES, None, value) for value in encode_samples(stream, str(first), samples)]

    def bare_json(self, first, count, stream="s"):
        rows = enumerate(self.features(first, count).astype(float).round(4).tolist(), first)
        values = (json.dumps({"stream": stream, "id": str(number), "features": row}) for number, row in rows)
        return [Message(Topic.SAMPLES, stream.encode(), value.encode()) for value in values]


def scored(ledger):
    """Decide counts samples only now and then, so those that still wait for it are added."""
    waiting = sql.select(sql.func.coalesce(sql.func.sum(shortlists.c.samples), 0)).scalar_subquery()
    with ledger.database.reading() as connection:
        rows = connection.execute(sql.select(streams.c.stats, waiting)).all()
    return sum(json.loads(stats)["intake"]["samples"] for stats, _ in rows) + int(rows[0][1])


def _answer_for_ever(settings, workload, ready):
    with open_topics(settings) as topics:
        reader = topics.reader()
        reader.seek(topics.starts(topics.partitions(Topic.LABEL_REQUESTS)))
        ready.set()
        while True:
            answers = [workload.answer_to(json.loads(record.value)) for record in reader.poll(0.2)]
            if answers:
                topics.send([Message(Topic.LABELS, None, json.dumps(answer).encode()) for answer in answers])


@contextmanager
def in_background(function, *arguments):
    process = SPAWN.Process(target=function, args=arguments, daemon=True)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


@contextmanager
def live_vendor(settings, workload):
    ready = SPAWN.Event()
    with in_background(_answer_for_ever, settings, workload, ready):
        ready.wait()
        yield


def _measure(function, arguments):
    import_beam()
    import labelsieve.pipelines.streaming  # noqa: F401  Imports are not part of any rate.

    started = time.process_time()
    with threadpool_limits(1):
        function(*arguments)
    return time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1_024


def measured(function, *arguments):
    """Return the CPU seconds, over all threads, and the peak resident megabytes of a call in a fresh process."""
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(_measure, function, arguments).result()


def run_job(settings, until_idle=True):
    import_beam()
    from labelsieve.pipelines.streaming import run_in_process

    run_in_process(settings, until_idle=until_idle)


def run_copier(settings, until_idle=True):
    """The peer: a Beam pipeline with the job's source that only sends each sample message to another topic."""
    import apache_beam as beam
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    from labelsieve.transforms import Read, Reading, WorkerHandle

    worker = WorkerHandle(settings)
    with beam.Pipeline(FnApiRunner(), argv=[]) as pipeline:
        _ = pipeline | Read(worker, Reading(until="idle" if until_idle else None)) | beam.Map(_copy, worker)
    worker.close()


def _copy(poll, worker):
    samples = [record for record in poll.records if record.partition.topic == Topic.SAMPLES]
    if samples:
        worker.get().topics.send([Message(Topic.PREDICTIONS, b"s", record.value) for record in samples])
