"""Labels outlive a change of window, hop, features or channels."""

import numpy as np
import pytest

from labelsieve import load_model
from tests.operators.support import command
from tests.periods.support import (
    HERTZ,
    SENSOR,
    START,
    answer,
    exported,
    import_periods,
    labels_by_time,
    mark_all,
    send_readings,
    state_at,
    true_periods,
)

CHANGES = [{"window": 4}, {"window": 1}, {"hop": 1}, {"features": "full"}, {"channels": ["ax", "spare"]}]


def new_predictions(job, since):
    return [row for row in job.predictions if row["time"] >= START + since]


@pytest.mark.parametrize("change", CHANGES)
def test_the_new_recipe_has_a_model_before_it_buys_or_predicts(make_job, change):
    sensor = SENSOR | {"channels": ["ax", "ay"]}
    job = make_job(sensor=sensor, max_labels=4)
    send_readings(job, 600)
    job.run()
    mark_all(job)
    job.restart(sensor=sensor | change, max_labels=None)
    send_readings(job, 200, START + 1_000)
    job.run()
    later = new_predictions(job, 1_000)
    assert np.mean([row["label"] == state_at(row["time"]) for row in later]) > 0.9
    assert "cold_start" not in {each["reason"] for each in job.requests[4:]}
    assert job.ledger.stream("s").stats.periods.without_readings == 0


def test_a_live_job_holds_its_windows_back_until_that_model_is_there(make_job):
    job = make_job(sensor=SENSOR, max_labels=4)
    send_readings(job, 600)
    job.run()
    mark_all(job)
    job.background = True
    job.restart(sensor=SENSOR | {"window": 4})
    send_readings(job, 200, START + 1_000)
    for _ in range(200):
        if not new_predictions(job, 1_000):
            job.live(20)
    assert {row["label"] for row in new_predictions(job, 1_000)} == {"hum", "rattle"}


def test_plain_labels_outlive_the_window_with_no_further_reading(make_job):
    job = make_job(sensor=SENSOR, max_labels=12, surroundings=0)
    send_readings(job, 600)
    job.run()
    job.answer(job.requests, {each["sample_id"]: state_at(each["time"]) for each in job.requests})
    job.run()
    job.restart(sensor=SENSOR | {"window": 8})
    job.run()
    assert labels_by_time(job, "sensor-8s") == {
        time // 8 * 8: label for time, label in labels_by_time(job, "sensor-2s").items()
    }
    assert len(load_model(job.settings.home, stream="s").model.tasks) == 2


def test_an_answer_that_comes_after_the_change_labels_the_new_windows(make_job):
    job = make_job(sensor=SENSOR, max_labels=1)
    send_readings(job, 600)
    job.run()
    job.restart(sensor=SENSOR | {"window": 1})
    job.run()
    mark_all(job)
    [request] = job.requests
    times = np.arange(request["start"], request["end"]) - START
    assert labels_by_time(job, "sensor-1s") == {time: state_at(time) for time in times}


def test_a_window_that_was_retracted_or_corrected_stays_so_under_another_recipe(make_job):
    job = make_job(sensor=SENSOR, max_labels=0)
    send_readings(job, 20)
    job.run()
    import_periods(job, (0, 12, "hum"))
    ids = {row["time"] - START: row["id"] for row in exported(job)}
    command(job, "answers", "retract", "--id", ids[2])
    (fix := job.settings.home / "fix.csv").write_text(f"id,label\n{ids[10]},knock\n")
    command(job, "labels", "import", fix)
    job.restart(sensor=SENSOR | {"window": 1})
    job.run()
    command(job, "answers", "retract", "--id", ids[6])
    expected = dict.fromkeys([0, 1, 4, 5, 8, 9], "hum") | {10: "knock", 11: "knock"}
    assert labels_by_time(job, "sensor-1s") == expected
    job.restart()
    job.ledger.database.close()
    for each in job.settings.home.glob("ledger.db*"):
        each.unlink()
    job.restart(max_labels=0)
    job.run()
    assert labels_by_time(job, "sensor-1s") == expected


def test_periods_without_readings_are_counted_and_come_back_with_them(make_job):
    job = make_job(sensor=SENSOR, max_labels=4, keep_labelled_mb=1e-6, keep_recent_mb=1e-6)
    send_readings(job, 600)
    job.run()
    import_periods(job, (0, 40, "hum"), (40, 80, "rattle"), (400, 440, "hum"))
    job.run()
    job.restart(sensor=SENSOR | {"window": 4}, keep_labelled_mb=10, keep_recent_mb=10)
    job.run()
    assert (job.ledger.stream("s").stats.periods.without_readings, labels_by_time(job, "sensor-4s")) == (3, {})
    send_readings(job, 600)
    job.run()
    assert job.ledger.stream("s").stats.periods.without_readings == 0
    assert labels_by_time(job, "sensor-4s") == {
        time: state_at(time) for time in [*range(0, 80, 4), *range(400, 440, 4)]
    }


def test_periods_whose_readings_have_none_of_the_new_channels_are_counted(make_job):
    job = make_job(sensor=SENSOR, max_labels=1)
    send_readings(job, 80)
    job.run()
    import_periods(job, (0, 40, "hum"), (40, 80, "rattle"))
    job.run()
    job.restart(sensor=SENSOR | {"channels": ["torque"]})
    job.run()
    assert job.ledger.stream("s").stats.periods.without_readings == 2
    send_readings(job, 80, channels={"torque": np.random.default_rng(0).normal(size=80 * HERTZ).tolist()})
    job.run()
    assert job.ledger.stream("s").stats.periods.without_readings == 0
    assert len(labels_by_time(job, "sensor-2s-1ch")) == 40


def test_a_log_before_the_first_reading_is_no_change_of_recipe(make_job, tmp_path, caplog):
    job = make_job(sensor=SENSOR)
    (path := tmp_path / "log.csv").write_text(f"source,start,end,label\npress,{START - 900},{START - 800},hum\n")
    command(job, "labels", "import", path, "--stream", "s")
    send_readings(job, 20)
    job.run()
    assert "again" not in command(job, "status") + caplog.text


def test_a_period_stays_with_its_recording_where_times_are_no_dates(make_job):
    job = make_job(sensor=SENSOR, max_labels=1)
    send_readings(job, 200, 0, first=[0, 1, 2, 3])
    job.run()
    [request] = job.requests
    send_readings(job, 200, 0, first=[0, 7, 8, 9])
    answer(job, request, periods=true_periods(request))
    job.run()
    assert job.stats().labels == 31
    job.restart(sensor=SENSOR | {"window": 1})
    for first in [0, 1, 2, 3], [0, 7, 8, 9]:
        send_readings(job, 200, 0, first=first)
    job.run()
    assert job.stats().labels == 31 + 62


def test_a_log_may_come_before_its_readings_and_the_shorter_period_wins(make_job):
    job = make_job(sensor=SENSOR)
    send_readings(job, 2, START - 100)
    job.restart(max_labels=0)
    job.run()
    import_periods(job, (40, 80, "rattle"), (0, 120, "hum"), (101, 101, "knock"))
    job.restart(max_labels=None)
    send_readings(job, 120)
    job.run()
    assert labels_by_time(job) == {time: state_at(time) for time in range(0, 120, 2)} | {100: "knock"}
    assert not [each for each in job.requests if each["time"] >= START]
