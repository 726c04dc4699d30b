"""Builds or decodes hostile messages in a process of its own, so that a crash or a memory cap cannot end the tests."""

import json
import random
import resource
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from labelsieve import Sieve
from labelsieve.schemas import limits
from labelsieve.schemas.codecs.answers import decode_answer
from labelsieve.schemas.codecs.outputs import dead_letter_message, prediction_messages, request_message
from labelsieve.schemas.codecs.samples import decode_samples, row_letters
from labelsieve.schemas.elements import Record
from labelsieve.schemas.errors import BadRecord
from labelsieve.schemas.partition import Partition
from labelsieve.schemas.records import Topic

MEMORY_CAP = 1_500 * 2**20
ROWS = [
    {
        "id": f"s{n}",
        "features": [n, 1.5, -n],
        "task": "t",
        "parent": "s0",
        "source": "c",
        "time": n * 1.0,
        "links": ["s1"],
        "uri": "u",
        "text": "é",
        "label": [None, "a", "b"][n % 3],
    }
    for n in range(6)
]
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    2**70,
    10**400,
    1e308,
    float("nan"),
    "",
    " ",
    "\0",
    "x" * 2_000,
    "9999-12-31T23:59:59-23:59",
    "0001-01-01",
    [],
    [[]],
    [None],
    ["a", 1],
    [1e39],
    [10**400],
    {},
    {"a": 1},
]


def ipc(columns, compression=None):
    table = pa.table(columns).replace_schema_metadata({"stream": "s"})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write(table)
    return bytes(sink.getvalue())


def as_json(samples):
    return json.dumps({"stream": "s", "samples": samples}).encode()


def one_list(values):
    return pa.ListArray.from_arrays([0, len(values)], values)


def past_limits():
    many = 20_000
    repeated = pa.DictionaryArray.from_arrays(np.zeros(many, np.int32), ["x" * 500_000])
    yield "message", b" " * limits.MESSAGE_BYTES + as_json([])
    yield (
        "decompressed",
        ipc({"id": ["a"], "features": one_list(np.zeros(limits.MESSAGE_BYTES // 2, np.float32))}, "zstd"),
    )
    yield "widened", ipc({"id": ["a"], "features": one_list(np.zeros(limits.MESSAGE_BYTES, bool))}, "zstd")
    yield "dictionary", ipc({"id": repeated, "features": [[1.0]] * many})
    yield (
        "views",
        ipc({"id": pa.concat_arrays([pa.array(["x" * 500_000], pa.string_view())] * 150), "features": [[1.0]] * 150}),
    )
    yield "nulls", ipc({"id": ["a"], "features": one_list(pa.Array.from_buffers(pa.null(), 2**30, [None]))})
    yield "arrow rows", ipc({"id": pa.Array.from_buffers(pa.null(), 2**30, [None])})
    yield "json rows", as_json([{}] * (limits.BATCH_ROWS + 1))
    yield "width", as_json([{"id": "a", "features": [0] * (limits.FEATURE_WIDTH + 1)}])
    yield "json links", as_json([{"id": "a", "features": [0], "links": [""] * (limits.BATCH_LINKS + 1)}])
    yield (
        "arrow links",
        ipc({"id": ["a"], "features": [[0]], "links": one_list(np.zeros(limits.BATCH_LINKS + 1, np.int8))}),
    )
    yield "nesting", b'{"stream": "s", "x": ' + b"[" * 100_000
    yield "id", as_json([{"id": "a" * (limits.ID_BYTES + 1), "features": [0]}])
    yield "text", as_json([{"id": "a", "features": [0], "text": "a" * (limits.TEXT_BYTES + 1)}])
    yield "tasks", as_json([{"id": n, "features": [0], "task": str(n)} for n in range(limits.TASKS + 1)])
    yield "classes", as_json([{"id": n, "features": [n], "label": str(n)} for n in range(limits.CLASSES + 1)])


def handle(value):
    """Take a message as far as the job would. Returns the number of samples, and the dead letters."""
    [piece] = decode_samples([Record(Partition(Topic.SAMPLES, 0), 0, 0, value)])
    result = Sieve(learner="softmax").ask(piece.samples) if len(piece.samples) else Sieve().ask()
    letters = [*piece.rejects, *row_letters(piece, result.faults)]
    sent = [*map(request_message, result.requests), *map(dead_letter_message, letters)]
    sent += prediction_messages("s", result.predictions, as_json=True)
    assert all(len(message.value) < 2**20 for message in sent)
    return len(piece.samples), letters


def mutated_bytes(rng, value):
    value = bytearray(value)
    for _ in range(rng.choice([1, 1, 2, 8])):
        place = rng.randrange(len(value))
        word = rng.choice([b"\0" * 4, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\0\0\0\x80", rng.randbytes(1), b""])
        value[place : place + (len(word) or rng.randrange(40))] = word
        value = value or bytearray(b" ")
    return bytes(value)


def mutated_fields(rng, record):
    return record | {
        rng.choice([*record, "batch", "part", "parts"]): rng.choice(ODD_VALUES) for _ in range(rng.randrange(3))
    }


def fuzz(rounds, seed):
    rng = random.Random(seed)
    table = pa.Table.from_pylist(ROWS)
    odd = table.set_column(0, "id", pa.array(table["id"].to_pylist(), pa.string_view())).set_column(
        2, "task", table["task"].dictionary_encode()
    )
    seeds = [ipc(table), ipc(table, "zstd"), ipc(odd), ipc(odd, "lz4"), as_json(ROWS)]
    answer = {
        "request_id": "r" + "0" * 12 + "-" + "0" * 16,
        "label": "a",
        "annotator": "x",
        "answered_at": "2026-01-01T00:00:00Z",
        "status": "ok",
        "stream": "s",
        "sample_id": "a",
    }
    outcomes = {"samples": 0, "dead letters": 0, "answers": 0}
    for turn in range(rounds):
        if turn % 4:
            value = mutated_bytes(rng, rng.choice(seeds))
        else:
            value = json.dumps(
                mutated_fields(rng, {"stream": "s", "samples": [mutated_fields(rng, row) for row in ROWS]})
            ).encode()
        samples, letters = handle(value)
        outcomes["samples"] += bool(samples)
        outcomes["dead letters"] += bool(letters)
        value = json.dumps(mutated_fields(rng, answer)).encode()
        try:
            decode_answer(Record(Partition(Topic.LABELS, 0), 0, 0, mutated_bytes(rng, value) if turn % 2 else value))
            outcomes["answers"] += 1
        except BadRecord:
            pass
    return outcomes


def refuse(folder):
    outcomes = {}
    for path in folder.iterdir():
        started = time.process_time()
        _, letters = handle(path.read_bytes())
        outcomes[path.name] = [letters[0]["reason"], letters[0]["detail"], time.process_time() - started]
    return outcomes


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (int(sys.argv[1]),) * 2)
    print(json.dumps(fuzz(*map(int, sys.argv[3:])) if sys.argv[2] == "fuzz" else refuse(Path(sys.argv[3]))))
