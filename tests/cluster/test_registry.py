"""Messages that Confluent's own serializers write and read, through a real broker and a real schema registry."""

import base64
import importlib
import json
import struct
import subprocess
import sys
import uuid
from contextlib import closing
from datetime import UTC, datetime

import httpx
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.confluent import meta_pb2
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2
from google.type import date_pb2
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from labelsieve import LabelsieveError, Publisher, Settings
from labelsieve.messaging.topics import open_topics
from labelsieve.schemas.codecs.protobuf import ProtobufCodec
from labelsieve.schemas.errors import Outage
from labelsieve.schemas.json_schemas import FOLDER
from labelsieve.schemas.records import Topic
from tests.events import support as press
from tests.periods.support import SENSOR, send_readings
from tests.records.test_wire_formats import array, record
from tests.support.command import json_lines, labelsieve
from tests.support.data import blobs
from tests.support.http import serving
from tests.support.servers import environment, running
from tools.servers.registry import Registry

pytestmark = [pytest.mark.kafka, pytest.mark.slow]
FRAMES = {
    "common.proto": 'syntax = "proto3"; package acme; message Vector { repeated double values = 1; }',
    "frames.proto": """syntax = "proto3";
        package acme;
        import "common.proto";
        import "google/protobuf/timestamp.proto";
        message Other { string name = 1; }
        message Events {
          enum Camera { DOOR = 0; DOCK = 1; }
          message Frame {
            int64 number = 1; Vector embedding = 2; Camera camera = 3; google.protobuf.Timestamp at = 4;
            string label = 5;
          }
        }""",
    "orders.proto": """syntax = "proto3";
        package shop;
        import "confluent/meta.proto";
        import "confluent/type/decimal.proto";
        import "google/type/date.proto";
        message Order {
          enum Kind { KIND_UNSPECIFIED = 0; GIFT = 1; }
          confluent.type.Decimal number = 1 [(confluent.field_meta) = {params: [{key: "scale", value: "0"}]}];
          repeated float sizes = 2; google.type.Date day = 3; Kind kind = 4; int64 at = 5;
        }""",
}
FRAME_FIELDS = {"id": "number", "features": "embedding.values", "source": "camera", "time": "at"}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with running(Registry(tmp_path_factory.mktemp("registry"))) as server:
        yield server


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """Imports what protoc makes of the shipped schemas and of FRAMES."""
    folder = tmp_path_factory.mktemp("compiled")
    for name, text in (FRAMES | {path.name: path.read_text() for path in FOLDER.parent.glob("proto/*")}).items():
        (folder / name.replace("-", "_")).write_text(text)
    names = [path.name for path in folder.iterdir()]
    known = [each.DESCRIPTOR.serialized_pb for each in (descriptor_pb2, meta_pb2, decimal_pb2, date_pb2)]
    files = descriptor_pb2.FileDescriptorSet(file=map(descriptor_pb2.FileDescriptorProto.FromString, known))
    (folder / "known").write_bytes(files.SerializeToString())
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--descriptor_set_in=known", "--python_out=."]
    subprocess.run([*protoc, *names], cwd=folder, check=True)
    orders = folder / "orders_pb2.py"
    orders.write_text(orders.read_text().replace("from confluent", "from confluent_kafka.schema_registry.confluent"))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield lambda name: importlib.import_module(f"{name.replace('-', '_')}_pb2")


