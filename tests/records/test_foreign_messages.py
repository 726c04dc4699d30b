"""What Kafka Connect, Debezium and other people's producers write, and a stand-in for a registry with contexts."""

import base64
import io
import json
import struct
from contextlib import closing, contextmanager
from urllib.parse import parse_qs, unquote, urlsplit

import fastavro
import pytest
from google.protobuf import descriptor_pb2, text_format

from labelsieve import LabelsieveError, Settings
from labelsieve.messaging.wire_formats import WireFormats
from labelsieve.schemas.codecs.avro import AvroCodec
from labelsieve.schemas.elements import Record, Unreadable
from labelsieve.schemas.partition import FIRST_EXTERNAL, Partition
from labelsieve.schemas.records import Topic
from tests.records.test_wire_formats import array, record
from tests.support.http import serving

DECIMAL, DAY = "org.apache.kafka.connect.data.Decimal", 86_400


@contextmanager
def registry(subjects, *, forbidden=(), names_subject=True):
    """`subjects` has an id and a schema for each. Like Confluent's, it looks for a subject in every context."""

    def answer(request, _):
        url = urlsplit(request.path)
        kind, name, *rest = f"{unquote(url.path)}/".removeprefix("/schemas").split("/")[1:]
        if kind == "types":
            return 200, b'["AVRO"]'
        if kind == "subjects":
            return (200, json.dumps(subjects[name][1]).encode()) if name in subjects else (404, b"{}")
        if int(name) in forbidden:
            return 403, b'{"error_code": 40301}'
        wanted = parse_qs(url.query).get("subject", [None])[0]
        holders = [each for each, (number, _) in subjects.items() if number == int(name)]
        found = [each for each in holders if each.rpartition(":")[2] == wanted]
        if not (found := found or [each for each in holders if ":" not in each]):
            return 404, b"{}"
        about = {"subject": found[0]}
        content = [about] if "versions" in rest else subjects[found[0]][1] | (about if names_subject else {})
        return 200, json.dumps(content).encode()

    with serving(answer) as url:
        yield url


def translated(values, fields=None, url=None, topic=Topic.SAMPLES):
    """What the job makes of the messages on the topic `theirs`, with the reason for each that it cannot read."""
    inputs = {topic.value: {"topic": "theirs", "stream": "s", "fields": fields or {}}}
    with closing(WireFormats(Settings(inputs=inputs, kafka={"registry_url": url}))) as formats:
        values = [each if isinstance(each, bytes) else json.dumps(each).encode() for each in values]
        read = formats.read([Record(Partition(topic, FIRST_EXTERNAL), 0, 0, value) for value in values])
    rows = [each.value.error.reason if isinstance(each.value, Unreadable) else json.loads(each.value) for each in read]
    return [{name: row[name] for name in row if name != "stream"} if isinstance(row, dict) else row for row in rows]


def framed(number, data):
    return struct.pack(">xI", number) + data


def avro(schema, **more):
    return {"schema": json.dumps(schema), **more}


def read_as(schema, data, fields=None, **options):
    with registry({"theirs-value": (1, schema)}) as url:
        return translated([framed(1, each) for each in data], fields, url, **options)


@pytest.mark.parametrize("names_subject", [True, False])
def test_a_schema_and_its_references_come_from_the_topics_own_context(names_subject):
    uses = [{"name": "Point", "subject": "point", "version": 1}]
    subjects = {
        "labelsieve.samples-value": (1, avro(record("Row", stream="string", id="int", features=array("int")))),
        "point": (2, avro(record("Point", y="int", x="int"))),
        ":.plant:theirs-value": (1, avro(record("Row", id="int", at="Point"), references=uses)),
        ":.plant:point": (2, avro(record("Point", x="int", y="int"))),
    }
    inputs = {"samples": {"topic": "theirs", "stream": "s", "fields": {"id": "id", "features": ["at.x", "at.y"]}}}
    own = Record(Partition(Topic.SAMPLES, 0), 0, 0, framed(1, b"\2s\x0e\4\2\4\0"))
    theirs = Record(Partition(Topic.SAMPLES, FIRST_EXTERNAL), 0, 0, framed(1, b"\x0e\2\4"))
    with (
        registry(subjects, names_subject=names_subject) as url,
        closing(WireFormats(Settings(inputs=inputs, kafka={"registry_url": url}))) as formats,
    ):
        rows = [json.loads(each.value) for each in formats.read([own, theirs])]
    assert rows == [{"stream": "s", "id": 7, "features": each} for each in ([1, 2], {"at.x": 1, "at.y": 2})]


