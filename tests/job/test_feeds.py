"""Feeds as plants send them lose nothing, and `status` accounts for every reading."""

import random
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from labelsieve import SensorFeatures
from labelsieve.ledger.stores.extraction import SqlExtraction
from labelsieve.ledger.stores.streams import SqlStreams
from labelsieve.messaging.source import Source
from labelsieve.schemas.codecs import arrow_ipc
from labelsieve.schemas.codecs.raw import decode_raw
from labelsieve.schemas.elements import Heartbeat, Message
from labelsieve.schemas.errors import Outage
from labelsieve.schemas.records import Topic
from labelsieve.stages.extract.stage import ExtractStage
from tests.operators.support import as_json, command, words
from tests.support.ledgers import copy_database

START, CHANNELS = 1_700_000_400, ["rpm", "temp"]


def signal(seconds, step=0.1, start=START, seed=0):
    times = np.round(start + np.arange(round(seconds / step)) * step, 3)
    return times, np.random.default_rng(seed).normal((1_500, 60), 5, (len(times), 2)).round(2)


def rows(times, values, source="fan", channels=CHANNELS):
    return [
        {"stream": "s", "source": source, "time": time, "channels": dict(zip(channels, row, strict=True))}
        for time, row in zip(times.tolist(), values.tolist(), strict=True)
    ]


def tags(times, values, source="fan"):
    return [row | {"channels": dict([tag])} for row in rows(times, values, source) for tag in row["channels"].items()]


def burst(times, values, source="fan"):
    channels = dict(zip(CHANNELS, values.T.tolist(), strict=True))
    return {"stream": "s", "source": source, "time": times.tolist(), "channels": channels}


def in_python(times, values, window=2, source="fan", **options):
    sensor = SensorFeatures(CHANNELS, window, features="statistics", **options)
    table = pa.concat_tables([sensor.add(times, values, source=source), sensor.finish()])
    return {row["id"]: row["features"] for row in table.to_pylist()}


def made(job):
    return {row["id"]: row["features"] for row in job.rows(Topic.SAMPLES)}


def feature(job, name):
    place = SensorFeatures(CHANNELS, 2, features="statistics").names.index(name)
    return [row["features"][place] for row in job.rows(Topic.SAMPLES)]


def status(job):
    return as_json(job, "status")["streams"]["s"]


@pytest.fixture
def sensor_job(make_job):
    def make(rate=0.2, **sensor):
        job = make_job(sensor={"window": 2, "features": "statistics"} | sensor, rate=rate)
        job.topics.create(Topic.READINGS)
        return job

    return make


def test_an_extra_channel_is_named_and_a_lost_one_is_missing(sensor_job):
    job, (times, values) = sensor_job(), signal(30)
    messages = rows(times, values)
    messages[50]["channels"]["battery"] = 3.1
    job.send(Topic.READINGS, *messages[:200])
    job.run()
    job.restart()
    messages[210]["channels"] = {"battery": 3, "RPM": values[210, 0], "Temp": values[210, 1]}
    job.send(Topic.READINGS, *messages[200:], *rows(times, values[:, :1], "old fan", ["rpm"]))
    job.run()
    assert {row["extractor"] for row in job.rows(Topic.SAMPLES)} == {
        SensorFeatures(CHANNELS, 2, features="statistics").extractor
    }
    assert in_python(times, values).items() <= made(job).items()
    assert feature(job, "temp: missing") == [0] * 15 + [1] * 15
    assert "passed over: 'battery' (2 values)" in words(job, "status")
    worst, _ = as_json(job, "status", "--by", "source")["s"]
    assert (worst["name"], worst["missing_channels"]) == ("old fan", {"temp": 15})


def test_an_undated_recording_with_an_extra_channel_goes_on_after_a_restart(sensor_job):
    job, (times, values) = sensor_job(), signal(8, start=0)
    job.send(Topic.READINGS, burst(*signal(10), "other fan"))
    job.run()
    wider = rows(times, np.c_[values, values[:, 0]], channels=[*CHANNELS, "volts"])
    for some in (wider[:50], wider[50:]):
        job.send(Topic.READINGS, *(each | {"first": [0, *wider[0]["channels"].values()]} for each in some))
        job.run()
        job.restart()
    assert made(job) == in_python(*signal(10), source="other fan") | in_python(times, values)