class Company:
    """Other people's clients."""

    def __init__(self, place, registry):
        self.servers, self.prefix = place["bootstrap_servers"], place["topic_prefix"]
        self.client = SchemaRegistryClient({"url": registry.url})
        self.settings = place | {"kafka": {"registry_url": registry.url, "partitions": 1}}

    def context(self, topic):
        return SerializationContext(self.prefix + topic, MessageField.VALUE)

    def own_topic(self, name, **source):
        with closing(KafkaAdminClient(bootstrap_servers=self.servers)) as admin:
            admin.create_topics({self.prefix + name: {"num_partitions": 2, "replication_factor": 1}})
            admin.wait_for_topics([self.prefix + name])
        return {"topic": self.prefix + name, **source}

    def send(self, topic, values, serializer=lambda value, _: value):
        with closing(KafkaProducer(bootstrap_servers=self.servers)) as producer:
            for value in values:
                producer.send(self.prefix + topic, serializer(value, self.context(topic)), b"key", partition=0).get()

    def read(self, topic, deserializer=lambda value, _: value):
        address, values = TopicPartition(self.prefix + topic, 0), []
        with closing(KafkaConsumer(bootstrap_servers=self.servers, auto_offset_reset="earliest")) as consumer:
            consumer.assign([address])
            while consumer.position(address) < consumer.end_offsets([address])[address]:
                values += [each.value for each in consumer.poll(200).get(address, ())]
        return [deserializer(value, self.context(topic)) for value in values]


@pytest.fixture
def company(on_kafka, registry):
    return Company(on_kafka, registry)


@pytest.mark.parametrize("wire", ["avro", "protobuf"])
def test_the_loop_runs_on_the_shipped_schemas(make_job, company, compiled, wire):
    job = make_job(rate=0.1, output_format=wire, **company.settings)

    def send(topic, kind, contents):
        if wire == "avro":
            schema = (FOLDER.parent / "avro" / f"{topic}.avsc").read_text()
            company.send(topic, contents, AvroSerializer(company.client, schema))
        else:
            kind = getattr(compiled(topic), kind)
            company.send(topic, [kind(**each) for each in contents], ProtobufSerializer(kind, company.client))

    def read(topic, kind):
        if wire == "avro":
            return company.read(topic, AvroDeserializer(company.client))
        messages = company.read(topic, ProtobufDeserializer(getattr(compiled(topic), kind)))
        return [{field.name: value for field, value in each.ListFields()} for each in messages]

    samples, truth = blobs(110, text="é", links=["s0"])
    short = [*samples[100:], {"id": "bad", "features": []}]
    send("samples", "SampleBatch", [{"stream": "s", "batch": "b", "samples": samples[:100]}])
    job.run()
    requests = read("label-requests", "LabelRequest")
    assert [(each["request_id"], each["text"]) for each in requests] == [(r["request_id"], "é") for r in job.requests]
    assert {each["request_id"]: each for each in job.requests} == {r["request_id"]: r for r in job.open_requests}
    send("labels", "Answer", [{"request_id": r["request_id"], "label": truth[r["sample_id"]]} for r in requests])
    job.run()
    send("samples", "SampleBatch", [{"stream": "s", "samples": short}])
    job.run()

    assert read("model-versions", "VersionNote")[-1]["human_labels"] == len(requests) > 0
    assert sorted(job.versions[-1]["classes"]["default"]) == ["ant", "bee", "cat"]
    assert [(each["id"], each["reason"]) for each in read("dead-letters", "DeadLetter")] == [("bad", "bad_features")]
    predictions = job.predictions
    assert sum(len(each["predictions"]) for each in read("predictions", "PredictionBatch")) == len(predictions)
    assert {row["id"] for row in predictions} == truth.keys()
    assert (predictions[0]["label"], predictions[-1]["label"] in truth.values()) == (None, True)
    shown = json_lines(labelsieve("tail", "samples", env=environment(**company.settings)).stdout)
    assert [(row["id"], row["features"]) for row in shown[:110]] == [(row["id"], row["features"]) for row in samples]


