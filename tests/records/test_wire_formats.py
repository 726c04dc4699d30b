"""Avro, Protobuf and other people's JSON, with no server."""

import io
import json
import random
import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pytest
from pydantic_core import to_json

from labelsieve import LabelsieveError, load_settings
from labelsieve.schemas.codecs.avro import AvroCodec
from labelsieve.schemas.codecs.protobuf import ProtobufCodec
from labelsieve.schemas.errors import BadRecord
from labelsieve.schemas.json_schemas import registry_files
from labelsieve.schemas.records import Topic
from labelsieve.schemas.registry_schemas import protobuf_schema
from tests.support.data import blobs


def record(name, /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": each, "type": kind} for each, kind in fields.items()]}


def array(items):
    return {"type": "array", "items": items}


EVERY_TYPE = record(
    "a.Every",
    flag="boolean",
    small="int",
    large={"type": "long"},
    single="float",
    text=["null", "string"],
    colour={"type": "enum", "name": "Colour", "symbols": ["RED", "GREEN"]},
    again="Colour",
    singles=array("float"),
    doubles=array("double"),
    counts={"type": "map", "values": array(["long", "string"])},
    at={"type": "long", "logicalType": "timestamp-micros"},
    price={"type": "fixed", "name": "Price", "size": 4, "logicalType": "decimal", "precision": 6, "scale": 2},
    next=["null", "Every"],
)
PLAIN = {"flag": True, "small": -70, "large": -(2**63), "single": 0.5, "text": "é", "colour": "GREEN", "again": "RED"}
PLAIN |= {"singles": [1.5] * 200, "doubles": [], "counts": {"a": [2**63 - 1, "b"], "": []}}


def every_type():
    given = PLAIN | {"at": datetime.fromtimestamp(1e9 + 0.5, UTC), "price": Decimal("-12.50"), "next": None}
    sink = io.BytesIO()
    fastavro.schemaless_writer(sink, EVERY_TYPE, given | {"next": given})
    return sink.getvalue()


def test_the_shipped_avro_and_protobuf_schemas_are_current():
    assert {path: path.read_text() for path in registry_files()} == registry_files()


@pytest.mark.parametrize(
    ("topic", "names"),
    [
        (Topic.SAMPLES, "stream batch part parts samples | id features task parent source time links uri text label"),
        (
            Topic.LABEL_REQUESTS,
            "request_id stream batch sample_id task uri text source time classes suggested confidence reason votes"
            " model_version requested_at due_at",
        ),
        (Topic.LABELS, "request_id stream sample_id label annotator answered_at status"),
        (Topic.PREDICTIONS, "predictions | stream batch id task label confidence model_version"),
        (
            Topic.MODEL_VERSIONS,
            "stream version parent created_at human_labels pseudo_labels labels_bought samples_seen classes"
            " audit_accuracy audit_answers",
        ),
        (Topic.DEAD_LETTERS, "reason detail topic partition offset stream id row payload"),
    ],
)
def test_protobuf_field_numbers_never_change(topic, names):
    """Other people's programs are compiled with these."""
    for message, fields in zip(protobuf_schema(topic).split("\nmessage ")[1:], names.split("|"), strict=False):
        numbers = {name: int(number) for name, number in re.findall(r"(\w+) = (\d+);", message)}
        assert [numbers[name] for name in fields.split()] == list(range(1, len(fields.split()) + 1))


def test_protobuf_holds_a_request_s_stretch():
    codec = ProtobufCodec(protobuf_schema(Topic.LABEL_REQUESTS))
    frames = [{"time": 0.0, "uri": "a.jpg"}]
    assert codec.decode(codec.encode({"stretch": {"window_end": 0, "frames": frames}}))["stretch"]["frames"] == frames


def test_every_avro_type_is_read_as_fastavro_wrote_it():
    content = AvroCodec(json.dumps(EVERY_TYPE)).decode(every_type())
    wanted = PLAIN | {"at": 1e9 + 0.5, "price": -12.5}
    assert json.loads(to_json(content, fallback=memoryview.tolist)) == wanted | {"next": wanted}


def test_avro_blocks_that_state_their_size_are_read():
    assert AvroCodec(json.dumps(array("int"))).decode(bytes([3, 4, 2, 4, 2, 6, 0])) == [1, 2, 3]


def test_a_few_bytes_cannot_claim_an_endless_array():
    with pytest.raises(BadRecord, match="limit of"):
        AvroCodec(json.dumps(array("null"))).decode(b"\xfe" + b"\xff" * 7 + b"\x01\x00")


def test_damaged_messages_are_bad_records_and_nothing_worse():
    protobuf, rng = ProtobufCodec(protobuf_schema(Topic.SAMPLES)), random.Random(0)
    wholes = {
        AvroCodec(json.dumps(EVERY_TYPE)): every_type(),
        protobuf: protobuf.encode({"stream": "s", "samples": blobs(3)[0]}),
    }
    for codec, whole in wholes.items():
        with pytest.raises(BadRecord):
            codec.decode(whole[:-3])
        for _ in range(2_000):
            at = rng.randrange(len(whole))
            with suppress(BadRecord):
                codec.decode(whole[:at] + rng.randbytes(rng.randrange(4)) + whole[at + rng.randrange(4) :])


def test_connects_envelope_is_opened_and_its_tombstone_is_no_fault(make_job):
    job = make_job()
    payloads = [{"stream": "s", "id": "a", "features": [1]}, None]
    job.send(Topic.SAMPLES, *({"schema": {"type": "struct"}, "payload": each} for each in payloads))
    job.run()
    assert ([row["id"] for row in job.predictions], job.dead_letters) == (["a"], [])


def test_a_framed_message_without_a_registry_names_the_setting(make_job):
    job = make_job()
    job.send(Topic.SAMPLES, b"\0\0\0\0\x07\x02a")
    job.run()
    assert "kafka.registry_url" in job.dead_letters[0]["detail"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"topic": "t", "fields": {"feature": "x"}}, "fields.feature: no such field"),
        ({"topic": "t", "fields": {"id": "a", "features": "b"}}, "needs stream"),
        ({"topic": "labelsieve.samples"}, "already uses"),
    ],
)
def test_a_mapping_that_cannot_work_is_refused_at_the_start(source, cause):
    with pytest.raises(LabelsieveError, match=cause):
        load_settings(inputs={"samples": source})
