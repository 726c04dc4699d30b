"""Many messages of one reading each give what they give one at a time."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labelsieve.schemas.codecs.raw import decode_raw
from labelsieve.schemas.elements import Raw, Record
from labelsieve.schemas.partition import Partition
from labelsieve.schemas.records import Topic
from tests.support.gateways import TIME, cells

ODD = [None, "7", "text", True, [], [1], [1, 2], {}, {"x": 1}, 10**400, float("nan"), -1, 1.0, "a\0", ""]
FIELDS = ["stream", "source", "time", "x", "y", "note", "channels", "start", "rate", "first"]
TIMES = {
    "seconds": lambda n: TIME + n / 7,
    "nanoseconds": lambda n: (int(TIME) + n) * 10**9 + 123_456_789,
    "text": lambda n: f"2026-03-02T08:00:{n:02}Z",
}


def reading(number, shape, clock):
    message = {"stream": "s", "source": ["a", 7, "7"][number % 3], "time": TIMES[clock](number // 12)}
    channels = {"x": number, "y": None if number % 5 else number / 3}
    if shape == "tags":
        channels = [{"x": number}, {"x": number, "y": 1.5}][number % 2]
    return message | ({"channels": channels} if shape == "nested" else channels | {"note": "ok"})


def assert_same_as_one_at_a_time(messages):
    records = [Record(Partition(Topic.READINGS, 0), n, n, json.dumps(each).encode()) for n, each in enumerate(messages)]
    together, each_alone = decode_raw(records), [decode_raw([record]) for record in records]
    # The values of one time and channel are compared in their order, since the last one stands.
    assert by_recording(together.readings) == by_recording([part for raw in each_alone for part in raw.readings])
    assert together.letters == [letter for raw in each_alone for letter in raw.letters]
    assert places(together) == sorted(place for raw in each_alone for place in places(raw))
    noted = {(stream, name) for raw in each_alone for stream, names in raw.text_fields.items() for name in names}
    assert {(stream, name) for stream, names in together.text_fields.items() for name in names} == noted
    return together


def by_recording(parts):
    recordings = {(part.stream, part.first) for part in parts}
    return {each: cells(Raw([part for part in parts if (part.stream, part.first) == each])) for each in recordings}


def places(raw):
    return sorted((offset, part.stream, part.source) for part in raw.readings for offset in part.offsets.tolist())


@pytest.mark.parametrize("clock", TIMES)
@pytest.mark.parametrize("shape", ["flat", "nested", "tags"])
def test_sound_readings(shape, clock):
    raw = assert_same_as_one_at_a_time([reading(number, shape, clock) for number in range(48)])
    assert (len(places(raw)), raw.letters) == (48, [])


@pytest.mark.parametrize("field", FIELDS)
@settings(max_examples=25)
@given(
    st.sampled_from(ODD), st.sampled_from(["flat", "nested"]), st.sampled_from([(0, 1), (30, 31), (16, 32), (0, 48)])
)
def test_odd_values_among_them(field, value, shape, changed):
    messages = [reading(number, shape, "seconds") for number in range(48)]
    for message in messages[slice(*changed)]:
        (message["channels"] if shape == "nested" and field in "xy" else message)[field] = value
    assert_same_as_one_at_a_time(messages)
