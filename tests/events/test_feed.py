"""Runs of one class in a source become events, however their samples come."""

import csv
from collections import Counter
from itertools import groupby, pairwise

import numpy as np
import pytest

from labelsieve import LabelsieveError, Sieve
from labelsieve.messaging.topics.local import LocalTopics
from labelsieve.schemas.records import Topic
from tests.operators.support import as_json, command, words

CENTRES = {"a": [4, 0, 0], "b": [0, 4, 0], "c": [0, 0, 4], "?": [-900, 700, 0], "2": [4, 4, 0], "0": [0, 0, 0]}
SETS = {"a": ["a"], "b": ["b"], "2": ["a", "b"], "0": []}
PLAIN = {"rate": 0, "context": False}


def rows(story, source="press", start=0, step=1):
    """A sample for each letter. A dot is a step with none."""
    return [
        {"id": f"{source} {at}", "features": CENTRES[letter], "source": source, "time": at}
        for number, letter in enumerate(story)
        if letter != "." and (at := start + step * number) is not None
    ]


def lessons(labels=None):
    rng, labels = np.random.default_rng(0), labels or {name: name for name in "abc"}
    return [
        {"id": f"{name}{n}", "features": (CENTRES[name] + 0.3 * rng.normal(size=3)).tolist(), "label": label}
        for name, label in labels.items()
        for n in range(30)
    ]


def taught(labels=None, **settings):
    sieve = Sieve(**PLAIN | settings)
    sieve.ask(lessons(labels))
    return sieve


def spans(events):
    """The last word on each."""
    last = {each["event_id"]: each for each in events}
    return sorted(
        ((each["start"], each["end"], each["label"]) for each in last.values()),
        key=lambda each: (each[0], str(each[2])),
    )


def working(make_job, **settings):
    job = make_job(**PLAIN | settings)
    job.publish(lessons(), "lessons")
    job.run()
    return job


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("story", "settings", "expected"),
    [
        ("aaabbaaa", {}, [(0, 2, "a"), (3, 4, "b"), (5, None, "a")]),
        ("aabaa", {}, [(0, 1, "a"), (2, 2, "b"), (3, None, "a")]),
        ("aa???aa", {}, [(0, 1, "a"), (2, 4, None), (5, None, "a")]),
        ("aaaabbaacccc", {"min_event_seconds": 3}, [(0, 7, "a"), (8, None, "c")]),
        ("aabbaacc??", {"min_event_seconds": {"b": 2, "unknown": 2}}, [(0, 5, "a"), (6, None, "c")]),
        ("aaa" + "." * 70 + "aa", {}, [(0, 2, "a"), (73, None, "a")]),
        ("aaa" + "." * 30 + "aa", {}, [(0, None, "a")]),
        ("aabb", {"events": False}, []),
    ],
)
def test_events_do_not_depend_on_batches(story, settings, expected, size):
    sieve, samples = taught(**settings), rows(story)
    events = [each for at in range(0, len(samples), size) for each in sieve.ask(samples[at : at + size]).events]
    assert spans(events) == expected
    assert [each["end"] is None for each in events].count(True) == len(expected)


@pytest.mark.parametrize("size", [1, 100])
def test_each_class_of_a_set_has_its_own_events(size):
    sieve, samples = taught(SETS), rows("0aa22a2bb00??")
    events = [each for at in range(0, len(samples), size) for each in sieve.ask(samples[at : at + size]).events]
    assert spans(events) == [(1, 6, "a"), (3, 4, "b"), (6, 8, "b"), (11, None, None)]


def test_many_sources_in_any_order_give_what_a_plain_loop_gives():
    rng, sieve = np.random.default_rng(0), taught()
    stories = {f"m{n}": "".join(rng.choice(list("abc"), 60, p=[0.6, 0.3, 0.1])) for n in range(8)}
    samples = sorted((each for name, own in stories.items() for each in rows(own, name)), key=lambda each: each["time"])
    cuts = [0, *sorted(rng.choice(len(samples), 12)), len(samples)]
    events = [each for a, b in pairwise(cuts) for each in sieve.ask(list(rng.permutation(samples[a:b]))).events]
    for name, story in stories.items():
        expected = []
        for letter, run in groupby(enumerate(story), lambda each: each[1]):
            times = [at for at, _ in run]
            if expected and expected[-1][2] == letter:
                expected[-1][1] = times[-1]
            else:
                expected.append([times[0], times[-1], letter])
        expected[-1][1] = None
        assert spans(each for each in events if each["source"] == name) == list(map(tuple, expected))


