"""A request shows a stretch, and one answer may label all of it."""

from itertools import pairwise

import numpy as np
import pytest

from labelsieve import LabelsieveError, Sieve
from labelsieve.schemas.clock import rfc3339
from labelsieve.schemas.records import Topic
from tests.operators.support import command
from tests.periods.support import (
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


@pytest.fixture
def job(make_job):
    """It has one open request, in the middle of ten minutes."""
    job = make_job(sensor=SENSOR, max_labels=1)
    send_readings(job, 600)
    job.run()
    return job


def window_times(request, window=2):
    return np.arange(request["start"], request["end"], window) - START


def test_a_request_carries_fifteen_windows_each_way(job):
    [request] = job.requests
    assert (request["start"], request["end"]) == (request["time"] - 30, request["time"] + 32)
    stretch = request["stretch"]
    assert stretch["window_end"] == request["time"] + 2
    assert stretch["times"] == pytest.approx(np.arange(62 * 20) / 20, abs=1e-5)
    assert [(each["name"], len(each["values"])) for each in stretch["channels"]] == [
        ("ax", 1_240),
        ("ay", 1_240),
        ("spare", 1_240),
    ]
    is_rattle = np.array([state_at(request["start"] + each) == "rattle" for each in stretch["times"]])
    values = np.array(stretch["channels"][0]["values"])
    assert (values[~is_rattle].std(), values[is_rattle].std()) == pytest.approx((1, 4), rel=0.15)


def test_a_fast_sensor_s_stretch_keeps_its_peaks_and_the_spectrum_of_its_window(make_job):
    job, hertz = make_job(sensor=SENSOR, max_labels=1), 4_000
    job.topics.create(Topic.READINGS)
    hum = np.sin(2 * np.pi * 300 * np.arange(10 * hertz) / hertz)
    hum[hertz], hum[7 * hertz] = 50, -40
    for start in range(START, START + 200, 10):
        job.send(Topic.READINGS, {"stream": "s", "source": "a", "start": start, "rate": hertz, "x": hum.tolist()})
    job.run()
    [request] = job.requests
    stretch = request["stretch"]
    times, values = request["start"] + np.array(stretch["times"]), np.array(stretch["channels"][0]["values"])
    seconds = np.arange(request["start"], request["end"])
    assert times[values == 50] == pytest.approx(seconds[seconds % 10 == 1], abs=0.1)
    assert times[values == -40] == pytest.approx(seconds[seconds % 10 == 7], abs=0.1)
    assert stretch["frequencies"][np.argmax(stretch["channels"][0]["spectrum"])] == pytest.approx(300, abs=10)


def test_no_surroundings_give_the_window_alone(make_job):
    job = make_job(sensor=SENSOR, surroundings=0)
    send_readings(job, 200)
    job.run()
    assert len(job.requests) == 10
    assert not {"start", "end", "stretch"} & {name for each in job.requests for name in each}


def test_one_answer_labels_every_window_of_its_stretch_and_is_paid_once(job):
    [request] = job.requests
    mark_all(job)
    assert labels_by_time(job) == {time: state_at(time) for time in window_times(request)}
    origins = {row["time"]: row["origin"] for row in exported(job)}
    assert (origins.pop(request["time"]), set(origins.values())) == ("bought", {"period"})
    assert (job.stats().spent, job.stats().answers, job.versions[-1]["human_labels"]) == (1, 1, 31)
    assert np.mean([row["label"] == state_at(row["time"]) for row in job.standing.values()]) > 0.97


def test_a_plain_label_means_its_window_alone(job):
    [request] = job.requests
    answer(job, request, label="hum")
    job.run()
    assert labels_by_time(job) == {request["time"] - START: "hum"}


def test_periods_may_be_timestamps_and_are_cut_to_the_stretch(job):
    [request] = job.requests
    answer(job, request, periods=[{"start": rfc3339(START), "end": rfc3339(request["start"] + 5.2), "label": "hum"}])
    job.run()
    assert labels_by_time(job) == dict.fromkeys(window_times(request)[:3], "hum")
    assert job.stats().statuses["answered"] == 1


@pytest.mark.parametrize(
    ("period", "reason", "detail"),
    [
        ({"start": 0, "end": 60, "label": "hum"}, "bad_answer", "outside the request's stretch, 2027-01-15"),
        ({"start": START + 9, "end": START, "label": "hum"}, "bad_answer", "cannot end before it starts"),
        ({"start": START, "end": START + 600, "label": " "}, "blank_label", "a period's label is blank"),
    ],
)
def test_a_bad_period_is_refused_and_the_request_stays_open(job, period, reason, detail):
    answer(job, job.requests[0], periods=[period])
    job.run()
    [letter] = job.dead_letters
    assert (letter["reason"], detail in letter["detail"], job.stats().pending) == (reason, True, 1)


def test_a_short_fault_labels_the_window_that_holds_it(job):
    [request] = job.requests
    start, end = request["start"], request["end"]
    drawn = [
        (start, start + 0.2, "stop"),
        (start + 0.2, end, "hum"),
        (start + 10.5, start + 10.9, "knock"),
        (start + 21, start + 21, "click"),
    ]
    answer(job, request, periods=[{"start": a, "end": b, "label": label} for a, b, label in drawn])
    job.run()
    odd = {time + START - start: label for time, label in labels_by_time(job).items() if label != "hum"}
    assert odd == {10: "knock", 20: "click"}


def test_a_correction_replaces_the_periods_and_a_repeat_changes_nothing(job):
    [request] = job.requests
    whole = {"start": request["start"], "end": request["end"]}
    for periods in (
        [whole | {"label": "hum"}],
        [whole | {"label": "hum"}],
        [whole | {"end": request["start"] + 4, "label": "stop"}],
    ):
        answer(job, request, periods=periods)
        job.run()
    assert labels_by_time(job) == dict.fromkeys(window_times(request)[:2], "stop")
    assert (job.stats().answers, job.stats().repeated_answers) == (2, 1)


def test_votes_are_counted_at_each_moment(make_job):
    job = make_job(sensor=SENSOR, max_labels=3, votes=3)
    send_readings(job, 600)
    job.run()
    [request] = job.requests
    start, end = request["start"], request["end"]
    for who, change in ("ann", 10), ("bob", 20), ("cy", 50):
        periods = [
            {"start": start, "end": start + change, "label": "a"},
            {"start": start + change, "end": end, "label": "b"},
        ]
        answer(job, request, annotator=who, periods=periods)
    job.run()
    assert list(dict(sorted(labels_by_time(job).items())).values()) == ["a"] * 10 + ["b"] * 21
    command(job, "answers", "retract", "--annotator", "bob")
    assert list(dict(sorted(labels_by_time(job).items())).values()) == ["a"] * 5 + ["b"] * 6


def test_class_edits_and_retractions_reach_the_windows_of_a_period(job):
    [request] = job.requests
    mark_all(job)
    command(job, "classes", "rename", "hum", "idle")
    command(job, "classes", "drop", "rattle")
    assert labels_by_time(job) == {time: "idle" for time in window_times(request) if state_at(time) == "hum"}
    one = next(row for row in exported(job) if row["origin"] == "period")
    command(job, "answers", "retract", "--id", one["id"])
    import_periods(job, (0, 2, "idle"))
    job.run()
    assert one["time"] - START not in labels_by_time(job)
    command(job, "answers", "retract", "--id", request["request_id"])
    assert labels_by_time(job) == {0: "idle"}


def test_nothing_inside_an_open_or_labelled_stretch_is_bought_again(make_job):
    job = make_job(sensor=SENSOR, rate=1, max_open=4)
    send_readings(job, 600)
    job.run()
    while job.open_requests:
        mark_all(job)
    stretches = sorted((each["start"], each["end"]) for each in job.requests)
    assert all(one[1] <= other[0] for one, other in pairwise(stretches))
    assert len(stretches) < 25
    assert labels_by_time(job) == {time: state_at(time) for time in range(0, 600, 2)}
    guessed = [each for each in job.requests if each["reason"] == "informative"]
    assert guessed[0]["suggested_periods"] == true_periods(guessed[0])


def test_a_plain_answer_frees_the_rest_of_its_stretch(make_job):
    job = make_job(sensor=SENSOR, rate=1, max_open=30)
    send_readings(job, 80)
    job.run()
    while requests := job.open_requests:
        job.answer(requests, {each["sample_id"]: state_at(each["time"]) for each in requests})
        job.run()
    assert len(job.requests) == len(labels_by_time(job)) == 40


def test_an_expired_request_frees_the_rest_of_its_stretch(make_job):
    job = make_job(sensor=SENSOR, rate=1, expire_after=100)
    send_readings(job, 30)
    job.run()
    [first] = job.requests
    assert (first["start"], first["end"]) == (START, START + 30)
    job.skipped_seconds += 200
    job.run()
    assert len(job.open_requests) == 1
    answer(job, first, periods=true_periods(first))
    job.run()
    assert len(labels_by_time(job)) == 14


@pytest.mark.parametrize("marks_periods", [True, False])
def test_a_skip_frees_its_stretch_unless_the_vendor_marks_periods(make_job, marks_periods):
    job = make_job(sensor=SENSOR, rate=1, max_open=2)
    send_readings(job, 30)
    send_readings(job, 30, START + 400)
    job.run()
    answered, skipped = job.requests
    answer(job, answered, **({"periods": true_periods(answered)} if marks_periods else {"label": "hum"}))
    answer(job, skipped, status="skipped")
    job.run()
    assert any(skipped["start"] <= each["time"] < skipped["end"] for each in job.open_requests) != marks_periods


def test_after_a_stream_is_removed_its_old_picks_take_labels_from_periods(job):
    [old] = job.requests
    command(job, "streams", "remove", "s", "--yes")
    job.restart(max_labels=2)
    send_readings(job, 30, old["time"] - 14)
    job.run()
    mark_all(job)
    assert len(labels_by_time(job)) == 15


def test_an_audit_shows_no_guess_and_is_judged_by_its_own_window(make_job):
    job = make_job(sensor=SENSOR, audit_share=0.5, rate=0.02)
    send_readings(job, 400)
    job.run()
    mark_all(job)
    send_readings(job, 2_000, START + 400)
    job.run()
    audits = [each for each in job.requests if each["reason"] == "audit"]
    assert audits
    assert not any("suggested_periods" in each or each["suggested"] for each in audits)
    mark_all(job)
    assert len(job.stats().answered_audits) == len(
        [
            each
            for each in job.requests
            if each["reason"] == "audit" and each["sample_id"] not in {r["sample_id"] for r in job.open_requests}
        ]
    )


def test_erasing_a_window_erases_its_time_and_keeps_the_rest_of_the_answer(job):
    [request] = job.requests
    mark_all(job)
    command(job, "labels", "erase", "--id", request["sample_id"])
    gone = request["time"] - START
    assert labels_by_time(job) == {time: state_at(time) for time in window_times(request) if time != gone}
    job.restart(sensor=SENSOR | {"window": 1})
    send_readings(job, 600)
    job.run()
    assert set(labels_by_time(job, "sensor-1s")) == set(window_times(request, 1)) - {gone, gone + 1}
    assert not [each for each in job.standing.values() if each["time"] and gone <= each["time"] - START < gone + 2]


def test_erasing_a_neighbour_takes_it_out_of_the_request_that_showed_it(job):
    [request] = job.requests
    neighbour = next(each["id"] for each in job.rows(Topic.SAMPLES) if each["time"] == request["start"])
    command(job, "labels", "erase", "--id", neighbour)
    assert "stretch" not in job.requests[0]
    mark_all(job)
    assert set(labels_by_time(job)) == set(window_times(request)[1:])


def test_erasing_a_neighbour_takes_it_out_of_answers_that_sent_the_stretch_back(make_job):
    job = make_job(sensor=SENSOR, max_labels=1, surroundings=1)
    send_readings(job, 60)
    job.run()
    [request] = job.requests
    job.send(Topic.LABELS, request | {"periods": true_periods(request)}, request | {"label": " "})
    job.run()
    assert "window_end" in job.dead_letters[0]["payload"]
    neighbour = next(each["id"] for each in job.rows(Topic.SAMPLES) if each["time"] == request["start"])
    command(job, "labels", "erase", "--id", neighbour)
    assert "window_end" not in str([job.requests, job.rows(Topic.LABELS), job.dead_letters])
    assert job.rows(Topic.LABELS)[0]["periods"] == true_periods(request)
    assert not [each for each in job.settings.home.glob("*.db*") if b"window_end" in each.read_bytes()]


def test_a_restored_ledger_gets_its_stretches_and_periods_back(make_job, tmp_path):
    job = make_job(sensor=SENSOR, max_labels=4)
    send_readings(job, 10)
    job.restart(max_labels=0)
    job.run()
    job.restart()
    job.ledger.database.close()
    backup = {each: each.read_bytes() for each in job.settings.home.glob("ledger.db*")}
    job.restart(max_labels=4)
    send_readings(job, 590, START + 10)
    job.run()
    mark_all(job)
    import_periods(job, (0, 6, "warm-up"))
    job.run()
    before = labels_by_time(job)
    job.restart()
    job.ledger.database.close()
    for each in job.settings.home.glob("ledger.db*"):
        each.unlink()
    for each, content in backup.items():
        each.write_bytes(content)
    job.restart(max_labels=4)
    job.run()
    assert (labels_by_time(job), len(job.requests)) == (before, 4)
    assert job.versions[-1]["human_labels"] == len(before) > 90


def test_a_task_of_sets_takes_all_the_classes_that_overlap(make_job):
    job = make_job(sensor=SENSOR, max_labels=1, multi_label=True)
    send_readings(job, 600)
    job.run()
    [request] = job.requests
    start = request["start"]
    drawn = [(0, 4, "hot"), (2, 6, "loud"), (6, 8, [])]
    answer(job, request, periods=[{"start": start + a, "end": start + b, "label": label} for a, b, label in drawn])
    job.run()
    assert list(dict(sorted(labels_by_time(job).items())).values()) == [["hot"], ["hot", "loud"], ["loud"], []]


def test_a_sieve_takes_a_source_s_neighbouring_rows_as_the_stretch():
    sieve, labels = Sieve(surroundings=5, max_labels=2), np.arange(200) // 20 % 2
    features = labels[:, None] + np.random.default_rng(0).normal(size=(200, 4)) / 5
    first, second = sieve.ask(features, source="m", time=np.arange(200)).requests
    assert (first["start"], first["end"]) == (first["time"] - 5, first["time"] + 6)
    marked = [
        {"start": time, "end": time + 1, "label": labels[time]}
        for time in range(int(first["start"]), int(first["end"]))
    ]
    sieve.answer({first["sample_id"]: marked, second["sample_id"]: labels[int(second["time"])]})
    found = sieve.export_labels()
    assert len(found) == 12
    assert found["label"].to_pylist() == labels[np.array(found["time"], int)].astype(str).tolist()
    with pytest.raises(LabelsieveError, match="end: Field required"):
        sieve.answer({first["sample_id"]: [{"start": 3, "label": "a"}]})
