"""No command, and no stray record, undoes what another did."""

import os
import sqlite3
from collections import Counter
from contextlib import closing

import numpy as np
import pyarrow.parquet as pq
import pytest

from labelsieve import Sieve
from labelsieve.stages.score import seen
from tests.operators.support import as_json, command, teach
from tests.support.data import blobs
from tests.support.job import Job
from tests.support.labels import exported, with_labels


def labels_of(job):
    return {name: row["label"] for name, row in exported(job).items()}


def reasons(job):
    return Counter(letter["reason"] for letter in job.dead_letters)


def test_a_stray_list_or_foreign_probabilities_change_nothing_for_others(make_job):
    job = make_job(rate=0.1)
    job.publish(with_labels(*blobs(60)))
    job.run()
    samples, _ = blobs(50, first=100)
    samples[0]["label"] = []
    samples[1]["probabilities"] = {f"foreign {number}": 0.001 for number in range(1_000)}
    job.publish(samples, "strays")
    job.run()
    assert reasons(job) == {"multi_label": 1, "unknown_class": 1}
    assert all(job.standing[sample["id"]]["label"] for sample in samples)
    assert {name for request in job.requests for name in request["classes"]} == {"ant", "bee", "cat"}


def test_a_drop_does_not_bring_back_a_vote_that_was_overruled(make_job):
    job = make_job(rate=1, max_open=100)
    samples, truth = blobs(30)
    job.learn(samples, truth)
    corrected = [request for request in job.requests if truth[request["sample_id"]] == "ant"]
    job.answer(corrected, dict.fromkeys(truth, "elk"), annotator="reviewer")
    job.run()
    command(job, "classes", "drop", "elk")
    job.run()
    assert labels_of(job) == {name: label for name, label in truth.items() if label != "ant"}
    assert len(job.requests) == 30


def test_a_merge_neither_changes_the_winner_nor_buys_a_vote(make_job):
    job = make_job(votes=4, rate=1, max_open=100)
    job.publish(blobs(40)[0])
    job.run()
    asked = job.requests
    for annotator, label in zip("abcd", ("ant", "ant", "bee", "cat"), strict=True):
        job.answer(asked, {request["sample_id"]: label for request in asked}, annotator=annotator)
    job.publish(
        [sample | {"label": name} for sample, name in zip(blobs(2, first=90)[0], ("bee", "cat"), strict=True)], "c"
    )
    job.run()
    command(job, "classes", "merge", "bee", "--into", "cat")
    job.restart(rate=None, max_labels=1_000)
    job.run()
    assert {labels_of(job)[request["sample_id"]] for request in asked} == {"ant"}
    assert "tie_break" not in {request["reason"] for request in job.requests}


def test_late_answers_mean_what_was_offered_when_two_names_were_swapped(make_job):
    job = make_job(rate=0.2)
    samples, truth = blobs(100, first=100)
    truth |= teach(job, 1)
    learnt = labels_of(job)
    job.publish(samples, "later")
    job.run()
    asked = job.open_requests
    for old, new in (("ant", "spare"), ("bee", "ant"), ("spare", "bee")):
        command(job, "classes", "rename", old, new)
    job.answer(asked[::2], truth)
    swapped = {name: {"ant": "bee", "bee": "ant"}.get(label, label) for name, label in truth.items()}
    for request in job.open_requests[1::2]:
        job.answer([request], swapped, class_version=request["class_version"])
    job.run()
    assert {name: label for name, label in labels_of(job).items() if name not in learnt} == {
        request["sample_id"]: swapped[request["sample_id"]] for request in asked
    }


def test_backfill_predicts_the_label_that_stands(make_job, tmp_path):
    job = make_job(rate=0)
    samples, truth = blobs(60, spread=0.2)
    wrong = {name: "bee" if truth[name] == "ant" else "ant" for name in ("s0", "s1")}
    job.publish(with_labels(samples, truth | wrong))
    job.run()
    (tmp_path / "fix.csv").write_text(f"id,label\ns0,{truth['s0']}\n")
    command(job, "labels", "import", tmp_path / "fix.csv")
    command(job, "answers", "retract", "--id", "s1")
    job.run()
    command(job, "backfill")
    job.run()
    assert {name: row["label"] for name, row in job.standing.items()} == truth


def test_after_a_rollback_backfill_replaces_the_bad_versions_predictions(make_job):
    job = make_job(rate=0)
    job.publish(with_labels(*blobs(30, first=900, spread=0.2)), "good")
    job.run()
    job.publish([sample | {"label": "elk"} for sample in blobs(200, first=1_000, spread=0.2)[0]], "bad")
    job.run()
    samples, truth = blobs(50, spread=0.2)
    job.publish(samples)
    job.run()
    assert {job.standing[name]["label"] for name in truth} == {"elk"}
    command(job, "models", "rollback")
    command(job, "backfill")
    job.run()
    assert {name: job.standing[name]["label"] for name in truth} == truth


@pytest.mark.parametrize("by_id", [False, True])
def test_retracting_an_import_uncovers_the_paid_labels(make_job, tmp_path, by_id):
    job = make_job(rate=0.25)
    teach(job, 1)
    paid, path = exported(job), tmp_path / "bad.csv"
    path.write_text("id,label,annotator\n" + "".join(f"{name},elk,script\n" for name in paid))
    for _ in range(2):
        command(job, "labels", "import", path)
        assert set(labels_of(job).values()) == {"elk"}
        command(job, "answers", "retract", *([f"--id={name}" for name in paid] if by_id else ["--annotator=script"]))
        assert exported(job) == paid


