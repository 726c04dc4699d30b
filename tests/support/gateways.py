"""The recipes of docs/gateways.md, and a gateway that writes to a Kafka topic of its own."""

import json
import re
import tomllib
from contextlib import closing
from typing import NamedTuple

import numpy as np
from kafka import KafkaAdminClient, KafkaProducer

from labelsieve.schemas.clock import rfc3339
from labelsieve.schemas.codecs.raw import decode_raw
from labelsieve.schemas.records import Topic
from tests.docs.pages import ROOT

STREAM, SOURCE, TIME, VALUES = "pumps", "pump-7", 1_772_438_400, {"flow": 12.5, "pressure": 3.2}
"""What the records of every recipe say."""


class Recipe(NamedTuple):
    """`sample` is the page's records as JSON Lines, and `settings` its `inputs.readings`."""

    sample: str
    settings: dict

    def records(self, time=TIME, values=VALUES):
        """The page's records, saying other values for another time. A shape that counts in seconds gets a fraction."""
        changes = {str(TIME * 1_000): round(time * 1_000), str(TIME): time, "2026-03-02T08:00:00Z": rfc3339(time)}
        changes |= {str(VALUES[name]): value for name, value in values.items()}
        text = re.sub("|".join(map(re.escape, changes)), lambda match: str(changes[match[0]]), self.sample)
        return [json.loads(line) for line in text.splitlines()]


def _recipes():
    page = (ROOT / "docs" / "gateways.md").read_text()
    for section in page.split("\n## Recipes\n")[1].split("\n## ")[0].split("\n### ")[1:]:
        sample, settings = re.findall(r"^```\w+\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
        yield section.partition("\n")[0], Recipe(sample, tomllib.loads(settings)["inputs"]["readings"])


RECIPES = dict(_recipes())


def as_bytes(value):
    return value if isinstance(value, bytes) else json.dumps(value).encode()


def write_topic(on_kafka, records, name="gateway"):
    """Makes a topic with these records, which are written as in the recipes. Returns its name."""
    topic, servers = on_kafka["topic_prefix"] + name, on_kafka["bootstrap_servers"]
    with closing(KafkaAdminClient(bootstrap_servers=servers)) as admin:
        admin.create_topics({topic: {"num_partitions": 1, "replication_factor": 1, "configs": {"retention.ms": "-1"}}})
        admin.wait_for_topics([topic])
    with closing(KafkaProducer(bootstrap_servers=servers)) as producer:
        sent = [
            producer.send(
                topic,
                as_bytes(record["value"]),
                record["key"].encode() if "key" in record else None,
                [(name, text.encode()) for name, text in record.get("headers", {}).items()],
                timestamp_ms=record.get("timestamp"),
            )
            for record in records
        ]
        for future in sent:
            future.get()
    return topic


def decoded(topics):
    """All that the readings' topics hold, as the job decodes it."""
    partitions, records = topics.partitions(Topic.READINGS), []
    ends = topics.ends(partitions)
    with closing(topics.reader()) as reader:
        reader.seek(topics.starts(partitions))
        while reader.positions() != ends:
            records += reader.poll(0.2)
    return decode_raw(records)


def cells(raw):
    """Each value as (source, time, channel, value), sorted by the first three. A missing one is None."""
    found = [
        (part.source, time, channel, None if np.isnan(value) else value)
        for part in raw.readings
        for time, row in zip(part.times.tolist(), part.values.tolist(), strict=True)
        for channel, value in zip(part.channels, row, strict=True)
    ]
    return sorted(found, key=lambda cell: cell[:3])