def test_sources_that_spell_their_channels_differently_share_them(sensor_job):
    job, readings = sensor_job(), signal(6)
    job.send(Topic.READINGS, *rows(*readings), *rows(*readings, "new fan", ["RPM", "Temp"]))
    job.run()
    assert made(job) == in_python(*readings) | in_python(*readings, source="new fan")


@pytest.mark.parametrize("channels", [["p1", "P1"], ["T+", "T-"]])
def test_tags_that_are_spelt_alike_and_share_windows_are_two_channels(sensor_job, channels):
    job, (times, values) = sensor_job(), signal(6.1)
    messages = [
        row | {"channels": dict([tag])}
        for row in rows(times, values, channels=channels)
        for tag in row["channels"].items()
    ]
    job.send(Topic.READINGS, *messages[:-1])
    job.run()
    expected = SensorFeatures(channels, 2, features="statistics").add(times, values, source="fan")
    assert list(made(job).values()) == expected["features"].to_pylist()


@pytest.mark.parametrize("is_named", [False, True])
def test_a_tag_outside_the_recipe_is_not_read_as_one_that_is_spelt_alike(sensor_job, is_named):
    channels, others = ["I1.10", "P", "T+"], ["I11.0", "p", "T-"]
    job, (times, values) = sensor_job(channels=channels if is_named else None), signal(10.1)
    values = values[:, [0, 1, 1]]
    respelt = rows(times, values, "new fan", ["i1_10", "P", "t +"])
    strays = [rows(times[25:26] + 0.05, np.array([[-999]]), channels=[name])[0] for name in others]
    job.send(Topic.READINGS, *rows(times, values, channels=channels), *respelt, *strays)
    job.run()
    expected = SensorFeatures(channels, 2, features="statistics").add(times, values)["features"].to_pylist()
    assert list(made(job).values()) == 2 * expected
    by_source = {each["name"]: each["other_channels"] for each in as_json(job, "status", "--by", "source")["s"]}
    assert by_source == {"fan": dict.fromkeys(others, 1), "new fan": {}}


def test_the_commonest_channels_win_until_there_is_a_request(sensor_job):
    job = sensor_job(rate=0)
    times, values = signal(4)
    job.send(Topic.READINGS, *rows(times, values, "stray", ["foo", "bar"]))
    job.run()
    job.send(Topic.READINGS, *rows(*signal(20)))
    job.run()
    assert status(job)["recipe"]["channels"] == CHANNELS
    assert in_python(*signal(20)).items() <= made(job).items()


@pytest.mark.parametrize("by_channel", [False, True])
def test_one_tag_a_message_gives_the_windows_of_wide_rows(sensor_job, by_channel):
    job, messages = sensor_job(channels=CHANNELS if by_channel else None), tags(*signal(24))
    if by_channel:
        job.send(Topic.READINGS, *messages[:40], *messages[40::2])
        job.live()
    job.send(Topic.READINGS, *(messages[41::2] if by_channel else messages))
    job.live()
    assert made(job) == in_python(*signal(24))
    assert (status(job)["readings_in_windows"], len(made(job))) == (480, 12)


def scans(seconds, count):
    """Return the names of tags that are read in turn each second, and their (seconds, tags) times and values."""
    rng = np.random.default_rng(0)
    delays = np.r_[0, rng.uniform(0.01, 0.98, count - 1)] + rng.uniform(0, 0.01, (seconds, count))
    delays[:, 0] = 0
    times = np.round(START + np.arange(seconds)[:, None] + delays, 3)
    return [f"tag {number}" for number in range(count)], times, rng.normal(50, 5, times.shape).round(2)


def test_tags_with_their_own_stamps_give_the_windows_of_whole_rows_and_are_stored_as_compactly(sensor_job):
    job, (names, times, values) = sensor_job(window=300), scans(610, 200)
    wide = SensorFeatures(names, 300, features="statistics").add(times[:, 0], values, source="fan")

    def stored_bytes():
        return sum(
            len(each.state) for each in SqlStreams(job.ledger).read("s", lambda work: work.sources.of_slot(0, 1))
        )

    for some in (slice(0, 150), slice(150, 590), slice(590, None)):
        messages = []
        for tag, name in enumerate(names):
            readings = {"time": times[some, tag].tolist(), "channels": {name: values[some, tag].tolist()}}
            messages.append({"stream": "s", "source": "fan", **readings})
        job.send(Topic.READINGS, *messages)
        job.run()
        job.restart()
        assert 0 < stored_bytes() < 1.2 * values[: some.stop].nbytes
    assert made(job) == {row["id"]: row["features"] for row in wide.to_pylist()}
    assert (len(wide), status(job)["readings_in_windows"]) == (2, 600 * 200)