def test_a_late_class_stays_unknown_through_a_merge_and_an_export(make_job, tmp_path):
    job = make_job(rate=0, multi_label=True)
    for first, sets in ((0, (["ant"], ["bee"], ["cat"])), (100, (["ant", "late"], ["later"]))):
        samples = blobs(12, first=first)[0]
        job.publish([sample | {"label": sets[n % len(sets)]} for n, sample in enumerate(samples)], str(first))
        job.run()
    command(job, "classes", "merge", "later", "--into", "bee")
    rows = exported(job)
    assert [sorted(rows[f"s{n}"]["unknown_classes"]) for n in (0, 1, 100)] == [["bee", "late"], ["late"], []]

    command(job, "labels", "export", tmp_path / "labels.parquet")
    other = Job(tmp_path / "other", rate=0)
    with closing(other):
        command(other, "publish", tmp_path / "labels.parquet", "--with-labels", "--stream", "s")
        other.run()
        for name, row in exported(other).items():
            assert [sorted(row[each]) for each in ("label", "unknown_classes")] == [
                sorted(rows[name][each]) for each in ("label", "unknown_classes")
            ]


def test_a_removed_stream_takes_no_late_answer_and_stays_removed_in_a_backfill(make_job):
    job = make_job(rate=0.2)
    old, truth = blobs(100)
    job.publish(old)
    job.run()
    late = job.requests
    command(job, "streams", "remove", "s", "--yes")
    new, labels = blobs(50, seed=1, classes=2)
    job.publish(new, "new")
    job.publish(with_labels(*blobs(20, first=500, classes=2)), "labelled")
    job.answer(late, dict.fromkeys(truth, "elk"))
    job.run()
    assert reasons(job) == {"unknown_request": len(late)}
    assert "elk" not in labels_of(job).values()

    before = len(job.predictions)
    command(job, "backfill")
    job.run()
    assert {row["batch"] for row in job.predictions[before:]} == {"new", "labelled"}
    assert {request["sample_id"] for request in job.requests[len(late) :]} <= labels.keys()


def test_older_versions_neither_predict_nor_export_a_removed_task(make_job, tmp_path):
    job = make_job(rate=0)
    for first in (0, 200):
        job.publish(with_labels(*blobs(30, first=first, task="kept")), f"kept {first}")
        job.publish(with_labels(*blobs(30, first=first + 100, task="gone")), f"gone {first}")
        job.run()
    command(job, "streams", "remove", "s", "--task", "gone")
    command(job, "models", "rollback", 1)
    job.publish(blobs(5, first=900, task="gone")[0], "after")
    job.run()
    assert {row["label"] for row in job.predictions if row["batch"] == "after"} == {None}
    command(job, "models", "export", 1, "--out", tmp_path / "model")
    assert set(pq.read_table(tmp_path / "model" / "labels.parquet")["task"].to_pylist()) == {"kept"}


def test_a_large_file_of_labels_prunes_no_earlier_version(make_job):
    job = make_job(rate=0.2, learner="softmax")
    teach(job, 1)
    samples = with_labels(*blobs(2_100, first=100))
    for first in range(0, len(samples), 100):
        job.publish(samples[first : first + 100], str(first))
    job.run()
    assert job.versions[-1]["human_labels"] == 2_120
    assert len(job.versions) <= 8
    assert job.ledger.version("s", 1)[1]


@pytest.mark.parametrize("kept", [seen.IDS_KEPT, 2_000])
def test_a_file_that_comes_again_earns_nothing_even_past_the_ids_kept(monkeypatch, kept):
    monkeypatch.setattr(seen, "IDS_KEPT", kept)
    sieve, features = Sieve(rate=0.001), np.random.default_rng(0).normal(size=(8_000, 2))
    for _ in range(2):
        for rows in np.split(np.arange(8_000), 8):
            sieve.ask(features[rows], id=rows)
    assert (sieve.stats.samples, sieve.stats.repeated_samples, sieve.stats.spent) == (8_000, 8_000, 8)


def test_removing_a_task_makes_no_other_tasks_samples_new(make_job):
    job = make_job(rate=0.1)
    kept = blobs(100, task="kept")[0]
    job.publish([*kept, *blobs(100, first=100, task="gone")[0]])
    job.run()
    command(job, "streams", "remove", "s", "--task", "gone")
    job.publish(kept, "again")
    job.run()
    assert (job.stats().repeated_samples, len(job.requests)) == (100, 20)


def test_an_answer_from_the_year_one_is_exported(make_job):
    job = make_job(rate=0.1)
    samples, truth = blobs(20)
    job.publish(samples)
    job.run()
    job.answer(job.requests, truth, answered_at="0001-01-01T00:00:00+01:00")
    job.run()
    assert len(exported(job)) == 2


def test_status_and_exports_work_on_a_read_only_home(make_job, tmp_path, monkeypatch):
    job = make_job(rate=0.1)
    teach(job, 1)
    job.close()
    home, connect = job.settings.home, sqlite3.connect
    before = {path: path.read_bytes() for path in home.iterdir()}
    # File modes do not bind root, so the file system's answers are given for it.
    monkeypatch.setattr(os, "access", lambda path, _: not str(path).startswith(str(home)))

    def only_to_read(path, **options):
        assert options.get("uri"), f"{path} was opened for writing"
        return connect(path, **options)

    monkeypatch.setattr(sqlite3, "connect", only_to_read)
    assert as_json(job, "status")["streams"]["s"]["human_labels"] == len(exported(job)) == 10
    command(job, "models", "export", "--out", tmp_path / "model")
    assert {path: path.read_bytes() for path in home.iterdir()} == before