def test_a_forbidden_schema_costs_one_input_but_no_output_is_passed_over():
    subjects = {"theirs-value": (1, avro(record("Row", id="int")))}
    with registry(subjects, forbidden=[2]) as url:
        assert translated([framed(2, b"\2"), framed(1, b"\2")], url=url) == ["unknown_schema", {"id": 1}]
        with (
            closing(WireFormats(Settings(kafka={"registry_url": url}))) as formats,
            pytest.raises(LabelsieveError, match="403"),
        ):
            formats.read([Record(Partition(Topic.LABEL_REQUESTS, 0), 0, 0, framed(2, b"\2"))])


def test_json_that_names_its_schema_needs_no_registry():
    assert translated([b"\1" + bytes(16) + b'{"id": 1}']) == [{"id": 1}]


@pytest.mark.parametrize(
    "unused",
    [
        {"type": ["null", "string"], "default": 0},
        {"type": "int", "default": None},
        {"type": {"type": "enum", "name": "Kind", "symbols": ["not-a-name"], "default": "other"}},
        {"type": {"type": "bytes", "logicalType": "decimal", "precision": 2, "scale": 5}},
        {"type": {"type": "bytes", "logicalType": "decimal", "scale": "2"}},
        {"type": {"type": "long", "logicalType": "timestamp-seconds"}},
        {"type": {"type": "fixed", "name": "Id", "size": 1, "logicalType": "uuid"}},
    ],
)
def test_a_flaw_in_an_unused_avro_field_costs_nothing(unused):
    schema = record("Row", id="int", x="int")
    schema["fields"].append({"name": "unused", **unused})
    assert read_as(avro(schema), [b"\2\4\0"], {"id": "id", "features": ["x"]}) == [{"id": 1, "features": {"x": 2}}]


def test_avro_names_are_found_in_their_own_namespaces():
    inner = record("Inner", kind=record("Kind", b="int"), again="Kind", outer="a.Kind") | {"namespace": "b"}
    schema = record("a.Row", kind=record("Kind", a="int"), inner=inner, again="Kind")
    content = {"kind": {"a": 1}, "inner": {"kind": {"b": 2}, "again": {"b": 3}, "outer": {"a": 4}}, "again": {"a": 5}}
    fastavro.schemaless_writer(sink := io.BytesIO(), schema, content)
    assert AvroCodec(json.dumps(schema)).decode(sink.getvalue()) == content


@pytest.mark.parametrize("date", [{"logicalType": "date"}, {"connect.name": "io.debezium.time.Date"}])
def test_avro_decimals_keep_their_digits_and_dates_are_days(date):
    schema = record(
        "Row",
        id={"type": "bytes", "logicalType": "decimal", "precision": 38},
        x={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 1},
        y=record("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes"),
        day={"type": "int", **date},
    )
    data = b"\x12" + (2**64 + 1).to_bytes(9) + b"\2\3" + b"\4\2\xfb" + b"\6"
    assert read_as(avro(schema), [data], {"id": "id", "features": ["x", "y"], "time": "day"}) == [
        {"id": 2**64 + 1, "features": {"x": 0.3, "y": -0.05}, "time": 3 * DAY}
    ]


