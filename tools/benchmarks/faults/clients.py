"""A producer and a vendor, written as a user would write them, with kafka-python and nothing of labelsieve."""

import base64
import heapq
import io
import itertools
import json
import math
import random
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import closing
from typing import Any, Self

import numpy as np
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from PIL import Image

from tools.benchmarks.faults import feeds, plant

TOPICS = ("samples", "labels", "label-requests", "predictions", "model-versions", "dead-letters", "events")
RAW_SETTINGS = feeds.SETTINGS | {"frames": {"video": {}}}
"""By stream."""
_CLASSES, _WIDTH = 4, 16
_RUN, _SOURCES = 6, 2
"""So many ids in a row share a class, and take turns among the sources."""
_TIMED_STREAMS = ("a", "hot")
_CENTRES = np.random.default_rng(0).normal(size=(_CLASSES, _WIDTH))


def true_label(sample_id: str) -> str:
    return f"class-{int(sample_id.rpartition('-')[2]) // _RUN % _CLASSES}"


def _label_or_periods(request: dict[str, Any]) -> dict[str, Any]:
    """Two in three requests that show a stretch get a period, from their own sample to the stretch's end."""
    label = true_label(request["sample_id"])
    if request.get("start") is None or int(request["request_id"][-4:], 16) % 3 == 0:
        return {"label": label}
    return {"periods": [{"start": request["time"], "end": request["end"], "label": label}]}


