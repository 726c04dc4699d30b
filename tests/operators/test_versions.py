"""Which version serves, how two compare, and whether labels still pay."""

import json

import pyarrow.parquet as pq
import pytest

from labelsieve import LabelsieveError
from labelsieve.monitoring.metrics import metrics_text
from tests.operators.support import as_json, command, teach, words
from tests.support.command import json_lines
from tests.support.data import blobs
from tests.support.labels import exported, with_labels

SWAPPED = {"ant": "bee", "bee": "ant", "cat": "cat"}


def hold_out(job, count=150):
    samples, truth = blobs(count, first=10_000)
    path = job.settings.home.parent / "holdout.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in with_labels(samples, truth)))
    assert f"Added {count} samples" in words(job, "holdout", "add", path)
    job.run()
    return samples, truth


def turn(job, batch, annotator, naming=str):
    samples, truth = blobs(100, first=100 * batch)
    job.truth |= truth
    job.publish(samples, f"b{batch}")
    job.run()
    job.answer(job.open_requests, {name: naming(label) for name, label in job.truth.items()}, annotator=annotator)
    job.run()


def swap_classes(job, batches=3):
    for batch in range(20, 20 + batches):
        turn(job, batch, "mal", SWAPPED.get)


def accuracy(job, first):
    samples, truth = blobs(100, first=first)
    job.publish(samples, f"test{first}")
    job.run()
    standing = job.standing
    return sum(standing[name]["label"] == label for name, label in truth.items()) / len(truth)


@pytest.fixture
def job(make_job):
    made = make_job(rate=0.3, max_open=1_000)
    teach(made, 2)
    return made


def test_held_out_samples_are_never_learnt_or_bought_and_follow_edits(job, tmp_path):
    samples, truth = hold_out(job)
    job.publish(samples, "again")
    teach(job, 1, first=2)
    command(job, "backfill")
    job.run()
    command(job, "models", "export", "--out", tmp_path / "m")
    assert as_json(job, "models", "show")["human_labels"] == len(job.requests)
    assert not truth.keys() & ({each["sample_id"] for each in job.requests} | exported(job).keys())

    command(job, "classes", "rename", "ant", "emmet")
    command(job, "classes", "drop", "cat")
    first = next(name for name, label in truth.items() if label == "bee")
    command(job, "labels", "erase", "--id", first)
    job.run()
    kept = {name: label.replace("ant", "emmet") for name, label in truth.items() if label != "cat" and name != first}
    assert {row["id"]: row["label"] for row in as_json(job, "holdout", "list")} == kept
    assert as_json(job, "models", "show")["holdout_accuracy"] > 0.9
    command(job, "holdout", "remove", "--all")
    assert "has no holdout set" in words(job, "holdout", "list")


def test_a_worse_version_is_kept_back_until_it_is_promoted(job):
    hold_out(job)
    swap_classes(job)
    newest = as_json(job, "models", "list")[-1]
    assert newest["state"] == "kept back"
    assert accuracy(job, 5_000) > 0.85
    assert f"Version {newest['version']} is kept back, since it " in words(job, "status")
    assert 'labelsieve_model_kept_back{stream="s"} 1' in metrics_text(job.settings).decode()

    command(job, "models", "promote", newest["version"])
    assert accuracy(job, 6_000) < 0.8
    assert "kept back" not in words(job, "status")