def test_a_window_of_tags_that_has_waited_closes_without_a_further_reading():
    names, times, values = scans(15, 40)
    tag_rows = np.where(np.tile(np.eye(40, dtype=bool), (15, 1)), values.reshape(-1, 1), np.nan)
    sensor = SensorFeatures(names, 10, features="statistics", lateness=60)
    assert len(sensor.add(np.delete(times, 45), np.delete(tag_rows, 45, axis=0))) == 0
    [features] = sensor.finish()["features"].to_pylist()
    assert features[sensor.names.index("tag 7: mean")] == pytest.approx(values[:10, 7].mean())


def test_tags_that_change_in_turn_each_hold_their_own_value():
    names = [f"tag {number}" for number in range(40)]
    times, values = START + np.arange(5_200) / 40, np.full((5_200, 40), np.nan)
    values[np.arange(5_200), np.arange(5_200) % 40] = np.arange(5_200) // 40
    sensor = SensorFeatures(names, 60, on_change=True, features="statistics")
    [features] = sensor.add(times, values).filter(pc.field("time") == START + 60)["features"].to_pylist()
    assert features[sensor.names.index("tag 0: mean")] == pytest.approx(89.5)
    assert features[sensor.names.index("tag 39: mean")] == pytest.approx(88.5)


def test_channels_keep_their_own_times_and_a_slow_one_is_missing_only_when_overdue(sensor_job):
    job, (times, values) = sensor_job(channels=CHANNELS), signal(40)
    slow = rows(times[:200:50] + 0.013, np.full((4, 1), 60), channels=["temp"])
    job.send(Topic.READINGS, *rows(times, values[:, :1], channels=["rpm"]), *slow)
    job.run()
    assert feature(job, "rpm: mean") == pytest.approx(values[:, 0].reshape(20, -1).mean(axis=1))
    assert feature(job, "temp: mean") == [60] * 20
    assert feature(job, "rpm: missing") == [0] * 20
    assert (feature(job, "temp: missing")[2:12], feature(job, "temp: missing")[13:]) == ([0] * 10, [1] * 7)


def test_an_older_file_gives_its_windows_and_a_second_copy_is_repeats(sensor_job):
    job, tuesday, monday = sensor_job(), signal(20, start=START + 86_400), signal(20, seed=1)
    for day in (tuesday, monday, tuesday):
        job.send(Topic.READINGS, burst(*day))
        job.live(10)
    assert made(job) == in_python(*tuesday) | in_python(*monday)
    found = status(job)
    assert (found["readings_in_windows"], found["repeated_readings"], job.dead_letters) == (400, 200, [])


@pytest.mark.parametrize("form", [rows, tags])
@pytest.mark.parametrize(
    ("count", "size", "pause"),
    [(115, 1_000, 10), (120, 37, 10), (115, 1_000, 0)],
    ids=["later", "in pieces", "at once"],
)
def test_a_second_copy_under_a_clock_of_whole_seconds_is_repeats(sensor_job, form, count, size, pause):
    job, (times, values) = sensor_job(), signal(14)
    times, values[3::10] = np.floor(times), values[1::10]
    messages = form(times[:count], values[:count])
    job.send(Topic.READINGS, *messages)
    if pause:
        job.live(pause)
    for first in range(0, len(messages), size):
        job.send(Topic.READINGS, *messages[first : first + size])
        job.live()
    job.send(Topic.READINGS, *form(times[count:], values[count:]))
    job.run()
    assert (made(job), job.dead_letters) == (in_python(times, values), [])
    assert (status(job)["repeated_readings"], status(job)["readings_left_out"]) == (len(messages), {})


def test_equal_readings_of_one_second_all_count_in_a_backfill_that_comes_between_live_readings():
    times, values = np.floor(signal(8)[0]), np.arange(160).reshape(80, 2) % 3
    sensor, tables = SensorFeatures(CHANNELS, 2, features="statistics", lateness=1e6), []
    for first in range(0, 80, 7):
        for day in (86_400, 0):
            tables.append(sensor.add(day + times[first : first + 7], values[first : first + 7], source="fan"))
    found = {row["id"]: row["features"] for table in [*tables, sensor.finish()] for row in table.to_pylist()}
    assert found == in_python(times, values) | in_python(86_400 + times, values)


