"""Renaming, merging and dropping classes, and removing streams and tasks."""

from collections import Counter

import numpy as np
import pytest

from labelsieve import LabelsieveError, Sieve, load_model
from labelsieve.labeling.audits import accuracy_of
from tests.operators.support import as_json, command
from tests.support.data import blobs
from tests.support.labels import exported, with_labels


@pytest.fixture
def job(make_job):
    """With a model, answered audits, and open requests."""
    job = make_job(rate=0.3, max_open=100, audit_share=0.5)
    for turn in range(3):
        job.learn(*blobs(100, first=100 * turn, spread=0.3), str(turn))
    samples, truth = blobs(100, first=300, spread=0.3)
    job.truth |= truth
    job.publish(samples, "open")
    job.run()
    return job


def counts(job):
    return {row["class"]: row["labels"] for row in as_json(job, "classes", "list")}


def accuracy(job, names):
    samples, truth = blobs(100, first=9_000, spread=0.3)
    predicted = load_model(job.settings).predict(samples)
    return np.mean([label == names.get(true, true) for label, true in zip(predicted, truth.values(), strict=True)])


@pytest.mark.parametrize(
    ("edits", "names"),
    [
        (["rename ant emmet"], {"ant": "emmet"}),
        (["merge ant bee --into insect"], {"ant": "insect", "bee": "insect"}),
        (["merge ant bee --into bee"], {"ant": "bee"}),
        (["rename ant emmet", "rename emmet pismire"], {"ant": "pismire"}),
    ],
)
@pytest.mark.slow
def test_everything_follows_a_rename_or_merge(job, edits, names):
    before, asked, old_version = job.stats(), job.requests, job.ledger.weights("s", 1)
    audited = accuracy_of(job.ledger.stream("s").stats, 1).overall.estimate
    for edit in edits:
        command(job, "classes", *edit.split())
    wanted = {names.get(name, name) for name in ("ant", "bee", "cat")}
    assert {tuple(sorted(request["classes"])) for request in job.open_requests} == {tuple(sorted(wanted))}
    assert {request["suggested"] for request in job.open_requests} <= {*wanted, None}
    job.run()
    assert set(job.versions[-1]["classes"]["default"]) == wanted
    assert accuracy_of(job.ledger.stream("s").stats, 1).overall.estimate >= audited - 0.02 > 0.88
    assert accuracy(job, names) > 0.95

    job.answer(job.requests, job.truth)
    job.run()
    labels = {request["sample_id"]: names.get(name := job.truth[request["sample_id"]], name) for request in asked}
    assert {name: row["label"] for name, row in exported(job).items()} == labels
    assert counts(job) == Counter(labels.values())
    assert (job.requests, job.stats().repeated_answers, job.ledger.weights("s", 1)) == (
        asked,
        before.answers,
        old_version,
    )


def test_a_dropped_class_is_gone_until_labels_are_imported_for_it(job, tmp_path):
    lost = next(name for name, row in exported(job).items() if row["label"] == "cat")
    command(job, "classes", "drop", "cat")
    job.answer(job.open_requests, job.truth)
    job.run()
    assert set(counts(job)) == set(load_model(job.settings).classes["default"]) == {"ant", "bee"}
    assert {letter["detail"] for letter in job.dead_letters} == {"the class 'cat' was dropped"}
    (tmp_path / "back.csv").write_text(f"id,label\n{lost},cat\n")
    command(job, "labels", "import", tmp_path / "back.csv")
    assert counts(job)["cat"] == 1


def test_a_typo_is_no_longer_offered_once_it_is_corrected(job):
    request = job.open_requests[0]
    for label in ("atn", "ant"):
        job.answer([request], {request["sample_id"]: label})
        job.run()
        assert ("atn" in job.open_requests[0]["classes"]) == ("atn" in counts(job)) == (label == "atn")


def test_fixed_classes_follow_a_rename(make_job):
    job = make_job(classes=("ant", "bee", "cat"), rate=0.3)
    samples, truth = blobs(100)
    job.learn(samples, dict(list(truth.items())[:50]))
    command(job, "classes", "rename", "ant", "emmet")
    job.answer(job.open_requests, truth)
    job.run()
    assert (list(counts(job)), job.dead_letters) == (["emmet", "bee", "cat"], [])


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ("rename zebra horse", "no class 'zebra'"),
        ("rename ant bee", "already a class 'bee'"),
        ("merge ant zebra --into x", "no class 'zebra'"),
        ('rename ant ["x"]', "would be read as a list"),
        ("drop ant --task other", "no task 'other'"),
    ],
)
def test_a_bad_edit_is_named_and_changes_nothing(make_job, edit, cause):
    job = make_job()
    job.publish(with_labels(*blobs(30)))
    job.run()
    before = counts(job)
    with pytest.raises(LabelsieveError, match=cause):
        command(job, "classes", *edit.split())
    assert counts(job) == before


