"""Awkward samples, through the job."""

import numpy as np
import pytest

from labelsieve.schemas.codecs.samples import encode_samples
from labelsieve.schemas.records import Topic
from labelsieve.schemas.sample_input import to_samples
from tests.support.data import blobs

STRATEGIES = ["auto", "sfm", "typicality", "random", "margin"]


def ids(rows, field="id"):
    return sorted(row[field] for row in rows)


def with_labels(samples, truth):
    return [sample | {"label": truth[sample["id"]]} for sample in samples]


@pytest.mark.parametrize("form", ["json", "arrow"])
@pytest.mark.parametrize("place", [0, 57])
@pytest.mark.parametrize(
    ("features", "reason", "cause"),
    [
        ([float("nan")] * 8, "bad_features", "NaN"),
        ([1.0] * 7 + [float("inf")], "bad_features", "infinity"),
        ([1.0] * 7 + [None], "bad_features", "null"),
        (None, "bad_features", "missing"),
        ([1.0] * 7, "wrong_width", "has 7"),
    ],
)
@pytest.mark.slow
def test_one_bad_row_harms_only_itself(make_job, form, place, features, reason, cause):
    job = make_job()
    samples, _ = blobs(100)
    samples[place]["features"] = features
    samples[3]["parent"] = samples[place]["id"]
    samples[4]["links"] = [samples[place]["id"]]
    if form == "json":
        job.publish(samples)
    else:
        job.send(Topic.SAMPLES, *encode_samples("s", "b", to_samples(samples)[0]))
    job.run()
    [letter] = job.dead_letters
    assert (letter["reason"], letter["id"], letter["row"], letter["stream"]) == (reason, f"s{place}", place, "s")
    assert (letter["topic"], letter["partition"], letter["offset"]) == ("samples", 0, 0)
    assert cause in letter["detail"]
    assert ids(job.predictions) == ids(samples[:place] + samples[place + 1 :])


@pytest.mark.parametrize(
    ("count", "labelled", "settings", "requests"),
    [
        (0, False, {}, 0),
        (1, False, {}, 1),
        (1, False, {"rate": 0.1}, 1),
        (30, True, {"rate": 1}, 0),
        (30, False, {"max_labels": 0}, 0),
        (30, False, {"rate": 0}, 0),
        (30, False, {"max_per_day": 0}, 0),
        (20, False, {"rate": 1, "max_labels": 1_000}, 20),
    ],
)
def test_edge_sizes_give_the_obvious_number_of_requests(make_job, count, labelled, settings, requests):
    job = make_job(**settings)
    samples, truth = blobs(count)
    job.publish(with_labels(samples, truth) if labelled else samples)
    job.run()
    assert (len(job.requests), len(job.standing), job.dead_letters) == (requests, count, [])


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("kind", ["constant", "tiny", "huge", "zero rows", "wide zero rows"])
@pytest.mark.slow
def test_degenerate_features_give_finite_scores(make_job, strategy, kind):
    job = make_job(strategy=strategy, rate=0.2)
    samples, truth = blobs(160)
    for number, sample in enumerate(samples):
        row = np.array(sample["features"])
        zeroed = row * (number % 3 > 0)
        changed = {"constant": row * 0 + 3, "tiny": row * 1e-9, "huge": row * 1e9, "zero rows": zeroed}
        sample["features"] = changed.get(kind, np.pad(zeroed, (0, 300))).tolist()
    job.publish(with_labels(samples[:60], truth))
    job.publish(samples[60:], "later")
    job.run()
    later = [row for row in job.predictions if row["batch"] == "later"]
    assert all(0 <= row["confidence"] <= 1 for row in later)
    assert job.requests
    if kind in ("tiny", "huge"):
        assert np.mean([row["label"] == truth[row["id"]] for row in later]) > 0.85


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_distinct_vectors_are_bought_before_any_copy(make_job, strategy):
    job = make_job(strategy=strategy, rate=0.05)
    for first in (0, 1_000):
        originals, labels = blobs(40, first=first)
        samples = [each | {"id": f"{each['id']}-{copy}"} for each in originals for copy in range(10)]
        job.learn(samples, {each["id"]: labels[each["id"].split("-")[0]] for each in samples}, batch=str(first))
    vectors = [request["sample_id"].split("-")[0] for request in job.requests]
    assert len(vectors) == len(set(vectors)) == 40


