"""What producers may send, and what each topic's schema promises."""

import json

import jsonschema
import numpy as np
import pyarrow as pa
import pytest

from labelsieve.schemas import limits
from labelsieve.schemas.codecs import arrow_ipc
from labelsieve.schemas.codecs.samples import decode_samples, encode_samples
from labelsieve.schemas.elements import Record
from labelsieve.schemas.identity import content_keys, parse_request_id, request_id, text_key, text_keys
from labelsieve.schemas.json_schemas import FOLDER, RECORDS, json_schema
from labelsieve.schemas.partition import Partition
from labelsieve.schemas.records import RAW_TOPICS, Topic
from labelsieve.schemas.sample_input import to_samples
from tests.support.data import blobs


def decode(value):
    value = value if isinstance(value, bytes) else json.dumps(value).encode()
    [piece] = decode_samples([Record(Partition(Topic.SAMPLES, 2), 41, 0, value)])
    return piece


def arrow(columns, **envelope):
    return arrow_ipc.write(pa.table(columns, metadata={"stream": "s", **envelope}))


@pytest.mark.parametrize("topic", list(RECORDS))
def test_the_shipped_json_schemas_are_current(topic):
    assert json.loads((FOLDER / f"{topic}.schema.json").read_text()) == json_schema(topic)


def test_every_message_of_a_run_fits_its_schema(make_job):
    job = make_job(predictions_format="json", rate=0.2)
    job.send(Topic.SAMPLES, {"stream": "s", "id": 7, "features": [1], "time": "2026-01-01T00:00:00Z"})
    job.learn(*blobs(100, source="camera", uri="https://example.com/a.png"))
    job.learn(*blobs(100, first=100), batch="later")
    for topic in RECORDS.keys() - {*RAW_TOPICS, Topic.EVENTS}:
        messages = [json.loads(record.value) for record in job.topics.read(topic)]
        assert messages
        validator = jsonschema.Draft202012Validator(json_schema(topic))
        for message in messages:
            validator.validate(message)


def test_identities_never_change():
    """Ledgers and vendors hold these."""
    assert request_id("cameras", text_key("frame-1")) == "r4aad3ef2c277-26300311cf825e90"
    assert content_keys("default", np.array([[1, 2]], np.float32)).tolist() == [2428356929408948397]
    assert text_keys(pa.array(["frame-1", None])).tolist() == [text_key("frame-1"), 0]
    assert parse_request_id(f" {request_id('s', -5).upper()} ")[1] == -5


@pytest.mark.parametrize(
    "features",
    [
        pa.array([[1, 2], [3, 4]], kind)
        for kind in (
            pa.list_(pa.float64()),
            pa.list_(pa.int16()),
            pa.large_list(pa.float32()),
            pa.list_(pa.float32(), 2),
        )
    ],
)
@pytest.mark.parametrize(
    "ids",
    [
        pa.array([1, 2]),
        pa.array(["1", "2"], pa.large_string()),
        pa.array(["1", "2"], pa.string_view()),
        pa.array(["1", "2"]).dictionary_encode(),
    ],
)
def test_arrow_columns_of_ordinary_types_decode_like_json(features, ids):
    rows = [
        {"id": 1, "features": [1, 2], "time": "1970-01-01T01:00:01+01:00"},
        {"id": "2", "features": [3.0, 4], "time": 2.5},
    ]
    columns = {
        "id": ids,
        "features": features,
        "time": pa.array([1_000, 2_500], pa.timestamp("ms")),
        "extra": [{"a": 1}] * 2,
    }
    from_json = decode({"stream": "s", "samples": rows, "extra": 1})
    assert decode(arrow(columns)).samples.to_pylist() == from_json.samples.to_pylist()
    assert from_json.samples["time"].to_pylist() == [1, 2.5]


def test_each_arrow_batch_may_bring_its_own_dictionary():
    kind = pa.dictionary(pa.int8(), pa.string())
    ids = pa.chunked_array([pa.array([f"{chunk}{n}" for n in range(100)], kind) for chunk in "ab"])
    piece = decode(arrow({"id": ids, "features": [[1.0]] * 200}))
    assert piece.samples["id"].to_pylist() == ids.to_pylist()


def test_a_null_link_is_ignored_whatever_its_neighbours_hold():
    rows = [{"id": "a", "features": [1], "links": ["b", None]}, {"id": "b", "features": [1], "links": [7]}]
    assert decode({"stream": "s", "samples": rows}).rejects == ()


@pytest.mark.parametrize("codec", ["zstd", "lz4"])
def test_compressed_arrow_is_read(codec):
    table = pa.table({"id": ["a"], "features": [[1.0] * 500]}, metadata={"stream": "s"})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
        writer.write(table)
    assert decode(bytes(sink.getvalue())).samples["features"].to_pylist() == [[1.0] * 500]


@pytest.mark.parametrize(
    ("message", "reason", "cause"),
    [
        (b"not json", "undecodable", "JSON"),
        (b"[1]", "undecodable", "object"),
        (b"\xff\xff\xff\xff\x01", "undecodable", "Arrow"),
        ({"samples": []}, "bad_envelope", "stream"),
        ({"stream": "", "samples": []}, "bad_envelope", "stream"),
        ({"stream": "s", "samples": 3}, "bad_envelope", "list"),
        ({"stream": "s", "batch": "b", "part": 0, "samples": []}, "bad_envelope", "together"),
        ({"stream": "s", "batch": "b", "part": 2, "parts": 2, "samples": []}, "bad_envelope", "from 0"),
        ({"stream": "s", "features": [1]}, "bad_field", "id is missing"),
        ({"stream": "s", "id": "a\0", "features": [1]}, "bad_field", "NUL"),
        ({"stream": "s", "id": "a", "features": [1], "uri": "a\nb"}, "bad_field", "control character"),
        ({"stream": "s", "id": "a", "features": ["1"]}, "bad_field", "list of numbers"),
        ({"stream": "s", "id": "a", "features": [1], "links": "b"}, "bad_field", "list of ids"),
        ({"stream": "s", "id": "a", "features": [1], "time": "noon"}, "bad_field", "RFC 3339"),
        ({"stream": "s", "id": "a", "features": [1e39]}, "bad_features", "infinity"),
        (arrow({"id": ["a"], "features": ["1,2"]}), "bad_field", "list of numbers"),
    ],
)
def test_a_bad_message_is_a_dead_letter_with_its_reason_and_position(message, reason, cause):
    piece = decode(message)
    [letter] = piece.rejects
    assert (letter["reason"], letter["partition"], letter["offset"], len(piece.samples)) == (reason, 2, 41, 0)
    assert cause in letter["detail"]


def test_a_refused_rows_payload_can_be_published_again():
    piece = decode({"stream": "s", "batch": "b", "samples": [{"id": "a", "features": [1], "time": "noon"}]})
    mended = json.loads(piece.rejects[0]["payload"]) | {"time": 12}
    assert decode(mended).samples["id"].to_pylist() == ["a"]


def test_a_big_batch_is_split_into_parts_that_kafka_accepts():
    samples, _ = to_samples(np.ones((5_000, 128)), text=["x" * 30_000] * 100 + [None] * 4_900)
    messages = encode_samples("s", "b", samples)
    pieces = [decode(message) for message in messages]
    assert max(map(len, messages)) < limits.PART_BYTES * 1.05
    assert [(piece.part, piece.parts) for piece in pieces] == [(part, len(pieces)) for part in range(len(pieces))]
    assert pa.concat_batches([piece.samples for piece in pieces]).equals(samples)
