"""A break in which the job runs but hears nothing is no silence of a source."""

import time

import pytest

from labelsieve.schemas.records import Topic
from tests.events.support import SENSOR, periods, readings, send, taught


def test_an_event_outlasts_a_break_in_which_its_readings_waited(make_job, tmp_path):
    job = taught(make_job, tmp_path)
    send(job, readings(200, 10, [(200, 400)]))
    job.live()
    send(job, readings(210, 100, [(200, 300)]))
    job.skipped_seconds += 100
    job.live()
    assert periods(job.rows(Topic.EVENTS))[-1] == (200, 300)


@pytest.mark.slow
def test_a_source_has_time_to_come_back_after_a_short_outage(make_job, monkeypatch):
    job, monotonic = make_job(sensor=SENSOR, rate=0, event_gap=10), time.monotonic
    job.live()
    for number in range(10):
        send(job, readings(3 * number, 3))
        job.live(3)
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 20)
    job.skipped_seconds += 20
    job.live(5)
    assert job.rows(Topic.EVENTS) == []
    job.live(10)
    assert [each["problem"] for each in job.rows(Topic.EVENTS)] == ["silent"]
