"""What the paths of an input find in other people's records, with no broker."""

import base64
import io
import json
from contextlib import closing

import fastavro
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from hypothesis import given
from hypothesis import strategies as st

from labelsieve import LabelsieveError, Settings, load_settings
from labelsieve.messaging.router import Router
from labelsieve.messaging.source import Poll
from labelsieve.messaging.wire_formats import WireFormats
from labelsieve.schemas.codecs.raw import decode_raw, own_values
from labelsieve.schemas.elements import Record
from labelsieve.schemas.partition import FIRST_EXTERNAL, Partition
from labelsieve.schemas.records import Topic
from tests.records.test_foreign_messages import avro, framed, registry
from tests.records.test_wire_formats import array, record
from tests.support.gateways import RECIPES, SOURCE, TIME, VALUES, as_bytes, cells

T = TIME
WIDE = {"source": "id", "time": "t", "channels": "*"}
NAMED = WIDE | {"channels": ["x", "y"]}
PAIR = {"source": "id", "time": "t", "channel": "tag", "value": "v"}
PAIRS = {"source": "id", "time": "t", "channel": "m[*].tag", "value": "m[*].v"}
ROWS = {"source": "id", "time": "m[*].t", "channels": "m[*]"}


def message(**fields):
    return {"value": {"id": "a", "t": T} | fields}


def translated(fields, records, topic=Topic.READINGS, url=None, **more):
    inputs = {topic.value: {"topic": "theirs", "stream": "s", "fields": fields} | more}
    settings = Settings(inputs=inputs, sensor={"window": 2}, video={}, kafka={"registry_url": url})
    on_the_wire = [
        Record(
            Partition(topic, FIRST_EXTERNAL),
            offset,
            each.get("timestamp", -1) / 1_000,
            as_bytes(each["value"]),
            each["key"].encode() if isinstance(each.get("key"), str) else each.get("key"),
            {name.encode(): text.encode() for name, text in each.get("headers", {}).items()},
        )
        for offset, each in enumerate(records)
    ]
    with closing(WireFormats(settings)) as formats:
        return formats.read(on_the_wire)


def read(fields, *records, **options):
    return decode_raw(translated(fields, records, **options))


def on_our_topic(*values):
    return decode_raw(Record(Partition(Topic.READINGS, 0), at, 0, as_bytes(value)) for at, value in enumerate(values))


def at(time=T, source="a", **values):
    return [(source, time, name, value) for name, value in sorted(values.items())]


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_gives_each_reading_in_few_arrays(name):
    recipe, seconds = RECIPES[name], range(50)
    records = [each for n in seconds for each in recipe.records(T + n, dict.fromkeys(VALUES, n))]
    raw = read(recipe.settings["fields"], *records)
    assert cells(raw) == [(SOURCE, T + n, channel, n) for n in seconds for channel in VALUES]
    assert (len(raw.readings) <= len(VALUES), raw.letters) == (True, [])