@pytest.mark.parametrize("wire", ["avro", "protobuf"])
def test_stretches_go_out_and_periods_come_back(make_job, company, compiled, wire):
    sensor = SENSOR | {"channels": ["ax", "absent"]}
    settings = {"max_labels": 1, "surroundings": 2, "tasks": {"default": {"multi_label": True}}}
    job = make_job(sensor=sensor, output_format=wire, **settings, **company.settings)
    send_readings(job, 100)
    job.run()
    [request] = job.requests
    assert request["stretch"].keys() == {"window_end", "times", "channels"}
    assert [each.keys() for each in request["stretch"]["channels"]] == [{"name", "values"}] * 2
    assert sorted(len(each["values"]) for each in request["stretch"]["channels"]) == [0, 200]

    period = {"start": request["start"], "end": request["end"]}
    if wire == "avro":
        answer = {"request_id": request["request_id"], "periods": [period | {"label": ["hum"]}]}
        serializer = AvroSerializer(company.client, (FOLDER.parent / "avro/labels.avsc").read_text())
    else:
        kind = compiled("labels").Answer
        answer = kind(request_id=request["request_id"], periods=[period | {"label_list": ["hum"]}])
        serializer = ProtobufSerializer(kind, company.client)
    company.send("labels", [answer], serializer)
    job.run()
    assert (job.stats().labels, job.dead_letters) == (5, [])


@pytest.mark.parametrize("wire", ["avro", "protobuf"])
def test_a_sensors_problem_goes_out_as_an_event(make_job, company, compiled, wire):
    job = make_job(sensor=press.SENSOR, output_format=wire, rate=0, **company.settings)
    press.send(job, press.readings(0, 60))
    press.send(job, press.readings(60, 20), ay=[None] * 400)
    press.send(job, press.readings(80, 20))
    job.run()
    if wire == "avro":
        events = company.read("events", AvroDeserializer(company.client))
    else:
        messages = company.read("events", ProtobufDeserializer(compiled("events").Event))
        events = [{field.name: value for field, value in each.ListFields()} for each in messages]
    assert [(each["problem"], each["channel"], each.get("label"), each.get("end")) for each in events] == [
        ("no_values", "ay", None, end) for end in (None, press.START + 80)
    ]
    assert [each["problem"] for each in job.rows(Topic.EVENTS)] == ["no_values"] * 2


@pytest.mark.parametrize("wire", ["avro", "protobuf", "connect", "json-schema"])
def test_a_topic_with_its_own_name_and_nested_fields_is_read_and_never_written(make_job, company, compiled, wire):
    source = company.own_topic("camera", stream="s", fields=FRAME_FIELDS)
    job = make_job(inputs={"samples": source}, **company.settings)
    at = datetime.fromtimestamp(1.7e9, UTC)
    frames = [
        {"number": n, "embedding": {"values": [n, 0.5]}, "camera": "DOCK", "at": at, "label": "no class"}
        for n in range(4)
    ]
    as_json = [frame | {"at": 1_700_000_000_000} for frame in frames]
    if wire == "avro":
        vector = json.dumps(record("acme.Vector", values=array("double")))
        company.client.register_schema(f"{company.prefix}vector", Schema(vector, "AVRO"))
        uses = [SchemaReference("acme.Vector", f"{company.prefix}vector", 1)]
        time = {"type": "long", "logicalType": "timestamp-millis"}
        first = record("acme.Frame", number="int", embedding="acme.Vector", camera="string", at=time)
        # The schema evolves: its fields move, one is widened and one is added.
        second = record("acme.Frame", label="string", at=time, camera="string", embedding="acme.Vector", number="long")
        for schema, some in ((first, frames[:2]), (second, frames[2:])):
            company.send("camera", some, AvroSerializer(company.client, Schema(json.dumps(schema), "AVRO", uses)))
    elif wire == "protobuf":
        kind = compiled("frames").Events.Frame
        company.send("camera", [kind(**frame) for frame in frames], ProtobufSerializer(kind, company.client))
    elif wire == "connect":
        company.send("camera", [json.dumps({"payload": each, "schema": {}}).encode() for each in as_json])
    else:
        schema = json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"})
        number = company.client.register_schema(f"{company.prefix}camera-value", Schema(schema, "JSON"))
        company.send("camera", [struct.pack(">xI", number) + json.dumps(each).encode() for each in as_json])
    company.send("camera", [None])
    with Publisher("s", job.settings) as publisher:
        publisher.publish([{"id": "published", "features": [9, 9]}])
    job.run()

    assert ({row["id"] for row in job.predictions}, job.dead_letters) == ({"0", "1", "2", "3", "published"}, [])
    assert [row for row in job.rows(Topic.SAMPLES) if row["id"] != "published"] == [
        {"stream": "s", "id": n, "features": [n, 0.5], "source": "DOCK", "time": 1.7e9} for n in range(4)
    ]
    assert len(company.read("camera")) == 5