def test_slow_sources_late_rows_and_a_wild_clock():
    sieve = taught()
    assert spans(sieve.ask(rows("aaabb", "slow", step=3_600)).events) == [(0, 7_200, "a"), (10_800, None, "b")]
    sieve.ask(rows("aaa", start=1_000))
    assert sieve.ask([*rows("bb", start=990), *rows("a", start=1_003)]).events == []
    events = sieve.ask(rows("a", start=4e9)).events + sieve.ask(rows("cc", start=1_005)).events
    assert spans(events) == [(1_000, 1_003, "a"), (1_005, None, "c"), (4e9, 4e9, "a")]


def test_events_last_through_restarts_and_new_shards_and_a_backfill_makes_none(make_job):
    job, names = working(make_job), [f"press {n}" for n in range(6)]
    for turn, (story, shards) in enumerate([("aaa", 3), ("ab", 2), ("bbc", 1), ("c", 2)]):
        start = sum((0, 3, 2, 3)[: turn + 1])
        job.publish([each for name in names for each in rows(story, name, start)], str(turn))
        job.run()
        job.restart(shards=shards)
    command(job, "backfill")
    job.run()
    events = job.rows(Topic.EVENTS)
    assert len(events) == 5 * len(names)
    for name in names:
        assert spans(each for each in events if each["source"] == name) == [(0, 3, "a"), (4, 6, "b"), (7, None, "c")]
    assert {each["samples"] for each in events if each["end"] == 3} == {4}
    assert (job.standing["press 0 4"]["source"], job.standing["press 0 4"]["time"]) == ("press 0", 4)


def test_samples_that_waited_for_a_model_make_their_events(make_job):
    job = make_job(**PLAIN)
    job.publish(rows("aabbb"))
    job.run()
    job.publish(lessons(), "lessons")
    job.run()
    assert spans(job.rows(Topic.EVENTS)) == [(0, 1, "a"), (2, None, "b")]


def test_a_backlog_makes_its_events_after_its_source_has_gone_on(make_job):
    job = make_job(**PLAIN)
    job.publish(rows("aabbaacc"))
    job.run()
    # The job reads these together, so the new samples meet the model before the backlog is read again.
    job.publish(lessons(), "lessons")
    job.publish(rows("ccaa", start=8), "live")
    job.run()
    expected = [(0, 1, "a"), (2, 3, "b"), (4, 5, "a"), (6, 7, "c"), (8, 9, "c"), (10, None, "a")]
    assert spans(job.rows(Topic.EVENTS)) == expected


def test_a_batch_that_closes_amid_a_backlog_makes_its_events_once(make_job):
    job = make_job(**PLAIN)
    job.publish(rows("aa"), "first")
    job.publish(rows("bbcc", start=2), "late", part=0, parts=2)
    job.publish(rows("aa", start=6), "last")
    job.live()
    job.publish(lessons(), "lessons")
    job.publish(rows("aa", start=8), "late", part=1, parts=2)
    job.run()
    labels = [label for _, _, label in spans(job.rows(Topic.EVENTS))]
    assert (labels.count("b"), labels.count("c")) == (1, 1)


def test_a_backlog_that_was_sent_twice_makes_its_events_once(make_job):
    job = make_job(**PLAIN)
    job.publish(rows("aabbaacc"), "first")
    # Enough of another stream that the copy is read again by a later poll.
    job.publish([{"id": str(n), "features": [0.123456789] * 4_000} for n in range(180)], stream="other")
    job.publish(rows("aabbaaccaa"), "again")
    job.run()
    job.publish(lessons(), "lessons")
    job.run()
    assert spans(job.rows(Topic.EVENTS)) == [(0, 1, "a"), (2, 3, "b"), (4, 5, "a"), (6, 7, "c"), (8, None, "a")]


def test_a_backlog_makes_its_events_once_though_the_job_restarts_between_its_copies(make_job, monkeypatch):
    job = make_job(**PLAIN)
    job.publish(rows("aabbaacc"), "first")
    job.publish([{"id": str(n), "features": [0.123456789] * 4_000} for n in range(180)], stream="other")
    job.publish(rows("aabbaaccaa"), "again")
    job.run()
    job.publish(lessons(), "lessons")
    send = LocalTopics.send

    def send_until_the_first_event(topics, messages):
        if any(message.topic == Topic.EVENTS for message in messages):
            raise RuntimeError("the job ends here")
        return send(topics, messages)

    with monkeypatch.context() as patch:
        patch.setattr(LocalTopics, "send", send_until_the_first_event)
        with pytest.raises(RuntimeError, match="the job ends here"):
            job.run()
    job.restart(shards=2)
    job.run()
    # What the crash left unsent may come after later records.
    events = sorted(job.rows(Topic.EVENTS), key=lambda event: event["end"] is not None)
    assert spans(events) == [(0, 1, "a"), (2, 3, "b"), (4, 5, "a"), (6, 7, "c"), (8, None, "a")]