SHAPES = {
    "a list at the top": (
        {"source": "[*].id", "time": "[*].t", "channels": "[*]"},
        {"value": [{"id": "a", "t": T, "x": 1}, {"id": 7, "t": T + 1, "x": 2}]},
        at(T + 1, "7", x=2) + at(x=1),
    ),
    "lists within lists": (
        {"source": "d[*].id", "time": "t", "channel": "d[*].m[*].tag", "value": "d[*].m[*].v"},
        message(d=[{"id": "b", "m": [{"tag": "x", "v": 1}, {"tag": 5, "v": 2}]}, {"id": "c", "m": []}]),
        at(source="b", x=1, **{"5": 2}),
    ),
    "one reading in place of a list": (ROWS, message(m={"t": T + 1, "x": 1}), at(T + 1, x=1)),
    "rows as lists": (
        {"source": "id", "time": "m[][0]", "channels": {"x": "m[].1"}},
        message(m=[[T, 1], [T + 1, 2]]),
        at(x=1) + at(T + 1, x=2),
    ),
    "channels inside and outside the list": (
        ROWS | {"channels": ["m[*].x", "battery", "state.*"]},
        message(battery=9, state={"on": True}, m=[{"t": T, "x": 1}, {"t": T + 1, "x": 2}]),
        at(x=1, battery=9, on=1) + at(T + 1, x=2, battery=9, on=1),
    ),
    "a list at a rate": (
        {"source": "id", "start": "t", "rate": "hz", "channels": ["m[*].x"]},
        message(hz=4, m=[{"x": 1}, {}, {"x": 3}]),
        at(x=1) + at(T + 0.5, x=3),
    ),
    "a waveform beside a single number": (
        {"source": "id", "start": "t", "rate": "hz", "channels": "*"},
        message(hz=2, x=[1, "2"], heat=60),
        at(heat=60, x=1) + at(T + 0.5, x=2),
    ),
    "a list of times": (NAMED, message(t=[T, T + 1], x=[1, 2], y=None), at(x=1, y=None) + at(T + 1, x=2, y=None)),
    "objects named for their sources": (
        {"source": "*", "time": "*[*].ts", "channels": "*[*].values"},
        {"value": {"a": [{"ts": T * 1_000, "values": {"x": 1}}], "b": [{"ts": T, "values": {"x": 2}}]}},
        at(x=1) + at(source="b", x=2),
    ),
    "fields as pairs, beside the time": (PAIR | {"channel": "*", "value": "*"}, message(x=1), at(x=1)),
    "typed values and a time in two parts": (
        PAIRS | {"time": {"seconds": "m[*].s", "nanos": "m[*].ns"}, "value": "m[*].v.*"},
        message(m=[{"tag": "x", "s": T, "ns": 5e8, "v": {"double": 1.5}}, {"tag": "y", "s": T, "v": {"int": "2"}}]),
        at(y=2) + at(T + 0.5, x=1.5),
    ),
    "paths to try in turn": (PAIR | {"value": ["double", "int"]}, message(tag="x", double=None, int=0), at(x=0)),
    "nested objects": (
        WIDE | {"time": "meta.t"},
        {"value": {"id": "a", "meta": {"t": T}, "acc": {"x": 1}}},
        at(**{"acc.x": 1}),
    ),
    "two objects with the same fields": (
        WIDE | {"channels": ["acc.*", "gyro.*"]},
        message(acc={"x": 1}, gyro={"x": 2}),
        at(**{"acc.x": 1, "gyro.x": 2}),
    ),
    "names with dots, brackets or digits": (
        WIDE | {"channels": {"x": "a.b.v", "y": "c[0]", "z": "ports.0.v", "w": "axes.1", "u": "L*"}},
        message(**{"a.b": {"v": 1}, "c[0]": 2, "ports": {"0": {"v": 3}}, "axes": [0, 4], "L*": 5}),
        at(x=1, y=2, z=3, w=4, u=5),
    ),
    "paths that end alike": (
        WIDE | {"channels": ["p.v", "q.v"]},
        message(p={"v": 1}, q={"v": 2}),
        at(**{"p.v": 1, "q.v": 2}),
    ),
    "numbers as text": (WIDE, message(x=" -1.5e1", y="TRUE", z="", w=False), at(x=-15, y=1, z=None, w=0)),
    "JSON as text in a field": (
        {"source": "body.id", "time": "t", "channels": "body"},
        message(body='{"id": 12, "x": 1}'),
        at(source="12", x=1),
    ),
    "JSON as bytes in Connect's envelope": (
        WIDE,
        {
            "value": {
                "schema": {"type": "bytes"},
                "payload": base64.b64encode(as_bytes(message(x=1)["value"])).decode(),
            }
        },
        at(x=1),
    ),
    "a bare number": (
        {"source": "$headers.unit.id", "time": "$timestamp", "channel": "$key", "value": "$"},
        {"key": "x", "headers": {"unit.id": "007"}, "timestamp": T * 1_000, "value": b"1.5"},
        at(source="007", x=1.5),
    ),
    "a key in JSON": (NAMED | {"source": "$key.unit"}, message(x=1) | {"key": '{"unit": "b"}'}, at(source="b", x=1)),
    "a key in Connect's envelope": (
        NAMED | {"source": "$key"},
        message(x=1) | {"key": '{"schema": {"type": "string"}, "payload": "b"}'},
        at(source="b", x=1),
    ),
    "fields that start with a dollar": (
        {"source": "$id", "time": "$.$timestamp", "channels": "*"},
        {"value": {"$id": "a", "$timestamp": T, "x": 1}},
        at(x=1),
    ),
    "our own format": ({}, {"value": {"source": "a", "time": T, "channels": {"x": 1, "q": "good"}}}, at(x=1)),
    "our own flat format": ({}, {"value": {"source": "a", "time": T, "x": 1, "more": {"y": 2}}}, at(x=1)),
}