@pytest.mark.parametrize("time", ["day", "at"])
def test_protobuf_with_the_types_that_a_registry_has_built_in(make_job, company, compiled, time):
    fields = {"id": "number", "features": "sizes", "label": "kind", "time": time}
    job = make_job(inputs={"samples": company.own_topic("orders", stream="s", fields=fields)}, **company.settings)
    kind = compiled("orders").Order
    full = kind(number={"value": b"\x04\xd2"}, sizes=[1], day={"year": 1970, "month": 1, "day": 3}, kind=1, at=172_800)
    company.send("orders", [full, kind(number={"value": b"\x07"}, sizes=[2])], ProtobufSerializer(kind, company.client))
    assert job.rows(Topic.SAMPLES) == [
        {"stream": "s", "id": 1234, "features": [1], "label": "GIFT", "time": 172_800},
        {"stream": "s", "id": 7, "features": [2]},
    ]


@pytest.mark.parametrize("wire", ["avro", "protobuf"])
def test_a_schema_that_is_named_by_its_guid_in_a_header_is_read(make_job, company, registry, compiled, wire):
    def with_guids(request, body):
        """Apicurio has no GUIDs, so each is made of the id."""
        head, guids, guid = request.path.partition("/guids/")
        path = f"{head}/ids/{uuid.UUID(guid[:36]).int}{guid[36:]}" if guids else head
        content_type = {"Content-Type": "application/json"}
        answer = httpx.request(request.command, registry.url + path, content=body, headers=content_type)
        content = answer.json()
        if "id" in content:
            content["guid"] = str(uuid.UUID(int=content["id"]))
        return answer.status_code, json.dumps(content).encode()

    with serving(with_guids) as url, closing(KafkaProducer(bootstrap_servers=company.servers)) as producer:
        source = company.own_topic("camera", stream="s", fields={"id": "number", "features": "embedding.values"})
        job = make_job(inputs={"samples": source}, **company.settings | {"kafka": {"registry_url": url}})
        client, options = SchemaRegistryClient({"url": url}), {"schema.id.serializer": header_schema_id_serializer}
        frame = {"number": 3, "embedding": {"values": [1, 2]}}
        if wire == "avro":
            schema = record("Frame", number="int", embedding=record("Vector", values=array("double")))
            serializer = AvroSerializer(client, json.dumps(schema), conf=options)
        else:
            frame = compiled("frames").Events.Frame(**frame)
            serializer = ProtobufSerializer(type(frame), client, options)
        context = SerializationContext(source["topic"], MessageField.VALUE, [("trace", b"__value_schema_id")])
        producer.send(source["topic"], serializer(frame, context), headers=[*context.headers, ("last", b"")]).get()
        assert job.rows(Topic.SAMPLES) == [{"stream": "s", "id": 3, "features": [1, 2]}]