def test_a_stream_does_not_grow_by_being_divided_again_and_again(make_job):
    job = make_job(**PLAIN)
    job.publish(rows("aabbaacc"), "backlog")
    job.run()
    job.publish(lessons(), "lessons")
    job.run()

    def stored_bytes():
        with job.ledger.database.reading() as connection:
            return connection.exec_driver_sql("SELECT sum(length(data)) FROM parts").scalar()

    def divide_and_join():
        for shards in (3, 2, 1):
            job.restart(shards=shards)
            job.run()

    before = stored_bytes()
    divide_and_join()
    divide_and_join()
    assert stored_bytes() == before
    job.publish(rows("aabbaaccaa"), "again")
    job.run()
    assert job.stats().repeated_samples == 8
    assert spans(job.rows(Topic.EVENTS)) == [(0, 1, "a"), (2, 3, "b"), (4, 5, "a"), (6, 7, "c"), (8, None, "a")]


def test_loose_samples_of_a_recording_do_not_wait_for_their_batch(make_job):
    job = working(make_job)
    job.send(Topic.SAMPLES, *({"stream": "s"} | each for each in rows("aab")))
    job.live()
    assert spans(job.rows(Topic.EVENTS)) == [(0, 1, "a"), (2, None, "b")]


def test_silence_ends_an_event_but_the_jobs_own_absence_does_not(make_job):
    job = working(make_job)
    job.publish(rows("aaa"))
    job.run()
    job.restart()
    job.skipped_seconds += 1_000
    job.live(30)
    assert spans(job.rows(Topic.EVENTS)) == [(0, None, "a")]
    job.live(60)
    assert spans(job.rows(Topic.EVENTS)) == [(0, 2, "a")]


def test_predict_writes_the_events_of_the_job(make_job, tmp_path):
    job, samples = working(make_job), [*rows("aabbb??a"), *rows("cccaa", "lathe")]
    job.publish(samples)
    job.run()
    job.live(100)
    lines = [",".join(map(str, [each["id"], each["source"], each["time"], *each["features"]])) for each in samples]
    (tmp_path / "new.csv").write_text("\n".join(["id,source,time,x,y,z", *lines[::-1]]))
    assert "Wrote 6 events" in command(job, "predict", tmp_path / "new.csv", "--events", tmp_path / "events.csv")
    written = list(csv.DictReader((tmp_path / "events.csv").read_text().splitlines()))
    assert {(each["event_id"], float(each["end"]), int(each["samples"])) for each in written} == {
        (each["event_id"], each["end"], each["samples"]) for each in job.rows(Topic.EVENTS) if each["end"] is not None
    }
    (tmp_path / "plain.csv").write_text("x,y,z\n1,2,3\n")
    with pytest.raises(LabelsieveError, match="events need a source and a time"):
        command(job, "predict", tmp_path / "plain.csv", "--events", tmp_path / "events.csv")


def test_a_broken_source_heads_status_and_the_report_until_it_is_erased(make_job, tmp_path):
    job = working(make_job, shards=2)
    job.publish([*rows("a" * 30 + "b" * 30), *rows("aa" + "?" * 30, "<b>stuck")])
    job.run()
    assert [
        (each["name"], round(each["unknown_share"], 2)) for each in as_json(job, "status", "--by", "source")["s"]
    ] == [
        ("<b>stuck", 0.94),
        ("press", 0),
    ]
    assert "<b>stuck 32 94%" in words(job, "status", "--by", "source")
    assert "of the latest samples are unlike any" in words(job, "status")
    assert 'labelsieve_unknown_samples_total{stream="s"} 30' in command(job, "metrics", "--once")
    command(job, "report", "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert Counter(page.split())['class="lane'] == 1
    assert ("&lt;b&gt;stuck" in page, "<b>stuck" in page) == (True, False)

    command(job, "labels", "erase", "--source", "<b>stuck")
    job.run()
    assert {row["source"] for topic in (Topic.EVENTS, Topic.PREDICTIONS) for row in job.rows(topic)} == {None, "press"}
    assert [each["name"] for each in as_json(job, "status", "--by", "source")["s"]] == ["press"]
    assert spans(each for each in job.rows(Topic.EVENTS) if not each["source"]) == [(0, 1, "a"), (2, 31, None)]
