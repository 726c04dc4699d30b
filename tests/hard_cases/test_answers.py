"""Awkward answers and vendors, through the job."""

import random

import numpy as np
import pytest

from labelsieve.learning.data.rows import Rows
from labelsieve.learning.data.storage import unpack
from labelsieve.learning.graph.graph import Graph
from labelsieve.learning.models.scores import Scores
from labelsieve.schemas.records import Topic
from labelsieve.schemas.sample_input import to_samples
from tests.support.data import blobs
from tests.support.job import Job


def asked(job, count=40, **options):
    samples, truth = blobs(count, **options)
    job.publish(samples, f"from {options.get('first', 0)}")
    job.run()
    return job.open_requests, truth


def reply(job, request, label, **fields):
    job.send(Topic.LABELS, {"request_id": request["request_id"], "label": label, **fields})


def newest_model(job):
    return unpack(job.ledger.weights("s", job.stats().model_version))


def labels_learnt(job):
    task = newest_model(job).tasks["default"]
    return dict(zip(task.trained_on.ids.to_pylist(), np.array(task.classes)[task.trained_on.labels], strict=True))


def test_cold_start_is_spread_across_batches_and_within_the_caps(make_job):
    job = make_job()
    for first in range(0, 5_000, 1_000):
        asked(job, 1_000, first=first)
    assert len({request["batch"] for request in job.requests}) == 5
    assert len(job.requests) <= 50
    assert {request["reason"] for request in job.requests} == {"cold_start"}


@pytest.mark.slow
def test_it_keeps_asking_while_every_answer_is_one_class(make_job):
    job = make_job()
    for first in range(0, 1_000, 100):
        job.learn(*blobs(100, first=first, classes=1), batch=str(first))
    assert len({request["batch"] for request in job.requests}) == 10
    assert job.versions == []
    assert {row["label"] for row in job.predictions} == {None}
    job.learn(*blobs(100, first=1_000, classes=2), batch="two classes")
    assert job.versions[-1]["classes"] == {"default": ["ant", "bee"]}


def test_a_late_class_with_one_example_is_learnt_and_others_keep_their_meaning(make_job):
    job = make_job(rate=0.3, max_open=100)
    job.learn(*blobs(100, spread=0.3))
    samples, truth = blobs(200, first=100, classes=4, spread=0.3)
    newcomer = next(sample for sample in samples if truth[sample["id"]] == "dog")
    job.publish([newcomer | {"label": "dog"}], "new class")
    job.run()
    assert sorted(job.versions[-1]["classes"]["default"]) == ["ant", "bee", "cat", "dog"]
    job.publish([sample for sample in samples if truth[sample["id"]] != "dog"], "old classes")
    job.run()
    assert (
        np.mean([row["label"] == truth[row["id"]] for row in job.predictions if row["batch"] == "old classes"]) > 0.95
    )


def test_behind_a_slow_vendor_nothing_pending_or_like_it_is_asked_again(make_job):
    job = make_job(rate=0.5, max_open=60)
    requests, _ = asked(job)
    pending = {request["sample_id"] for request in requests}
    echoes = [
        {"id": f"echo {sample['id']}", "features": [value + 1e-3 for value in sample["features"]]}
        for sample in blobs(40)[0]
        if sample["id"] in pending
    ]
    job.live(5 * 3_600)
    job.publish([*blobs(40)[0], *echoes], "again")
    job.run()
    assert len({request["sample_id"] for request in job.requests}) == len(job.requests) == 30
    assert not [request for request in job.requests if "echo" in request["sample_id"]]
    asked(job, 500, first=40)
    assert len(job.requests) == 60
    assert job.stats().held_by == "max_open"


def test_answers_match_by_id_whatever_their_order_and_a_repeat_changes_nothing(make_job):
    job = make_job(rate=0.5, max_open=100)
    _, truth = asked(job)
    requests, more = asked(job, first=40)
    truth |= more
    random.Random(0).shuffle(requests)
    job.answer(requests[1:], truth)
    job.send(
        Topic.LABELS, {"stream": "s", "sample_id": requests[0]["sample_id"], "label": truth[requests[0]["sample_id"]]}
    )
    job.run()
    assert labels_learnt(job) == {request["sample_id"]: truth[request["sample_id"]] for request in requests}
    before = job.stats()
    job.answer(requests, truth)
    job.run()
    after = job.stats()
    assert (after.model_version, after.statuses, after.answers) == (before.model_version, before.statuses, 40)
    assert after.repeated_answers == 40


def test_the_latest_answer_wins_whenever_it_arrives(make_job):
    job = make_job(rate=0.5)
    requests, truth = asked(job)
    job.answer(requests[2:], truth)
    reply(job, requests[0], "ant")
    reply(job, requests[1], "cat", answered_at="2026-01-01T12:00:00+02:00")
    job.run()
    reply(job, requests[0], "bee")
    reply(job, requests[1], "ant", answered_at="2026-01-01T09:00:00Z")
    job.run()
    assert [labels_learnt(job)[request["sample_id"]] for request in requests[:2]] == ["bee", "cat"]
    assert job.stats().statuses["answered"] == len(requests)


def test_conflicting_annotators_leave_one_label(make_job):
    job = make_job(rate=0.5)
    requests, truth = asked(job)
    job.answer(requests[1:], truth)
    for annotator, label in [("a", "bee"), ("b", "bee"), ("c", "cat")]:
        reply(job, requests[0], label, annotator=annotator)
    job.run()
    assert labels_learnt(job)[requests[0]["sample_id"]] == "bee"
    assert len(newest_model(job).tasks["default"].trained_on.ids) == len(requests)


