"""A fleet's raw readings through the job: `python -m tools.benchmarks.readings [singles gateway bursts memory]`.

The job has a model. It works off a backlog on a real Kafka broker, from the readings to their events.
"""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from pydantic_core import to_json

from labelsieve import Settings
from labelsieve.messaging.topics import open_topics
from labelsieve.schemas.codecs.raw import encode_readings
from labelsieve.schemas.elements import Message
from labelsieve.schemas.records import Topic
from tools.benchmarks.job import stream_stats
from tools.benchmarks.workload import live_vendor, measured, run_job
from tools.servers.environments import environment_with
from tools.servers.kafka import Kafka

QUIX_VERSION = "3.28.1"
START = 1_741_942_800
WINDOW = 2
LESSON_SECONDS = 10
GATEWAY_FIELDS = {"source": "tags.host", "time": "timestamp", "channels": "fields"}


@dataclass(frozen=True)
class Fleet:
    """Machines that are read at the same times. Every tenth one shakes. Each shape of message yields (key, value)."""

    machines: int = 100
    hertz: int = 50
    width: int = 6

    @property
    def channels(self):
        return [f"channel_{number}" for number in range(self.width)]

    def readings(self, machine, first_second, seconds):
        ticks = np.arange(first_second * self.hertz, (first_second + seconds) * self.hertz)
        waves = np.sin(0.3 * np.outer(ticks, np.arange(1, self.width + 1)))
        values = np.random.default_rng([machine, START + first_second]).normal(waves, 0.3 if machine % 10 else 0.6)
        return START + ticks / self.hertz, values.round(4)

    def answer_to(self, request):
        label = "shaking" if request["source"].endswith("0") else "calm"
        return {"request_id": request["request_id"], "label": label}

    def rows(self, first_second, seconds):
        """Yield the source, time and channels of each reading, in the order of time."""
        channels = self.channels
        for second in range(first_second, first_second + seconds):
            readings = [self.readings(machine, second, 1) for machine in range(self.machines)]
            for tick, time in enumerate(readings[0][0].tolist()):
                for machine, (_, values) in enumerate(readings):
                    yield f"machine-{machine}", time, dict(zip(channels, values[tick].tolist(), strict=True))

    def singles(self, first_second, seconds):
        for source, time, channels in self.rows(first_second, seconds):
            yield source, to_json({"stream": "s", "source": source, "time": time} | channels)

    def telegraf(self, first_second, seconds):
        for source, time, channels in self.rows(first_second, seconds):
            message = {"name": "opcua", "tags": {"host": source}, "timestamp": round(1_000 * time), "fields": channels}
            yield source, to_json(message)

    def bursts(self, first_second, seconds):
        for second in range(first_second, first_second + seconds):
            for machine in range(self.machines):
                source, (_, values) = f"machine-{machine}", self.readings(machine, second, 1)
                channels = dict(zip(self.channels, values.T.tolist(), strict=True))
                message = {"stream": "s", "source": source, "start": START + second, "rate": self.hertz}
                yield source, to_json(message | {"channels": channels})

    def arrow(self, first_second, seconds, seconds_each=None):
        """As `publish --raw` sends a file, unless each message has only `seconds_each`."""
        for second in range(first_second, first_second + seconds, seconds_each or seconds):
            for machine in range(self.machines):
                source, readings = f"machine-{machine}", self.readings(machine, second, seconds_each or seconds)
                for value in encode_readings("s", source, self.channels, *readings, None):
                    yield source, value


def send(address, topic, messages):
    producer = Producer({"bootstrap.servers": address, "linger.ms": 50, "message.max.bytes": 2**21})
    queued_bytes = 0
    for key, value in messages:
        producer.produce(topic, value, key)
        queued_bytes += len(value)
        if queued_bytes > 2**23:
            producer.flush()
            queued_bytes = 0
    producer.flush()


def prepared(folder, address, fleet, *, gateway=False, **values):
    """Return the settings of a job that has a model of the fleet, and the name of the topic to send readings to."""
    home = Path(tempfile.mkdtemp(dir=folder))
    topic = f"{home.name}.{'telegraf' if gateway else 'readings'}"
    if gateway:
        admin = AdminClient({"bootstrap.servers": address})
        admin.create_topics([NewTopic(topic, Settings().kafka.partitions)])[topic].result()
        values["inputs"] = {"readings": {"topic": topic, "stream": "s", "fields": GATEWAY_FIELDS}}
    settings = Settings(
        home=home, topic_prefix=f"{home.name}.", bootstrap_servers=address, sensor={"window": WINDOW}, **values
    )
    teach(settings, fleet)
    return settings, topic


