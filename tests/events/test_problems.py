"""A sensor that breaks is an event, with or without a model."""

import numpy as np
import pytest

from labelsieve.schemas.records import Topic
from tests.events.support import SENSOR, START, readings, record, send
from tests.operators.support import as_json, command, words
from tests.periods.support import import_periods


@pytest.fixture
def job(make_job):
    return make_job(sensor=SENSOR, rate=0)


def problems(events):
    last = {each["event_id"]: each for each in events if each.get("problem")}
    return [
        (each["problem"], each["channel"], round(each["start"] - START), each["end"] and round(each["end"] - START))
        for each in last.values()
    ]


def sent(job):
    return problems(job.rows(Topic.EVENTS))


def send_live(job, start, bursts):
    """Twelve seconds of readings every twelve seconds."""
    for number in range(bursts):
        send(job, readings(start + 12 * number, 12))
        job.live(12)


def wait(job, seconds):
    for _ in range(seconds // 25):
        job.live(25)


@pytest.mark.parametrize(("dead", "channel"), [(["ay"], "ay"), (["ax", "ay"], None)])
def test_missing_values_are_a_problem_until_they_return(job, dead, channel):
    send(job, readings(0, 60))
    job.run()
    send(job, readings(60, 20), **{name: [None] * 400 for name in dead})
    job.run()
    assert sent(job) == [("no_values", channel, 60, None)]
    assert "The source 'press' has had no values" in words(job, "status")
    assert as_json(job, "status", "--by", "source")["s"][0]["problems"][0]["channel"] == channel
    assert 'labelsieve_sensor_problems{problem="no_values",stream="s"} 1' in command(job, "metrics", "--once")
    job.restart()
    send(job, readings(80, 20))
    job.run()
    assert sent(job) == problems(record(job)) == [("no_values", channel, 60, 80)]
    assert as_json(job, "status")["streams"]["s"]["problems"] == []


def test_a_slow_channel_a_dropout_and_an_irregular_pace_are_no_problem(job):
    columns = readings(0, 400)
    send(job, columns, ay=[value if row % 100 == 0 else None for row, value in enumerate(columns["ay"])])
    send(job, columns, "lathe", ay=[None if 400 <= row < 480 else value for row, value in enumerate(columns["ay"])])
    send(job, columns | {"time": START + np.random.default_rng(0).exponential(0.05, 8_000).cumsum()}, "mill")
    job.run()
    assert sent(job) == []


def test_another_rate_is_a_problem_until_it_ends_or_has_a_label(job):
    for start, hertz in [(0, 20), (40, 10), (80, 20), (120, 0.25), (160, 20), (200, 40)]:
        send(job, readings(start, 40, hertz=hertz))
        job.run()
    assert sent(job) == [("rate", None, 40, 80), ("rate", None, 120, 160), ("rate", None, 200, None)]
    import_periods(job, (210, 220, "run"))
    send(job, readings(240, 10, hertz=40))
    job.run()
    assert sent(job)[-1] == ("rate", None, 200, 248)


def test_a_steady_source_falls_silent_but_not_a_file_or_while_the_job_is_down(job):
    job.live()
    send(job, readings(0, 600), "file")
    send_live(job, 0, 7)
    job.restart()
    job.skipped_seconds += 1_000
    wait(job, 50)
    assert sent(job) == []
    wait(job, 25)
    assert sent(job) == [("silent", None, 84, None)]
    assert {each["source"] for each in job.rows(Topic.EVENTS)} == {"press"}
    send_live(job, 2_000, 1)
    assert sent(job) == [("silent", None, 84, 2_000)]


def test_erasing_a_source_ends_its_problem(job):
    send(job, readings(0, 20), ax=[None] * 400, ay=[None] * 400)
    job.run()
    command(job, "labels", "erase", "--source", "press")
    job.run()
    assert [(each["source"], each["end"] is None) for each in job.rows(Topic.EVENTS)] == [(None, True), (None, False)]