def test_expiry_never_refunds_or_asks_again_and_a_late_answer_is_learnt(make_job):
    job = make_job(rate=0.5, expire_after=100)
    requests, truth = asked(job)
    job.live(101)
    assert (job.stats().statuses["expired"], job.stats().spent, job.open_requests) == (20, 20, [])
    job.answer(requests, truth)
    job.run()
    assert len(labels_learnt(job)) == len(job.requests) == job.stats().statuses["answered"] == 20


def test_an_answer_that_came_while_the_job_was_down_does_not_expire(make_job):
    job = make_job(rate=0.5, expire_after=100)
    requests, truth = asked(job)
    job.answer(requests, truth)
    job.skipped_seconds += 1_000
    job.restart()
    asked(job, first=40)
    assert not job.stats().pace.silent
    assert job.predictions[-1]["model_version"] == 1


def test_unknown_requests_and_classes_are_dead_letters(make_job):
    job = make_job(classes=("ant", "bee", "cat"))
    requests, _ = asked(job)
    reply(job, requests[0], "zebra")
    reply(job, {"request_id": "nonsense"}, "ant")
    reply(job, {"request_id": requests[0]["request_id"][:-4] + "0000"}, "ant")
    job.send(Topic.LABELS, {"stream": "other", "sample_id": "s0", "label": "ant"}, {"label": "ant"}, b"\xff")
    job.run()
    reasons = [letter["reason"] for letter in sorted(job.dead_letters, key=lambda letter: letter["offset"])]
    assert reasons == ["unknown_class", *["unknown_request"] * 3, "bad_answer", "undecodable"]
    assert job.open_requests == requests


def test_spellings_of_one_class_are_one_class(make_job):
    job = make_job()
    requests, _ = asked(job)
    for request, label in zip(requests, ["Cat", "cat ", "cat", "3", "3.0", 3, 3.0, "30"], strict=False):
        reply(job, request, label)
    job.run()
    assert job.versions[-1]["classes"] == {"default": ["Cat", "3", "30"]}


def test_given_classes_may_differ_by_case_and_an_exact_match_wins(make_job):
    job = make_job(streams={"fixed": {"classes": ["a", "A"]}})
    samples, _ = blobs(40)
    job.publish([samples[0] | {"label": "a"}, samples[1] | {"label": "A"}, *samples[2:]])
    job.publish(samples, stream="fixed")
    job.run()
    for stream in ("s", "fixed"):
        requests = list(job.ledger.open_requests(stream))
        reply(job, requests[0], "A")
        reply(job, requests[1], "a ")
        job.run()
        task = unpack(job.ledger.weights(stream, job.stats(stream).model_version)).tasks["default"]
        learnt = dict(zip(task.trained_on.ids.to_pylist(), task.trained_on.labels, strict=True))
        assert task.classes == ["a", "A"]
        assert [learnt[request["sample_id"]] for request in requests[:2]] == [1, 0]


def test_skipped_blank_and_unanswered_are_three_states_and_no_class(make_job):
    job = make_job(rate=0.5)
    requests, truth = asked(job)
    job.answer(requests[5:], truth)
    reply(job, requests[0], "zebra", status="skipped")
    for request, blank in zip(requests[1:], [" ", None, float("nan")], strict=False):
        reply(job, request, blank)
    job.run()
    assert job.stats().statuses == {"pending": 4, "answered": 15, "skipped": 1, "expired": 0}
    assert [letter["reason"] for letter in job.dead_letters] == ["blank_label"] * 3
    assert sorted(job.versions[-1]["classes"]["default"]) == ["ant", "bee", "cat"]


@pytest.mark.slow
def test_a_failed_fit_is_loud_and_the_last_good_version_serves(make_job, caplog):
    job = make_job(rate=0.3, max_open=100)
    job.learn(*blobs(100))
    job.restart(learner="KNeighborsClassifier", learner_options={"n_neighbors": 500})
    job.learn(*blobs(100, first=100), batch="fails")
    requests, truth = asked(job, first=200)
    assert "the fit failed" in caplog.text
    assert "n_neighbors" in job.stats().fit_error
    assert job.predictions[-1]["model_version"] == 1
    job.restart(learner="ensemble", learner_options={})
    job.answer(requests, job.truth | truth)
    job.run()
    assert (job.stats().fit_error, job.versions[-1]["human_labels"]) == (None, 72)


def test_a_restarted_job_and_a_reloaded_model_predict_the_same(tmp_path):
    outputs = []
    for restarts in (False, True):
        job = Job(tmp_path / str(restarts), rate=0.2, max_open=100)
        for first in range(0, 400, 100):
            samples, truth = blobs(100, first=first, source="camera")
            samples = [sample | {"time": first + n, "links": [f"s{n}"]} for n, sample in enumerate(samples)]
            job.learn(samples, truth, batch=str(first))
            if restarts:
                job.restart()
        outputs.append((job.predictions, [request["request_id"] for request in job.requests]))
        model = newest_model(job)
        samples, truth = blobs(50, first=1_000)
        job.publish(samples, "unlinked")
        job.run()
        alone = to_samples(samples)[0]
        assert (
            Scores(model, Graph.of(Rows.of(alone))).table("s", "unlinked", alone).to_pylist() == job.predictions[-50:]
        )
        job.close()
    assert outputs[0] == outputs[1]
