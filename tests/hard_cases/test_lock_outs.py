"""Junk and early mistakes never shut good data out."""

import json
import time

import numpy as np
import pytest
from kafka import KafkaProducer

from labelsieve import LabelsieveError, Publisher, load_model
from labelsieve.schemas.records import Topic
from tests.operators.support import command
from tests.support.command import labelsieve
from tests.support.data import blobs
from tests.support.labels import with_labels


def served(job):
    return {name for name, row in job.standing.items() if row["label"]}


@pytest.mark.parametrize("one_by_one", [False, True])
@pytest.mark.parametrize("same_ids", [False, True])
@pytest.mark.slow
def test_the_commonest_width_wins_over_a_wrong_first_batch(make_job, one_by_one, same_ids):
    job = make_job()
    job.publish(blobs(100, width=9, first=0 if same_ids else 9_000)[0], "wrong")
    job.run()
    samples, truth = blobs(500)
    for first in range(0, 500, 50):
        job.publish(samples[first : first + 50], str(first))
        if one_by_one:
            job.run()
    for _ in range(2):
        job.run()
        job.answer([each for each in job.open_requests if each["sample_id"] in truth], truth)
    job.run()
    assert (served(job), load_model(job.settings).model.tasks["default"].width) == (set(truth), 8)
    assert {letter["reason"] for letter in job.dead_letters} == {"wrong_width"}
    assert len(job.dead_letters) == 100 + 50 * one_by_one


@pytest.mark.parametrize("settings", [{}, {"tasks": {"late": {"width": 4}}}])
def test_one_bad_row_does_not_fix_the_width_of_a_new_task(make_job, settings):
    job = make_job()
    job.publish(with_labels(*blobs(60)))
    job.publish([{"id": "bad", "task": "late", "features": [1, 2, 3]}], "bad")
    job.run()
    job.restart(**settings)
    samples, truth = blobs(60, first=100, width=4, task="late")
    job.publish(with_labels(samples, truth), "good")
    job.run()
    assert served(job) >= set(truth)


def test_junk_task_names_leave_room_for_the_real_one(make_job):
    job = make_job()
    job.publish([{"id": f"junk {n}", "task": f"junk {n}", "features": [n]} for n in range(32)], "junk")
    job.run()
    samples, truth = blobs(200)
    job.learn(samples, truth)
    assert served(job) == set(truth)


def test_junk_stream_names_leave_room_for_a_real_one_and_can_be_removed(make_job):
    job = make_job(max_streams=2)
    for stream, count in (("junk", 1), ("typo", 1), ("real", 100), ("more junk", 1)):
        job.publish(blobs(count)[0], stream=stream)
    job.run()
    assert [letter["stream"] for letter in job.dead_letters] == ["more junk"]
    for stream in ("junk", "typo"):
        assert "0 paid labels" in command(job, "streams", "remove", stream)
    job.restart()
    job.publish(blobs(1)[0], stream="small")
    job.run()
    assert job.ledger.named_streams() == ["real", "small"]


@pytest.mark.parametrize("size", [1_200, 100])
def test_junk_labels_cost_no_prediction_and_leave_room_for_real_classes(make_job, size):
    job = make_job(rate=0, learner="softmax", refit_after=1e6)
    junk = [each | {"label": each["id"]} for each in blobs(1_200, first=1_000, width=2)[0]]
    for first in range(0, 1_200, size):
        job.publish(junk[first : first + size], str(first))
    samples, truth = blobs(60, width=2)
    job.publish(with_labels(samples, truth), "real")
    job.run()
    assert len(served(job)) == 1_260
    assert {"ant", "bee", "cat"} <= set(job.versions[-1]["classes"]["default"])
    assert {letter["reason"] for letter in job.dead_letters} == {"too_many_classes"}


