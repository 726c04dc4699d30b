"""Decoding by wire format, in processor time beside JSON batches: `python -m tools.benchmarks.formats`."""

import json
import time
from collections import deque

from labelsieve.schemas.codecs.avro import AvroCodec
from labelsieve.schemas.codecs.mapping import own_message
from labelsieve.schemas.codecs.protobuf import ProtobufCodec
from labelsieve.schemas.codecs.samples import decode_samples
from labelsieve.schemas.elements import Record
from labelsieve.schemas.partition import Partition
from labelsieve.schemas.records import Topic
from labelsieve.schemas.registry_schemas import avro_schema, protobuf_schema
from tools.benchmarks.workload import Workload

ROWS, BATCH, REPEATS = 10_000, 500, 5


def rate(values, codec=None):
    seconds = []
    for _ in range(REPEATS):
        started = time.process_time()
        own = [own_message(Topic.SAMPLES, codec.decode(value)) for value in values] if codec else values
        deque(decode_samples(Record(Partition(Topic.SAMPLES, 0), n, 0, value) for n, value in enumerate(own)), 0)
        seconds.append(time.process_time() - started)
    return ROWS / min(seconds)


if __name__ == "__main__":
    singles = [message.value for message in Workload().bare_json(0, ROWS)]
    rows = [{"id": each["id"], "features": each["features"]} for each in map(json.loads, singles)]
    batches = [{"stream": "s", "batch": str(at), "samples": rows[at : at + BATCH]} for at in range(0, ROWS, BATCH)]
    peer = rate([json.dumps(batch).encode() for batch in batches])
    print(f"JSON batches: {peer:,.0f} rows/s\nsingle JSON samples: {rate(singles):,.0f} rows/s")
    codecs = {"Avro": AvroCodec(avro_schema(Topic.SAMPLES)), "Protobuf": ProtobufCodec(protobuf_schema(Topic.SAMPLES))}
    for name, codec in codecs.items():
        ours = rate([codec.encode(dict(batch)) for batch in batches], codec)
        print(f"{name} batches: {ours:,.0f} rows/s; ratio {ours / peer:.2f}")