@pytest.mark.parametrize(("fields", "sent", "expected"), SHAPES.values(), ids=SHAPES)
def test_a_shape_is_read_and_can_be_sent_again_in_our_own_format(fields, sent, expected):
    [own] = translated(fields, [sent])
    for raw in (decode_raw([own]), on_our_topic(*own_values(own))):
        assert (cells(raw), raw.letters) == (expected, [])


def test_the_settings_name_the_source_of_messages_that_have_none():
    raw = read({"time": "t", "channels": "*"}, {"value": {"t": T, "x": 1}}, source="b")
    assert cells(raw) == at(source="b", x=1)


def test_text_is_passed_over_and_named():
    tags = [{"tag": "mode", "v": "auto"}, {"tag": "x", "v": 1}, {"tag": "wave", "v": [1, 2]}, {"tag": "y", "int": 2}]
    for raw, names in (
        (read(WIDE, message(x=1, quality="good", notes=["a"], serial="1_000")), {"quality", "notes", "serial"}),
        (read(PAIRS, message(m=tags)), {"mode", "wave", "y"}),
        (on_our_topic({"stream": "s", "source": "a", "time": T, "x": 1, "quality": "good"}), {"quality"}),
    ):
        assert (cells(raw), raw.letters, raw.text_fields) == (at(x=1), [], {"s": names})


def test_the_names_of_text_fields_are_few_short_and_printable():
    [names] = read(WIDE, message(**{f"\0{n}" + "x" * 500: "text" for n in range(500)})).text_fields.values()
    assert (len(names), max(map(len, names)), all(map(str.isprintable, names))) == (100, 80, True)


@pytest.mark.parametrize(
    ("fields", "sent"),
    [
        (WIDE, {"value": {"status": "online"}}),
        (WIDE, message()),
        (NAMED, message(status="online")),
        (NAMED, message(x=None, seq=3)),
        (PAIR, message(tag="mode", v="auto", seq=3)),
        (PAIR, message(tag="x", v=None, seq=3)),
        (PAIRS, message(m=[], seq=3)),
        (PAIRS, message(m=None, seq=3)),
        (PAIRS, message(status="online")),
        (PAIR | {"value": "$"}, {"value": b"OFF"}),
        (ROWS, message(m=[{"t": T}])),
    ],
)
def test_a_message_without_a_number_is_no_dead_letter(fields, sent):
    raw = read(fields, sent)
    assert (raw.readings, raw.letters) == ([], [])