def holdout_rows(count: int) -> Iterator[dict[str, Any]]:
    noise = np.random.default_rng(1).normal(size=(count, _WIDTH))
    for number, own in enumerate(noise):
        name, features = f"held-{number}", _CENTRES[number // _RUN % _CLASSES] + own
        yield {"id": name, "features": features.round(3).tolist(), "label": true_label(name)}


class Messages:
    """Makes the messages of several streams, in every shape that producers use."""

    def __init__(self, streams: list[str], seed: int, rows: int = 60) -> None:
        self._streams, self._rows = streams, rows
        self._random, self._noise = random.Random(seed), np.random.default_rng(seed)
        self._ids, self._turns = itertools.count(), itertools.count()
        self._held: list[dict[str, Any]] = []

    def samples(self, count: int) -> list[dict[str, Any]]:
        ids = np.fromiter(self._ids, int, count)
        features = (_CENTRES[ids // _RUN % _CLASSES] + self._noise.normal(size=(count, _WIDTH))).round(3)
        return [{"id": str(each), "features": row} for each, row in zip(ids.tolist(), features.tolist(), strict=True)]

    def next(self) -> list[bytes]:
        """One batch, whole or in shuffled parts, or samples with no batch. Some come late, twice or broken."""
        chance = self._random.random
        stream, samples = self._random.choice(self._streams), self.samples(self._rows)
        for sample in samples if stream in _TIMED_STREAMS else ():
            sample |= {"source": f"machine-{int(sample['id']) % _SOURCES}", "time": int(sample["id"]) / 100}
        if chance() < 0.1:
            samples[-1]["features"][0] = None
        if stream == self._streams[-1]:
            samples = list(map(self._named, samples))
        if chance() < 0.3:
            messages = [{"stream": stream, **sample} for sample in samples]
        else:
            parts = self._random.randint(1, 4)
            envelope = {"stream": stream, "batch": samples[0]["id"], "parts": parts}
            messages = [{**envelope, "part": part, "samples": samples[part::parts]} for part in range(parts)]
            self._random.shuffle(messages)
        if chance() < 0.1:
            messages.append(messages[0])
        late, self._held = self._held, [messages.pop()] if chance() < 0.3 else []
        return [json.dumps(each).encode() for each in late + messages] + [b"{not json"] * (chance() < 0.05)

    def _named(self, sample: dict[str, Any]) -> dict[str, Any]:
        """In any order, with a category of which new values keep appearing."""
        columns = [
            *((f"f{n}", each) for n, each in enumerate(sample["features"])),
            ("lot", f"L{int(sample['id']) // 500}"),
        ]
        self._random.shuffle(columns)
        return sample | {"features": dict(columns)}

    def raw(self, topics: Collection[str]) -> list[tuple[str, bytes]]:
        """Three more seconds of each source, in readings and frames. They are shuffled, and one comes twice."""
        turn = next(self._turns)
        start, messages = feeds.START + feeds.TURN_SECONDS * turn, []
        if "readings" in topics:
            messages += feeds.readings_of_turn(turn, self._noise)
        for number in range(6) if "frames" in topics else ():
            Image.fromarray(self._noise.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(
                file := io.BytesIO(), "PNG"
            )
            image = base64.b64encode(file.getvalue()).decode()
            messages.append({"stream": "frames", "source": "gate", "time": start + number / 2, "image": image})
        self._random.shuffle(messages)
        return [
            ("frames" if "image" in each else "readings", json.dumps(each).encode()) for each in messages + messages[:1]
        ]

    def rest(self) -> list[bytes]:
        late, self._held = self._held, []
        return [json.dumps(each).encode() for each in late]


class _Client:
    """Works in a thread from `__enter__` to `__exit__`. Messages without a key land in any partition."""

    def __init__(self, address: str, prefix: str) -> None:
        self._address, self._prefix = address, prefix
        self._producer = KafkaProducer(bootstrap_servers=address, reconnect_backoff_max_ms=1_000)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._guard, daemon=True)
        self._errors: list[BaseException] = []

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.finish()

    def finish(self) -> None:
        """Send what is still held back, and stop."""
        self._stopping.set()
        self._thread.join()
        self._producer.close()
        if self._errors:
            raise self._errors[0]

    def _send(self, topic: str, value: bytes, key: bytes | None = None) -> None:
        self._producer.send(self._prefix + topic, value, key).add_errback(self._errors.append)

    def _guard(self) -> None:
        try:
            self._work()
            self._producer.flush()
        except Exception as error:
            self._errors.append(error)

    def _work(self) -> None:
        raise NotImplementedError


class Producer(_Client):
    """Sends a batch after each `pause`, while it has sent fewer than `limit`."""

    def __init__(
        self, address: str, prefix: str, messages: Messages, pause: float = 0.25, raw: Collection[str] = ()
    ) -> None:
        super().__init__(address, prefix)
        self._messages, self._pause, self._raw = messages, pause, raw
        self.limit = math.inf

    def _work(self) -> None:
        sent = 0
        while not self._stopping.wait(self._pause):
            if sent < self.limit:
                sent += 1
                for value in self._messages.next():
                    self._send("samples", value)
                for topic, value in self._messages.raw(self._raw):
                    self._send(topic, value)
        for value in self._messages.rest():
            self._send("samples", value)


class Plant(_Client):
    """Sends a backlog, and then goes on in real time whatever the job does. `is_quiet` stops the source `quiet`."""

    is_quiet = False

    def _work(self) -> None:
        began = time.monotonic() - plant.BACKLOG_SECONDS
        for second in itertools.count():
            # Once stopped, it sends the rest of its cycle at once, so that every fault is whole.
            if self._stopping.wait(max(began + second - time.monotonic(), 0)) and second % plant.CYCLE == 0:
                return
            for source in (*plant.SOURCES, *["lesson"] * (second < plant.BACKLOG_SECONDS)):
                if not (source == "quiet" and self.is_quiet):
                    self._send("readings", json.dumps(plant.message(source, second)).encode(), source.encode())


class Vendor(_Client):
    """Answers each delivery up to `delay` seconds late, so out of order, and a fifth of them twice."""

    def __init__(self, address: str, prefix: str, seed: int = 0, delay: float = 3) -> None:
        super().__init__(address, prefix)
        self._random, self._delay = random.Random(seed), delay

    def _work(self) -> None:
        due: list[tuple[float, bytes]] = []
        with closing(_from_start(self._address, self._prefix + "label-requests")) as consumer:
            while due or not self._stopping.is_set():
                for value in () if self._stopping.is_set() else _values(consumer):
                    request = json.loads(value)
                    answer = {"request_id": request["request_id"]} | _label_or_periods(request)
                    for _ in range(1 + (self._random.random() < 0.2)):
                        heapq.heappush(
                            due, (time.monotonic() + self._random.uniform(0, self._delay), json.dumps(answer).encode())
                        )
                while due and (due[0][0] <= time.monotonic() or self._stopping.is_set()):
                    self._send("labels", heapq.heappop(due)[1])


def read_topic(address: str, topic: str) -> list[bytes]:
    """Every value that the topic holds now."""
    values: list[bytes] = []
    with closing(_from_start(address, topic)) as consumer:
        ends = consumer.end_offsets(list(consumer.assignment()))
        while any(consumer.position(each) < end for each, end in ends.items()):
            values += _values(consumer)
    return values


def read_topics(address: str, prefix: str, *raw: str) -> dict[str, list[bytes]]:
    return {topic: read_topic(address, prefix + topic) for topic in (*TOPICS, *raw)}


def _from_start(address: str, topic: str) -> KafkaConsumer:
    consumer = KafkaConsumer(
        bootstrap_servers=address,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        reconnect_backoff_max_ms=1_000,
        max_poll_records=10_000,
    )
    consumer.assign([TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)])
    return consumer


def _values(consumer: KafkaConsumer) -> Iterator[bytes]:
    return (record.value for records in consumer.poll(100).values() for record in records)