@pytest.mark.parametrize("channels", [{"rpm": [None] * 50}, {"r" * 300: [1] * 50}], ids=["nulls", "a long name"])
def test_a_stream_that_has_shown_no_channel_says_so_and_takes_later_readings(sensor_job, channels):
    job = sensor_job()
    job.send(Topic.READINGS, burst(*signal(5, start=START - 100)) | {"channels": channels})
    job.run()
    assert (status(job)["open_readings"], status(job)["readings_left_out"]) == (0, {"no_value": 50})
    assert "No reading has a number under a name of at most 256 bytes" in words(job, "status")
    job.send(Topic.READINGS, burst(*signal(6)))
    job.run()
    assert made(job) == in_python(*signal(6))
    assert "No reading has" not in words(job, "status")


@pytest.mark.parametrize("ahead", [0, 60, 1e9])
def test_a_pause_in_mid_window_loses_nothing_even_after_a_wild_stamp(sensor_job, ahead):
    job, messages = sensor_job(), rows(*signal(20))
    job.send(Topic.READINGS, *messages[:57], *[messages[57] | {"time": START + ahead}] * bool(ahead))
    job.live(1_000)
    job.restart()
    job.send(Topic.READINGS, *messages[57:])
    job.live(10)
    assert made(job) == in_python(*signal(20))
    assert status(job)["readings_left_out"] == ({"alone": 1} if ahead else {})


def test_a_pause_in_mid_window_loses_nothing_after_several_wild_stamps(sensor_job):
    job, messages = sensor_job(), rows(*signal(20))
    job.send(Topic.READINGS, *messages[:57], *(messages[57] | {"time": START + 1e6 * n} for n in (1, 2, 3)))
    job.live(1_000)
    job.live(1_000)
    job.send(Topic.READINGS, *messages[57:])
    job.live(10)
    assert made(job) == in_python(*signal(20))


def test_a_slow_sensors_window_waits_for_its_last_reading_and_then_closes_at_once(sensor_job):
    job, (times, values) = sensor_job(window=60), signal(120, step=10, start=START + 7)
    values[[5, 11], 0] = 9_000
    for message in rows(times, values)[:-1]:
        job.send(Topic.READINGS, message)
        job.live(10)
    job.send(Topic.READINGS, rows(times, values)[-1])
    job.live()
    assert made(job) == in_python(times, values, 60)
    assert len(made(job)) == 2
    assert min(feature(job, "rpm: percentile 100")) > 3_000


def test_a_window_with_a_hole_waits_for_lateness_and_keeps_its_place(sensor_job):
    job, messages = sensor_job(), rows(*signal(8))
    job.send(Topic.READINGS, *messages[:30], *messages[31:])
    job.live()
    assert len(made(job)) == 1
    job.live(6)
    job.send(Topic.READINGS, messages[30])
    job.live(10)
    assert [row["time"] - START for row in job.rows(Topic.SAMPLES)] == [0, 2, 4, 6]
    assert "80: 79 in windows; left out 1 that came too late" in words(job, "status")
    assert "sensor.lateness" in words(job, "status")
    assert 'labelsieve_late_readings_total{stream="s"} 1' in command(job, "metrics", "--once")


def test_each_burst_gives_a_window_wherever_it_starts(sensor_job):
    job, offsets = sensor_job(), [0, 600.3, 1_201.9, 1_800.1]
    bursts = [signal(2, start=START + offset, seed=seed) for seed, offset in enumerate(offsets)]
    for each in bursts:
        job.send(Topic.READINGS, burst(*each))
        job.live(600)
    assert [row["time"] for row in job.rows(Topic.SAMPLES)] == [START + each for each in offsets]
    assert made(job) == in_python(*map(np.concatenate, zip(*bursts, strict=True)))
    assert (status(job)["readings_in_windows"], status(job)["windows_left_out"]) == (80, 0)


def changes(times, values):
    changed = np.diff(values, axis=0, prepend=np.nan) != 0
    changed[-1] = True
    return [tag for tag, is_changed in zip(tags(times, values), changed.ravel(), strict=True) if is_changed]