@pytest.mark.parametrize(
    ("fields", "sent", "cause"),
    [
        (NAMED, message(z=1), "nothing at x or y (fields.channels); the message's fields begin with id, t, z"),
        (NAMED, {"value": {"hello": "world"}}, "nothing at x or y"),
        (WIDE | {"channels": "tags.*.Value"}, message(tags={"x": {"value": 1}}), "nothing at tags.*.Value"),
        (PAIR, message(tag="x", value="1"), "nothing at v "),
        (PAIR, message(name="x", v=1), "nothing at tag "),
        (PAIRS, message(metrics=[{"tag": "x", "v": 1}]), "nothing at m[*].v"),
        (ROWS, message(m=[{"t": T, "x": 1}, {"x": 2}]), "nothing at m[*].t"),
        (NAMED | {"source": "$key"}, message(x=1), "nothing at $key"),
        (NAMED | {"source": "$key"}, message(x=1) | {"key": b"\xff"}, "source must be text"),
        (NAMED | {"time": "$headers.ts"}, message(x=1), "nothing at $headers.ts"),
        (NAMED | {"time": "$timestamp"}, message(x=1), "nothing at $timestamp"),
        (WIDE | {"channels": {"x": "m.0.v"}}, message(m=[{"tag": "y", "v": 1}]), "m.0.v takes one place"),
        (PAIR | {"value": "m[0].v"}, message(tag="x", m=[{"v": 1}, {"v": 2}]), "write [*] in place of 0"),
        (WIDE | {"channels": "m.*.v"}, message(m=[{"v": 1}]), "write [*] in place of *"),
        (WIDE | {"channels": "m"}, message(m=[{"v": 1}]), "only within a list or a text"),
        (WIDE, message(body='{"x": 1}'), "only within a list or a text"),
        (WIDE | {"channels": "m[*]"}, message(m=[{"x": 1}, {"x": 2}]), "several values at one time"),
        (PAIR, message(tag="x", v=[1, 2]), "a positive rate"),
        (ROWS, message(m=[0] * 200_001), "limit of 200,000"),
        ({}, {"value": {"name": "a", "data": {"x": 1}}}, "nothing at channels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_message_whose_numbers_would_be_lost_is_a_dead_letter_whole(fields, sent, cause):
    raw = read(fields, sent)
    [(_, letter)] = raw.letters
    assert (raw.readings, cause in letter["detail"]) == ([], True), letter


@pytest.mark.parametrize("channels", [{"x": 1, "quality": "good"}, {"x": None}, {}])
def test_our_own_topic_stays_strict(channels):
    raw = on_our_topic({"stream": "s", "source": "a", "time": T, "channels": channels})
    assert (raw.readings, len(raw.letters)) == ([], 1)


@given(st.lists(st.tuples(st.integers(0, 2), st.sets(st.sampled_from("xyz"), min_size=1), st.booleans())))
def test_values_of_one_time_and_channel_keep_their_order(rows):
    sent, expected = [], []
    for number, (second, names, is_burst) in enumerate(rows):
        channels = dict.fromkeys(sorted(names), [number] if is_burst else number)
        sent.append({"stream": "s", "source": "a", "time": T + second, "channels": channels})
        expected += at(T + second, **dict.fromkeys(names, number))
    assert cells(on_our_topic(*sent)) == sorted(expected)


_JSON = st.recursive(
    st.sampled_from([None, True, 0, T, 1e308, 10**400, "", "a", "1", '{"v": 1}', "[1]"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["m", "v", "t", "tag", "id"]), inner),
)


@given(st.lists(_JSON, min_size=4, max_size=4))
def test_no_message_stops_the_job(values):
    odd = dict(zip(("m", "v", "t", "tag"), values, strict=True))
    records = [{"value": values[0]}, message(**odd), *(message(x=1, **{name: odd[name]}) for name in odd)]
    for fields in (WIDE, PAIR, PAIRS, ROWS, *(shape[0] for shape in SHAPES.values())):
        raw = read(fields, *records)
        assert all(part.values.shape == (len(part.times), len(part.channels)) for part in raw.readings)


def test_avro_has_lists_nulls_and_keys():
    schema = record("Batch", seq="int", m=array(record("Metric", tag="string", t="long", v=["null", "double"])))
    records = []
    for values in ([1.5, None], [None]):
        metrics = [{"tag": "xy"[n], "t": T, "v": value} for n, value in enumerate(values)]
        fastavro.schemaless_writer(sink := io.BytesIO(), schema, {"seq": 3, "m": metrics})
        records.append({"key": framed(2, b"\2b"), "value": framed(1, sink.getvalue())})
    with registry({"theirs-value": (1, avro(schema)), "theirs-key": (2, avro(record("Key", unit="string")))}) as url:
        raw = read(PAIRS | {"source": "$key.unit", "time": "m[*].t"}, *records, url=url)
    assert (cells(raw), raw.letters, raw.text_fields) == (at(source="b", x=1.5), [], {})


BATCH = """
name: "batch.proto" syntax: "proto3"
message_type {
  name: "Batch"
  field { name: "t" number: 1 type: TYPE_INT64 }
  field { name: "m" number: 2 type: TYPE_MESSAGE type_name: "Metric" label: LABEL_REPEATED }
}
message_type {
  name: "Metric" oneof_decl { name: "value" }
  field { name: "tag" number: 1 type: TYPE_STRING }
  field { name: "t" number: 2 type: TYPE_INT64 }
  field { name: "whole" number: 3 type: TYPE_INT64 oneof_index: 0 }
  field { name: "real" number: 4 type: TYPE_DOUBLE oneof_index: 0 }
}"""


def test_protobuf_has_a_field_for_each_type_and_a_zero_for_no_time():
    file = text_format.Parse(BATCH, descriptor_pb2.FileDescriptorProto())
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    batch = message_factory.GetMessageClass(pool.FindMessageTypeByName("Batch"))
    sent = batch(t=T, m=[{"tag": "x", "whole": 0}, {"tag": "y", "t": T + 1, "real": 1.5}])
    schema = {"schemaType": "PROTOBUF", "schema": base64.b64encode(file.SerializeToString()).decode()}
    fields = {"time": ["m[*].t", "t"], "channel": "m[*].tag", "value": ["m[*].whole", "m[*].real"]}
    with registry({"theirs-value": (1, schema)}) as url:
        raw = read(fields, {"value": framed(1, b"\0" + sent.SerializeToString())}, url=url, source="a")
    assert (cells(raw), raw.letters) == (at(x=0) + at(T + 1, y=1.5), [])


def test_samples_and_frames_take_the_key_headers_and_time():
    metadata = {"key": "k", "headers": {"ts": f"{T}000"}, "timestamp": (T + 1) * 1_000}
    fields = {"samples": "$", "id": "n", "features": "xs", "source": "$key", "time": "$headers.ts"}
    [samples] = translated(fields, [metadata | {"value": [{"n": 1, "xs": [2]}]}], Topic.SAMPLES)
    assert json.loads(samples.value)["samples"] == [{"id": 1, "features": [2], "source": "k", "time": T}]
    fields = {"source": "$key", "time": "$timestamp", "uri": "at"}
    [frame] = read(fields, metadata | {"value": {"at": "/a.png"}}, topic=Topic.FRAMES).frames
    assert (frame.source, frame.time, frame.uri) == ("k", T + 1, "/a.png")


def test_the_first_worker_hears_of_text_in_admitted_streams_and_of_a_refused_message_once(make_job):
    job = make_job(streams={"s": {"sensor": {"window": 2}}})
    tags = [{"tag": "x", "v": 1}, {"tag": "y", "v": 2}, {"tag": "mode", "v": "auto"}]
    records = translated(PAIRS | {"stream": "to"}, [message(m=tags), message(m=tags, to="no sensor")])
    routed = dict(Router(job.ledger, 3, job.clock).route(Poll("0/1/", records)))
    assert {slot: raw.text_fields for slot, raw in routed.items() if raw.text_fields} == {0: {"s": {"mode"}}}
    assert [(letter["offset"], letter["reason"]) for _, letter in routed[0].letters] == [(1, "bad_envelope")]


@pytest.mark.parametrize(
    ("name", "fields", "cause"),
    [
        ("readings", WIDE | {"value": "v"}, "fields needs either channels, or both channel and value"),
        ("readings", {"source": "id", "time": "t", "value": "v"}, "both channel and value"),
        ("readings", {"source": "id", "channels": "*"}, "needs time or start; the record's own time is $timestamp"),
        ("readings", WIDE | {"time": "$header.ts"}, "fields.time: write $headers"),
        ("readings", WIDE | {"time": "$timestamp.ms"}, "fields.time: $timestamp is a number"),
        ("readings", WIDE | {"time": {"ms": "t"}}, "fields.time: a time in two parts"),
        ("readings", WIDE | {"source": ""}, "fields.source: a path cannot be empty"),
        ("readings", WIDE | {"source": {"a": "b"}}, "fields.source: give a path"),
        ("readings", WIDE | {"channels": []}, "fields.channels: give at least one path"),
        ("readings", WIDE | {"channels": "m[*]x"}, "fields.channels: 'm[*]x' needs a dot"),
        ("readings", ROWS | {"channels": ["x"]}, "fields.time: 'm[*].t' goes through a list that 'x' is not in"),
        ("readings", ROWS | {"channels": ["m[*].x", "n[*]"]}, "fields.channels: 'n[*]' goes through another list"),
        ("readings", WIDE | {"time": "m.*.t", "channels": "m.*.v"}, "fields.channels: where each field has a time"),
        ("samples", {"id": "m[*].id", "features": "x"}, "fields.id: only readings take [*]"),
    ],
)
def test_settings_that_cannot_work_are_refused_by_field(name, fields, cause):
    with pytest.raises(LabelsieveError) as raised:
        load_settings(sensor={"window": 2}, inputs={name: {"topic": "t", "stream": "s", "fields": fields}})
    assert (f"inputs.{name}." in str(raised.value), cause in str(raised.value)) == (True, True), raised.value