def test_a_sample_whose_label_is_refused_gets_its_prediction(make_job):
    job = make_job(classes=("ant", "bee", "cat"))
    job.publish(with_labels(*blobs(60)))
    job.publish(blobs(1, first=60, label="zebra")[0], "odd")
    job.run()
    assert [(letter["reason"], letter["id"]) for letter in job.dead_letters] == [("unknown_class", "s60")]
    assert "s60" in served(job)


@pytest.mark.parametrize(
    ("label", "cause"),
    [(lambda n: f"{n * 1.37:.2f}", "measured numbers"), (lambda n: f"note {n}", "free text")],
)
@pytest.mark.parametrize("words", ["publish --with-labels --stream s", "replay --out out", "select --out out.csv"])
def test_measurements_or_free_text_as_labels_are_refused(make_job, tmp_path, monkeypatch, label, cause, words):
    job = make_job()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text("id,x,z,label\n" + "".join(f"{n},{n},{n % 7},{label(n)}\n" for n in range(400)))
    with pytest.raises(LabelsieveError, match=cause):
        command(job, *words.split(), "rows.csv")
    assert job.rows(Topic.SAMPLES) == []


def test_publish_fails_when_no_row_can_be_used(make_job, tmp_path):
    job = make_job()
    job.publish(with_labels(*blobs(60, width=2)))
    job.run()
    files = {"nan": [[None, 1], [None, 2]], "wide": [[1, 2, 3], [4, 5, 6]], "partly": [[1, 2, 3], [4, 5]]}
    for name, rows in files.items():
        lines = (json.dumps({"id": f"{name}{n}", "features": row}) for n, row in enumerate(rows))
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
    done = labelsieve("publish", tmp_path / "wide.jsonl", "--stream", "s", "--home", job.settings.home, check=False)
    assert done.returncode == 1
    assert "has 2 features, but this sample has 3" in done.stderr
    with pytest.raises(LabelsieveError, match="none of the 2 rows"):
        command(job, "publish", tmp_path / "nan.jsonl", "--stream", "s")
    assert "Published 2" in command(job, "publish", tmp_path / "partly.jsonl", "--stream", "s")
    assert "Published 2" in command(job, "publish", tmp_path / "wide.jsonl", "--stream", "s", "--extractor", "v2")


def test_links_reach_parents_that_came_before_the_first_link(make_job, tmp_path):
    """The children's own features say nothing, so only a link to its parent can tell a child's class."""
    job, rng = make_job(rate=0), np.random.default_rng(0)
    labels = rng.integers(2, size=1_000)
    parents = rng.normal(size=(1_000, 768)) + labels[:, None]
    with Publisher("s", job.settings) as publisher:
        publisher.publish(parents, batch="parents", id=[f"p{n}" for n in range(1_000)], task="scene")
        job.run()
        job.restart()
        for rows, given in ((np.arange(900, 1_000), True), (np.arange(900), False)):
            columns = {"parent": [f"p{n}" for n in rows], "label": labels[rows] if given else None}
            publisher.publish(rng.normal(size=(len(rows), 2)), batch=str(given), id=rows, task="object", **columns)
            job.run()
    assert np.mean([job.standing[str(n)]["label"] == str(labels[n]) for n in range(900)]) > 0.95


@pytest.mark.kafka
@pytest.mark.parametrize("age", [60, -3_600, 1e8])
@pytest.mark.slow
def test_a_producers_clock_does_not_close_a_batch(make_job, on_kafka, age):
    job = make_job(kafka={"partitions": 1}, **on_kafka)
    samples, _ = blobs(100)
    producer = KafkaProducer(bootstrap_servers=on_kafka["bootstrap_servers"])
    for part in range(5):
        value = json.dumps({"stream": "s", "batch": "b", "part": part, "parts": 5, "samples": samples[part::5]})
        stamp = int(1_000 * (time.time() - age))
        producer.send(f"{on_kafka['topic_prefix']}samples", value.encode(), timestamp_ms=stamp).get()
        job.live()
    producer.close()
    assert (job.stats().batches, len(job.requests)) == (1, 10)