def test_changes_alone_give_the_windows_of_whole_rows_through_a_restart(sensor_job):
    job, (times, values) = sensor_job(window=60, on_change=True), signal(601, step=1)
    values[:130, 0], values[250:, 0], values[:, 1] = 0, 0, np.where(times < START + 435, 20, 24)
    messages = changes(times, values)
    for some in (messages[:70], messages[70:]):
        job.send(Topic.READINGS, *some)
        job.live(6)
        job.restart()
    assert made(job) == in_python(times, values, 60, on_change=True)
    assert feature(job, "temp: mean") == [20] * 7 + [23, 24, 24]
    assert feature(job, "rpm: mean") == pytest.approx(values[:600, 0].reshape(10, -1).mean(axis=1))
    assert list(made(job).values())[3] == list(in_python(times, values, 60).values())[3], "as without on_change"


@pytest.mark.slow
def test_a_few_changes_that_fill_many_windows_are_sent_as_they_are_made_and_through_an_outage(sensor_job):
    job, held_bytes, ids = sensor_job(window=1, on_change=True), [], []

    def send(messages):
        held_bytes.append(pa.total_allocated_bytes())
        if len(held_bytes) == 3:
            raise Outage("the broker is down")
        ids.extend(name for each in messages for name in arrow_ipc.read(each.value)["id"].to_pylist())

    job.send(Topic.READINGS, burst(*signal(36_000, step=1_800)))
    job.ledger.register("s", 1)
    stage = ExtractStage(SqlExtraction(job.ledger, 0, 1), SqlStreams(job.ledger), job.ledger.settings_of, send)
    stage.add(decode_raw(job.topics.read(Topic.READINGS)))
    before, heartbeat = pa.total_allocated_bytes(), Heartbeat(job.clock(), {}, 0, 0, drain=True)
    with pytest.raises(Outage):
        stage.on_heartbeat(heartbeat)
    stage.on_heartbeat(heartbeat)
    assert len(set(ids)) == len(ids) == 19 * 1_800
    assert max(held_bytes) - before < 4e6


def test_a_backlog_of_readings_is_cut_as_it_is_read_however_little_time_passes(sensor_job):
    job, held, most_held = sensor_job(), 0, 0
    job.topics.send([Message(Topic.READINGS, b"fan", bytes(2**19))] * 160)
    with closing(Source(job.topics, job.ledger, "0/1", lambda: 1e9)) as source:
        for _ in range(40):
            poll = source.poll(0)
            held = 0 if poll.heartbeat else held + sum(len(record.value) for record in poll.records)
            most_held = max(most_held, held)
    assert 0 < most_held < 40 * 2**20


def test_a_value_holds_no_longer_than_the_settings_say():
    times = START + np.array([0, 200, 1_200, 1_320.0])
    values = np.array([[1, 2], [3, np.nan], [4, 5], [6, 7]])
    sensor = SensorFeatures(CHANNELS, 60, on_change=True, hold=300)
    table = pa.concat_tables([sensor.add(times, values), sensor.finish()])
    assert [each - START for each in table["time"].to_pylist()] == [*range(0, 480, 60), 1_200, 1_260]
    missing = np.array(table["features"].to_pylist())[:, sensor.names.index("temp: missing")]
    assert missing.round().tolist() == [0] * 5 + [1] * 3 + [0] * 2


def test_steady_minutes_without_on_change_are_counted_and_the_setting_is_named(sensor_job):
    job = sensor_job(window=60)
    times = np.r_[0, 600, 1_200 + np.arange(0, 122, 2), 1_920, 2_520] + START
    job.send(Topic.READINGS, burst(times, np.ones((len(times), 2))))
    job.run()
    # The pause after the last busy minute is not counted, as its window is still open.
    assert (status(job)["samples"], status(job)["windows_left_out"]) == (2, 30)
    assert "sensor.on_change = true" in words(job, "status")


def test_readings_too_slow_for_the_window_are_named_with_a_window_that_would_do(sensor_job):
    job = sensor_job()
    job.send(Topic.READINGS, burst(*signal(6_000, step=300)))
    job.run()
    assert "Readings are 300 s apart" in words(job, "status")
    assert "sensor.window = 3000" in words(job, "status")
    assert "every 300 s" in words(job, "status", "--by", "source")
    job.restart(sensor={"window": 3_000})
    job.send(Topic.READINGS, burst(*signal(60_000, step=300)))
    job.run()
    assert (status(job)["samples"], status(job)["reading_advice"]) == (19, [])


def test_a_removed_stream_starts_afresh_with_its_own_channels_and_no_old_advice(sensor_job):
    job = sensor_job()
    job.send(Topic.READINGS, burst(*signal(6_000, step=300)), *rows(*signal(5), "old fan", ["x", "y"]))
    job.run()
    assert status(job)["reading_advice"]
    command(job, "streams", "remove", "s", "--yes")
    job.send(Topic.READINGS, *rows(*signal(6), channels=["a", "b"]))
    job.run()
    assert [status(job)[name] for name in ("open_readings", "reading_advice")] == [0, []]
    assert status(job)["recipe"]["channels"] == ["a", "b"]


