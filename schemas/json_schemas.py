"""Writes the topics' JSON, Avro and Protobuf schemas: `python -m labelsieve.schemas.json_schemas`."""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from .records import (
    RAW_TOPICS,
    Answer,
    BareSample,
    DeadLetter,
    Event,
    Frame,
    LabelRequest,
    PredictionBatch,
    ReadingBurst,
    SampleBatch,
    Topic,
    VersionNote,
)
from .registry_schemas import avro_schema, protobuf_schema

FOLDER = Path(__file__).parent / "json"
RECORDS: dict[Topic, Any] = {
    Topic.SAMPLES: SampleBatch | BareSample,
    Topic.LABEL_REQUESTS: LabelRequest,
    Topic.LABELS: Answer,
    Topic.PREDICTIONS: PredictionBatch,
    Topic.MODEL_VERSIONS: VersionNote,
    Topic.DEAD_LETTERS: DeadLetter,
    Topic.EVENTS: Event,
    Topic.READINGS: ReadingBurst,
    Topic.FRAMES: Frame,
}


def json_schema(topic: Topic) -> dict[str, Any]:
    """Return the JSON Schema of a topic's records."""
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | TypeAdapter(RECORDS[topic]).json_schema()
    if topic is Topic.LABELS:
        return schema | {"anyOf": [{"required": ["request_id"]}, {"required": ["stream", "sample_id"]}]}
    return schema


def registry_files() -> dict[Path, str]:
    """Return the text of each Avro and Protobuf file.

    Readings and frames have none, as their producers' schemas serve.
    """
    topics = [topic for topic in RECORDS if topic not in RAW_TOPICS]
    avro = {FOLDER.parent / "avro" / f"{topic}.avsc": avro_schema(topic) for topic in topics}
    return avro | {FOLDER.parent / "proto" / f"{topic}.proto": protobuf_schema(topic) for topic in topics}


if __name__ == "__main__":
    for topic in RECORDS:
        (FOLDER / f"{topic}.schema.json").write_text(json.dumps(json_schema(topic), indent=2) + "\n")
    for path, text in registry_files().items():
        path.write_text(text)