def test_ids_that_restart_in_every_batch_are_dead_letters(make_job):
    job = make_job()
    job.publish(blobs(20)[0], "one")
    job.publish(blobs(20, seed=1)[0], "two")
    job.run()
    assert len(job.predictions) == 20
    assert [letter["reason"] for letter in job.dead_letters] == ["id_reused"] * 20
    assert "reused" in job.dead_letters[0]["detail"]


def test_an_id_twice_in_one_batch_is_a_repeat_or_a_reuse(make_job):
    job = make_job()
    samples, _ = blobs(5)
    job.publish([*samples, samples[0], samples[1] | {"features": [0.0] * 8}])
    job.run()
    assert ids(job.predictions) == ids(samples)
    assert [(letter["id"], letter["row"]) for letter in job.dead_letters] == [("s1", 6)]
    assert job.stats().repeated_samples == 1


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1], [0, 0, 1, 2], [0, 1, 2, 0, 1, 2], [1, 2, 1, 0, 2]])
def test_parts_in_any_order_and_number_are_handled_once(make_job, order):
    job = make_job(rate=0.1)
    samples, _ = blobs(90)
    for part in order:
        job.publish(samples[30 * part : 30 * part + 30], part=part, parts=3)
    job.live()
    assert ids(job.predictions) == ids(samples)
    job.live(60)
    assert (len(job.predictions), len(job.requests), job.stats().batches, job.dead_letters) == (90, 9, 1, [])


def test_a_part_that_comes_late_or_never_drops_nothing(make_job):
    job = make_job(batch_timeout=100)
    samples, _ = blobs(60)
    job.publish(samples[:30], part=0, parts=3)
    job.live(50)
    assert job.predictions == []
    job.restart()
    job.live(101)
    assert ids(job.predictions) == ids(samples[:30])
    job.publish(samples[30:], part=1, parts=3)
    job.live(200)
    assert ids(job.predictions) == ids(samples)


def test_samples_without_a_batch_are_grouped_by_count_and_time(make_job):
    job = make_job(batch_size=25, batch_timeout=100)
    samples, _ = blobs(60)
    job.send(Topic.SAMPLES, *(sample | {"stream": "s"} for sample in samples))
    job.live()
    assert (len(job.predictions), job.stats().batches) == (50, 2)
    job.live(100)
    assert (ids(job.predictions), job.stats().batches) == (ids(samples), 3)


@pytest.mark.parametrize("strategy", ["auto", "sfm", "typicality"])
def test_odd_links_and_a_huge_hub_neither_fail_nor_underflow(make_job, strategy):
    job = make_job(strategy=strategy, rate=0.01)
    known, truth = blobs(90)
    for sample in known:
        sample["links"] = [other for other in truth if truth[other] == truth[sample["id"]]][:4]
    job.publish(with_labels(known, truth))
    samples, _ = blobs(10_004, first=90)
    samples[0]["links"] = [sample["id"] for sample in samples[4:]]
    samples[1]["links"] = [samples[1]["id"], "s0", "s0", "nowhere"]
    samples[2] |= {"parent": "nowhere"}
    samples[3] |= {"parent": samples[3]["id"]}
    job.publish([*samples, {"id": "childless", "task": "scene", "features": [1.0, 2.0]}], "hub")
    job.run()
    assert job.dead_letters == []
    assert all(0.3 < row["confidence"] <= 1 for row in job.standing.values() if row["task"] == "default")
    assert len(job.standing) == 10_095