def test_connects_json_has_numbers_for_decimals_and_no_dead_letter_for_a_delete():
    columns = [
        {"field": "key", "type": "bytes", "name": DECIMAL, "parameters": {"scale": "0"}},
        {"field": "xs", "type": "array", "items": {"type": "bytes", "name": DECIMAL, "parameters": {"scale": "2"}}},
        {"field": "y", "type": "struct", "name": "io.debezium.data.VariableScaleDecimal"},
        {"field": "day", "type": "int32", "name": "io.debezium.time.Date"},
    ]
    schema = {"type": "struct", "fields": [{"field": each, "fields": columns} for each in ("before", "after")]}
    row = {"key": "BNI=", "xs": ["+x4=", 0.5], "y": {"scale": 1, "value": "Dw=="}, "day": 2}
    events = [
        {"op": op, "source": {"table": "t"}, "before": before, "after": after}
        for op, before, after in (("c", None, row), ("d", row, None), ("t", None, None), ("c", None, {"key": "?"}))
    ]
    fields = {"id": "after.key", "features": ["after.xs.0", "after.xs.1", "after.y"], "time": "after.day"}
    assert translated([*({"schema": schema, "payload": each} for each in events), events[1]], fields) == [
        {"id": 1234, "features": {"after.xs.0": -12.5, "after.xs.1": 0.5, "after.y": 1.5}, "time": 2 * DAY},
        "undecodable",
    ]
    flattened = [{"id": 1, "time": 1.7e12, "__deleted": deleted} for deleted in ("true", "false")]
    assert translated(flattened) == [{"id": 1, "time": 1.7e9, "__deleted": "false"}]


def test_connects_json_schema_has_numbers_for_decimals():
    decimal = {"type": "string", "title": DECIMAL, "connect.parameters": {"scale": "1"}}
    schema = {"type": "object", "properties": {"label": {"oneOf": [{"type": "null"}, decimal]}}}
    assert read_as(avro(schema, schemaType="JSON"), [b'{"label": "Dw=="}']) == [{"label": 1.5}]


ROW = """
syntax: "proto3" dependency: ["google/type/date.proto", "confluent/type/decimal.proto", "confluent/meta.proto"]
enum_type { name: "K" value { name: "K_UNSPECIFIED" number: 0 } value { name: "CAT" number: 1 } }
message_type {
  name: "Row"
  field { name: "id" number: 1 type: TYPE_INT64 }
  field { name: "time" number: 2 type: TYPE_DOUBLE }
  field { name: "label" number: 3 type: TYPE_ENUM type_name: "K" }
  field { name: "parent" number: 4 type: TYPE_INT64 }
  field { name: "tags" number: 5 type: TYPE_STRING label: LABEL_REPEATED }
  field { name: "part" number: 6 type: TYPE_INT32 }
  field { name: "parts" number: 7 type: TYPE_INT32 }
  field { name: "day" number: 8 type: TYPE_MESSAGE type_name: "google.type.Date" }
  field { name: "price" number: 9 type: TYPE_MESSAGE type_name: "confluent.type.Decimal" }
}"""


def test_what_a_proto3_producer_left_unset_is_absent():
    described = text_format.Parse(ROW, descriptor_pb2.FileDescriptorProto()).SerializeToString()
    schema = {"schemaType": "PROTOBUF", "schema": base64.b64encode(described).decode()}
    empty, full = b"\0", b"\0\x11" + struct.pack("<d", 5) + b"\x18\1\x20\2\x4a\5\x0a\1\x0f\x18\1"
    assert read_as(schema, [empty, full]) == [
        {"id": 0, "tags": []},
        {"id": 0, "time": 5, "label": "CAT", "parent": 2, "tags": [], "price": 1.5},
    ]
    fields = {"id": "id", "features": ["time"], "time": "parent", "label": "tags"}
    assert read_as(schema, [empty], fields) == [{"id": 0, "features": {"time": 0}}]
    fields = {"request_id": "id", "label": "tags", "answered_at": "time"}
    assert read_as(schema, [empty], fields, topic=Topic.LABELS) == [{"request_id": 0, "label": []}]