def test_a_removed_stream_keeps_its_spend_and_is_not_bought_again(job):
    with pytest.raises(LabelsieveError, match="nothing was removed"):
        command(job, "streams", "remove", "s")
    assert "takes 90 paid labels" in command(job, "streams", "remove", "s", "--yes")
    job.restart()
    job.run()
    status = as_json(job, "status")
    assert (status["streams"], status["job"]["bought_today"], exported(job), job.open_requests) == ({}, 120, {}, [])

    job.restart(rate=1)
    job.publish(blobs(100, spread=0.3)[0], "back")
    job.run()
    asked = [request["sample_id"] for request in job.requests]
    assert len(asked) == len(set(asked)) == as_json(job, "status")["streams"]["s"]["labels_bought"]
    assert set(asked) >= {f"s{n}" for n in range(100)}

    job.answer(job.open_requests, job.truth)
    job.run()
    before = exported(job).keys()
    command(job, "classes", "rename", "ant", "emmet")
    assert exported(job).keys() == before


def test_a_removed_task_leaves_the_others_and_its_samples_can_come_again(make_job):
    job = make_job(rate=0.5, shards=2)
    right, wrong = with_labels(*blobs(80)), blobs(40, first=80, task="typo")
    other = blobs(40, first=200, task="junk")
    job.learn([*right, *with_labels(*wrong)[:20], *wrong[0][20:], *other[0]], wrong[1] | other[1])
    for task in ("typo", "junk"):
        command(job, "streams", "remove", "s", "--task", task, "--yes")
    job.run()
    assert (list(load_model(job.settings).classes), len(exported(job))) == (["default"], 80)

    job.publish([*right, *with_labels(*blobs(40, first=80))], "again")
    job.run()
    assert (job.dead_letters, job.stats().human_labels, job.stats().repeated_samples) == ([], 120, 80)


def test_a_rename_brings_back_no_label_that_was_corrected(job):
    name = next(name for name, row in exported(job).items() if row["label"] == "ant" and int(name[1:]) < 100)
    job.publish([each | {"label": "bee"} for each in blobs(100, spread=0.3)[0] if each["id"] == name], "fix")
    job.run()
    command(job, "classes", "rename", "ant", "emmet")
    assert exported(job)[name]["label"] == "bee"


def test_a_blank_or_a_list_never_becomes_a_class():
    sieve = Sieve()
    samples, truth = blobs(30, probabilities={"ant": 0.5, "bee": 0.3, " ": 0.1, '["x"]': 0.1})
    faults = sieve.ask(with_labels(samples, truth | {"s0": ' ["ant"]'})).faults
    assert ([fault.row for fault in faults], set(sieve.classes["default"])) == ([0], {"ant", "bee", "cat"})


def test_a_sieve_renames_merges_and_drops():
    sieve = Sieve()
    samples, truth = blobs(100, classes=5, spread=0.2)
    sieve.ask(with_labels(samples, truth))
    sieve.rename_class("ant", "emmet")
    sieve.merge_classes("bee", "cat", into="pet")
    sieve.drop_class("elk")
    names = {"ant": "emmet", "bee": "pet", "cat": "pet", "dog": "dog"}
    assert sieve.classes == {"default": Counter(names[label] for label in truth.values() if label != "elk")}
    predicted = sieve.predict(samples).to_pylist()
    assert all(row["label"] == names[truth[row["id"]]] for row in predicted if truth[row["id"]] != "elk")


def test_sets_that_were_asked_for_before_a_merge_are_fitted_after_it():
    sieve = Sieve(multi_label=True, rate=0.5)
    samples, truth = blobs(80, classes=5, source="camera")
    samples = [each | {"time": n} for n, each in enumerate(samples)]
    sieve.ask(with_labels(samples[:50], truth))
    asked = [request["sample_id"] for request in sieve.ask(samples[50:]).requests]
    sieve.merge_classes("ant", "bee", into="insect")
    sieve.answer({name: [truth[name]] for name in asked})
    assert (sieve.stats.fit_error, sieve.stats.human_labels) == (None, 65)