AWKWARD_TEXT = [
    "007",
    "7",
    "1e5",
    "1.10",
    "1.1",
    "NaN",
    "null",
    "None",
    "NA",
    "true",
    "../x",
    "<script>",
    "=1+1",
    "a'\"b",
    "a\nb",
]


@pytest.mark.parametrize("form", ["arrow", "json"])
def test_ids_and_labels_stay_the_text_they_are(make_job, form):
    job = make_job(rate=1, max_open=100, predictions_format=form)
    stream = "../<b>'s\n"
    samples = [sample | {"id": text} for sample, text in zip(blobs(len(AWKWARD_TEXT))[0], AWKWARD_TEXT, strict=True)]
    job.learn(samples, {text: text for text in AWKWARD_TEXT}, stream=stream)
    assert sorted(job.standing) == ids(job.requests, "sample_id") == sorted(AWKWARD_TEXT)
    assert sorted(job.versions[-1]["classes"]["default"]) == sorted(AWKWARD_TEXT)
    assert job.versions[-1]["stream"] == stream
    assert {path.suffix for path in job.settings.home.parent.rglob("*") if path.is_file()} <= {
        ".db",
        ".db-wal",
        ".db-shm",
    }


def test_streams_past_the_limit_are_dead_letters(make_job):
    job = make_job(max_streams=2)
    for stream in "abc":
        job.publish(blobs(3)[0], stream=stream)
    job.run()
    assert {row["stream"] for row in job.predictions} == {"a", "b"}
    assert [(letter["reason"], letter["stream"]) for letter in job.dead_letters] == [("too_many_streams", "c")]


def test_a_dead_letter_is_sent_once_however_often_the_job_restarts(make_job):
    job = make_job(batch_timeout=1_000)
    job.publish(blobs(3)[0], "held open", part=0, parts=2)
    job.send(Topic.SAMPLES, b"{", b"", {"stream": "s", "batch": "b", "samples": [{"id": "x"}]})
    for _ in range(3):
        job.live(10)
        job.restart()
    assert sorted((letter["offset"], letter["reason"]) for letter in job.dead_letters) == [
        (1, "undecodable"),
        (2, "undecodable"),
        (3, "bad_features"),
    ]


@pytest.mark.parametrize(("settings", "count"), [({}, 100), ({"tasks": {"default": {"width": 8}}}, 1)])
def test_an_odd_first_sample_does_not_fix_the_width(make_job, settings, count):
    job = make_job()
    job.publish([{"id": "trial", "features": [1, 2, 3]}], "trial")
    job.run()
    job.restart(**settings)
    job.learn(*blobs(count))
    samples, truth = blobs(100, first=100)
    job.learn(samples, truth | {"trial": "ant"}, batch="more")
    assert (ids(job.dead_letters), job.stats().fit_error, len(job.standing)) == (["trial"], None, count + 101)
    assert job.versions[-1]["human_labels"] == job.stats().statuses["answered"] - 1


def test_labels_on_samples_that_are_published_again_are_learnt_once(make_job):
    job = make_job(rate=0)
    samples, truth = blobs(60)
    for rows in (samples, with_labels(samples, truth), with_labels(samples, truth)):
        job.publish(rows)
        job.run()
    assert len(job.standing) == 60
    assert [note["human_labels"] for note in job.versions] == [60]


def test_copies_of_open_requests_are_not_bought_however_many_are_open(make_job):
    job = make_job(rate=0.5, max_open=1_000)
    samples, _ = blobs(60)
    job.publish(samples)
    job.run()
    pending = {request["sample_id"] for request in job.requests}
    job.publish([each | {"id": f"copy of {each['id']}"} for each in samples if each["id"] in pending], "copies")
    job.run()
    assert [request for request in job.requests if "copy" in request["sample_id"]] == []