@pytest.mark.parametrize("learnt", [0, 3])
def test_the_first_version_after_a_set_is_added_is_judged_on_it(job, tmp_path, learnt):
    samples, truth = blobs(150, first=10_000)
    asked = [each for each in blobs(100)[0] if each["id"] in exported(job)][:learnt]
    rows = with_labels(samples + asked, truth | job.truth)
    (tmp_path / "holdout.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command(job, "holdout", "add", tmp_path / "holdout.jsonl")
    wrong = [f"{name},{SWAPPED[job.truth[name]]}" for name in exported(job)]
    (tmp_path / "bad.csv").write_text("\n".join(["id,label", *wrong]))
    command(job, "labels", "import", tmp_path / "bad.csv")
    job.restart()
    job.run()
    assert as_json(job, "models", "list")[-1]["state"] == "kept back"


def test_a_version_that_makes_no_mistake_serves(make_job, tmp_path):
    job = make_job(rate=0.3)
    teach(job, 1, spread=0.2)
    rows = with_labels(*blobs(30, first=10_000, spread=0.2))
    (tmp_path / "holdout.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command(job, "holdout", "add", tmp_path / "holdout.jsonl")
    job.run()
    newest = as_json(job, "models", "list")[-1]
    assert (newest["holdout_accuracy"], newest["state"]) == (1, "serving")


def test_copies_of_held_out_samples_are_neither_bought_nor_learnt(job, tmp_path):
    samples, truth = hold_out(job)
    copies = [each | {"id": f"copy of {each['id']}"} for each in with_labels(samples, truth)]
    job.publish([*copies[:50], *(each | {"label": None} for each in copies[50:])], "copies")
    job.run()
    assert not [each for each in job.requests if each["sample_id"].startswith("copy")]

    def learnt():
        command(job, "models", "export", "--out", tmp_path / "m")
        return sum(each.startswith("copy") for each in pq.read_table(tmp_path / "m/labels.parquet")["id"].to_pylist())

    assert learnt() == 0
    command(job, "holdout", "remove", "--all")
    job.run()
    assert learnt() == 50


@pytest.mark.parametrize("edit", [("classes", "merge", "cat", "--into", "bee"), ("labels", "erase", "--id", "s1")])
@pytest.mark.slow
def test_the_first_fit_after_an_edit_serves(job, edit):
    hold_out(job)
    swap_classes(job)
    command(job, *[job.requests[0]["sample_id"] if each == "s1" else each for each in edit])
    job.run()
    assert as_json(job, "models", "list")[-1]["state"] == "serving"


def test_good_versions_serve_once_the_bad_labels_are_gone(job):
    hold_out(job)
    swap_classes(job)
    command(job, "answers", "retract", "--annotator", "mal")
    job.run()
    assert as_json(job, "models", "list")[-1]["state"] == "serving"


def test_status_says_when_fresh_audits_favour_the_version_kept_back(make_job):
    job = make_job(rate=0.5, audit_share=0.2, max_open=1_000)
    teach(job, 1)
    hold_out(job)
    swap_classes(job, 6)
    assert "Fresh audits favour the version that is kept back" in words(job, "status")


def test_an_annotator_who_contradicts_the_others_is_named_and_doubted_first(make_job):
    job = make_job(rate=0.3, max_open=1_000)
    for batch, annotator in enumerate("abab"):
        turn(job, batch, annotator)
    assert "contradict" not in words(job, "status")
    swap_classes(job, 2)
    assert "The labels of 'mal' contradict the others'" in words(job, "status")
    assert [each["given_by"] for each in json_lines(command(job, "answers", "doubts", "--json"))[:10]] == [["mal"]] * 10


def test_compare_names_the_classes_and_the_better_version(job):
    hold_out(job)
    good = as_json(job, "models", "show")["version"]
    swap_classes(job, 4)
    bad = as_json(job, "models", "list")[-1]["version"]
    found = as_json(job, "models", "compare", good, bad)
    assert found["differ"] > 0.2
    assert {found["changes"][0]["first"], found["changes"][0]["second"]} == {"ant", "bee"}
    assert found["second_share"][1] < 0.5
    assert f"Version {good} is better" in words(job, "models", "compare", good, bad)
    assert "differ on 0.0%" in words(job, "models", "compare", good, good)
    with pytest.raises(LabelsieveError, match="999"):
        command(job, "models", "compare", good, 999)


def test_status_ends_in_advice(make_job):
    job = make_job(rate=0.3, audit_share=0.05)
    teach(job, 1, spread=0.2)
    assert "oo early to tell" in words(job, "status")
    teach(job, 7, first=1, spread=0.2)
    assert "You can stop labelling" in words(job, "status")