def test_a_source_at_another_rate_is_named(sensor_job):
    job = sensor_job()
    for source, step in (("fan", 0.1), ("slow fan", 0.2)):
        job.send(Topic.READINGS, burst(*signal(10, step), source))
        job.run()
    assert "The rate of 'slow fan' (5 Hz) is not the stream's first (10 Hz)" in words(job, "status")


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 16))])
def test_every_reading_is_accounted_for_in_any_order_size_and_pace_and_through_kills(sensor_job, seed):
    chance = random.Random(seed)
    hop, pauses = chance.choice([2, 0.5, 3]), seed % 2
    job, messages, expected = sensor_job(hop=hop, lateness=60, channels=CHANNELS), [], {}
    for source in ("one", "two"):
        times, values = signal(30, start=START + chance.random() * 2, seed=seed)
        kept = np.array([chance.random() > 0.02 and not 120 < n < 150 for n in range(len(times))])
        times, values = times[kept], values[kept]
        expected |= in_python(times, values, source=source, hop=hop)
        for own in np.split(np.arange(len(times)), sorted(chance.sample(range(1, len(times)), 25))):
            readings = times[own], values[own], source
            messages += tags(*readings) if chance.random() < 0.2 else [burst(*readings)]
    messages += chance.sample(messages, 5 * pauses)
    chance.shuffle(messages)

    ledger, backup = job.settings.home / "ledger.db", job.settings.home / "backup.db"
    for some in np.array_split(np.array(messages), 6):
        job.send(Topic.READINGS, *some)
        copy_database(ledger, backup)
        job.live(chance.choice([1, 100]) if pauses else 1)
        if chance.random() < 0.5:
            job.restart()
            # A kill loses what was not stored, and leaves what was sent.
            copy_database(*((backup, ledger) if chance.random() < 0.5 else (ledger, backup)))
    job.run()
    if not pauses:
        assert made(job) == expected
    # Later windows show that both sources have gone on, so that none stays open.
    for source in ("one", "two"):
        messages.append(burst(*signal(8, start=START + 600), source))
        job.send(Topic.READINGS, messages[-1])
    job.run()
    by_source = as_json(job, "status", "--by", "source")["s"]
    for found in (status(job), *by_source):
        sent = sum(np.size(each["time"]) for each in messages if found.get("name") in (None, each["source"]))
        outcomes = found["readings_in_windows"] + found["repeated_readings"] + sum(found["readings_left_out"].values())
        assert (found["readings"], outcomes + found["open_readings"]) == (sent, sent)
        assert found["open_readings"] == 0


def uneven(seconds):
    times, values = signal(seconds, step=0.02)
    return np.round(times + 0.01 + np.random.default_rng(0).uniform(-0.007, 0.007, len(times)), 4), values


def test_uneven_windows_do_not_wait_once_their_source_has_kept_its_order(sensor_job):
    job, (times, values) = sensor_job(rate=0, lateness=30), uneven(13)
    job.send(Topic.READINGS, burst(times[:350], values[:350]))
    job.live(2)
    assert not made(job)
    job.live(30)
    job.restart()
    job.send(Topic.READINGS, *rows(times[350:], values[350:]))
    job.live(2)
    assert len(made(job)) == 6
    assert made(job).items() <= in_python(times, values).items()


@pytest.mark.parametrize("was_out_of_order", [False, True])
def test_an_uneven_window_waits_for_a_missing_message_or_a_source_out_of_order(sensor_job, was_out_of_order):
    job, (times, values) = sensor_job(rate=0, lateness=30), uneven(11)

    def send(places, seconds):
        job.send(Topic.READINGS, burst(times[places], values[places]))
        job.live(seconds)

    send(np.r_[:250, 250 + was_out_of_order : 320], 2)
    send(np.r_[250 : 250 + was_out_of_order, 320:330], 32)
    late = np.r_[350 : 351 if was_out_of_order else 365]
    send(np.setdiff1d(np.r_[330:550], late), 2)
    assert len(made(job)) == 3
    send(late, 32)
    expected = in_python(times, values)
    assert len(made(job)) >= 5
    assert made(job).items() <= expected.items()