def teach(settings, fleet):
    """Give the job a model, from the answers about a few machines' first seconds."""
    with open_topics(settings) as topics:
        topics.create(Topic.READINGS)
        lesson = Fleet(min(fleet.machines, 20), fleet.hertz, fleet.width).arrow(-LESSON_SECONDS, LESSON_SECONDS)
        send(settings.bootstrap_servers, f"{settings.topic_prefix}readings", lesson)
        measured(run_job, settings)
        requests = [json.loads(record.value) for record in topics.read(Topic.LABEL_REQUESTS)]
        topics.send([Message(Topic.LABELS, None, to_json(fleet.answer_to(request))) for request in requests])
    measured(run_job, settings)
    assert stream_stats(settings)[-1].model_version, "nothing was fitted"


def worked_off(settings, fleet, seconds):
    """Return the readings that the job does in a second of CPU time, and its peak megabytes."""
    before = stream_stats(settings)[-1].samples
    used, megabytes = measured(run_job, settings)
    assert stream_stats(settings)[-1].samples - before == fleet.machines * seconds // WINDOW, "windows are missing"
    return fleet.machines * fleet.hertz * seconds / used, megabytes


def singles(folder, address, seconds=400):
    fleet = Fleet()
    settings, topic = prepared(folder, address, fleet)
    send(address, topic, fleet.singles(0, seconds))
    rate, _ = worked_off(settings, fleet, seconds)

    # Its rate does not depend on the length, and it is slow.
    send(address, topic := f"{topic}.peer", fleet.singles(0, seconds // 4))
    readings = fleet.machines * fleet.hertz * (seconds // 4)
    python = environment_with("quixstreams", QUIX_VERSION) / "python"
    script = Path(__file__).with_name("quix_windows.py")
    arguments = [address, topic, folder / "quix", str(readings), *fleet.channels]
    used, windows = map(float, subprocess.check_output([python, "-P", script, *arguments]).split())
    assert windows == fleet.machines * (seconds // 4 // WINDOW - 1), "the peer's windows are missing"
    print(f"one JSON reading a message: {rate:,.0f} readings/s")
    print(f"Quix Streams {QUIX_VERSION}: {readings / used:,.0f} readings/s; ratio {rate * used / readings:.1f}")


def gateway(folder, address, seconds=200):
    fleet = Fleet()
    settings, topic = prepared(folder, address, fleet, gateway=True)
    send(address, topic, fleet.telegraf(0, seconds))
    print(f"one Telegraf reading a message: {worked_off(settings, fleet, seconds)[0]:,.0f} readings/s")


def bursts(folder, address, seconds=800):
    fleet, rates = Fleet(), []
    for messages in (fleet.bursts, fleet.arrow):
        settings, topic = prepared(folder, address, fleet)
        send(address, topic, messages(0, seconds))
        rates.append(worked_off(settings, fleet, seconds)[0])
    print(f"JSON bursts of one second: {rates[0]:,.0f} readings/s")
    print(f"published from a file: {rates[1]:,.0f} readings/s; ratio {rates[0] / rates[1]:.2f}")


def memory(folder, address):
    """A vendor answers meanwhile, since picks and fits take the most."""
    for name, fleet, seconds in (
        ("10,000 sources", Fleet(machines=10_000), 20),
        ("eight channels at 25.6 kHz", Fleet(machines=2, hertz=25_600, width=8), 240),
    ):
        settings, topic = prepared(folder, address, fleet)
        send(address, topic, fleet.arrow(0, seconds, seconds_each=1))
        version = stream_stats(settings)[-1].model_version
        with live_vendor(settings, fleet):
            rate, megabytes = worked_off(settings, fleet, seconds)
        assert stream_stats(settings)[-1].model_version > version, "nothing was fitted"
        print(f"{name}: peak {megabytes:,.0f} MB of {settings.worker_memory_mb:,} allowed, {rate:,.0f} readings/s")


if __name__ == "__main__":
    parts = {each.__name__: each for each in (singles, gateway, bursts, memory)}
    with tempfile.TemporaryDirectory() as scratch, Kafka(Path(scratch) / "kafka") as broker:
        for part in sys.argv[1:] or parts:
            parts[part](Path(scratch), broker.address)