def test_lists_of_samples_and_answers_are_mapped_too(make_job, company):
    fields = {"stream": "site", "batch": "run", "samples": "data.rows", "id": "key", "features": ["x", "more.1"]}
    answers = {"request_id": "job.ref", "label": "result.0.value", "answered_at": "done"}
    inputs = {"samples": company.own_topic("runs", fields=fields), "labels": company.own_topic("done", fields=answers)}
    job = make_job(rate=0.1, inputs=inputs, **company.settings)
    samples, truth = blobs(100, width=2)
    rows = [{"key": each["id"], "x": each["features"][0], "more": [0, each["features"][1]]} for each in samples]
    company.send("runs", [json.dumps({"site": "s", "run": 7, "data": {"rows": rows}}).encode(), b'{"site": "s"}'])
    job.run()
    done = [
        {"job": {"ref": each["request_id"]}, "result": [{"value": truth[each["sample_id"]]}], "done": 1.7e12}
        for each in job.requests
    ]
    company.send("done", [json.dumps(each).encode() for each in done])
    job.run()
    assert (job.versions[-1]["human_labels"], job.predictions[0]["batch"]) == (len(done), "7")
    assert [(each["detail"], each["partition"]) for each in job.dead_letters] == [("data.rows must be a list", 10_000)]


def test_an_unknown_schema_id_is_a_dead_letter_that_can_be_sent_again_once_it_is_known(make_job, company):
    source = company.own_topic("camera", stream="s", fields={"id": "name", "features": ["size"]})
    settings = company.settings | {"inputs": {"samples": source}}
    job = make_job(**settings)

    def register(name):
        schema = json.dumps(record(f"x{company.prefix}{name}", name="string", size="int"))
        return company.client.register_schema(company.prefix + name, Schema(schema, "AVRO"))

    coming = register("Earlier") + 1
    company.send("camera", [struct.pack(">xI", coming) + b"\x02a\x02"])
    company.send("labels", [struct.pack(">xI", 10**6) + b"\x02a"])
    job.run()
    assert [each["reason"] for each in job.dead_letters] == ["unknown_schema"] * 2
    assert register("Later") == coming
    env = environment(home=job.settings.home, **settings)
    assert "1 could not be sent" in labelsieve("dead-letters", "resend", "--all", env=env, check=False).stderr
    job.run()
    assert [row["id"] for row in job.predictions] == ["a"]


def test_a_registry_that_is_away_or_refuses_loses_nothing_and_shows_no_secret(company, registry, caplog):
    caplog.set_level("INFO")
    gateway = {"status": 503}

    def forward(request, _):
        assert request.headers["Authorization"] == f"Basic {base64.b64encode(b'key:s3cret').decode()}"
        if gateway["status"]:
            return gateway["status"], b"s3cret"
        answer = httpx.get(registry.url + request.path)
        return answer.status_code, answer.content

    with serving(forward) as url:
        kafka = {"registry_url": url.replace("//", "//key:s3cret@"), "partitions": 1}
        settings = Settings(**company.settings | {"kafka": kafka})
        with open_topics(settings) as topics, closing(topics.reader()) as reader:
            schema = json.dumps(record("Bare", stream="string", id="string", features=array("float")))
            sample = {"stream": "s", "id": "a", "features": [1.0]}
            company.send("samples", [sample], AvroSerializer(company.client, schema))
            reader.seek(topics.starts(topics.partitions(Topic.SAMPLES)))
            for gateway["status"], kind in ((503, Outage), *((each, LabelsieveError) for each in (401, 403, 404))):
                with pytest.raises(kind) as raised:
                    reader.poll(10)
                assert (type(raised.value), "s3cret" in str(raised.value)) == (kind, False)
            gateway["status"] = None
            assert [json.loads(each.value) for each in reader.poll(10)] == [sample]
    assert "s3cret" not in caplog.text + repr(settings)


def test_protobuf_schemas_are_read_as_text_and_as_descriptors(compiled):
    frames, common = compiled("frames"), compiled("common")
    message = frames.Events.Frame(number=0, embedding={"values": [1]}, at={"seconds": 5})
    described = [base64.b64encode(each.DESCRIPTOR.serialized_pb).decode() for each in (frames, common)]
    for main, imported in (described, (FRAMES["frames.proto"], FRAMES["common.proto"])):
        content = ProtobufCodec(main, {"common.proto": imported}).decode(b"\4\2\0" + message.SerializeToString())
        assert (content.pop("embedding")["values"].tolist(), content) == ([1], {"number": 0, "camera": "DOOR", "at": 5})
