"""Pausing, rolling back and exporting, on a job that keeps running."""

import json
import threading

import numpy as np
import pyarrow.parquet as pq
import pytest

from labelsieve import LabelsieveError, load_model
from labelsieve.ledger.stores.versions import SqlVersions
from labelsieve.messaging.edits.editor import Editor
from labelsieve.stages.edits import controls
from tests.operators.support import as_json, command, teach, words
from tests.support.data import blobs

EITHER_LEDGER = pytest.mark.parametrize(
    "ledger", [None, pytest.param("on_postgres", marks=[pytest.mark.postgres, pytest.mark.slow])]
)


def serving(job):
    return job.predictions[-1]["model_version"]


def test_a_paused_stream_predicts_and_learns_but_buys_nothing(make_job):
    job = make_job(rate=0.1)
    samples, truth = blobs(100)
    job.publish(samples)
    job.run()
    command(job, "pause")
    job.answer(job.requests, truth)
    teach(job, 1, first=1)
    job.restart()
    teach(job, 1, first=2)
    assert (len(job.requests), len(job.standing), serving(job)) == (10, 300, 1)
    assert as_json(job, "status")["streams"]["s"]["blocked_by"] == "paused"
    command(job, "resume")
    teach(job, 1, first=3)
    assert len(job.requests) > 10


def test_among_several_streams_pause_needs_a_name_or_all(make_job):
    job = make_job()
    teach(job, 1, stream="a")
    teach(job, 1, stream="b")
    with pytest.raises(LabelsieveError, match="name a stream with --stream; the job has 'a', 'b'"):
        command(job, "pause")
    with pytest.raises(LabelsieveError, match="no stream 'c'"):
        command(job, "pause", "--stream", "c")
    command(job, "pause", "--all")
    command(job, "resume", "--stream", "b")
    assert [each["paused"] for each in as_json(job, "status")["streams"].values()] == [True, False]


@EITHER_LEDGER
@pytest.mark.slow
def test_a_rollback_holds_through_answers_and_restarts_until_it_is_lifted(make_job, request, ledger):
    job = make_job(rate=0.1, keep_versions=3, **(request.getfixturevalue(ledger) if ledger else {}))
    teach(job, 4)
    command(job, "models", "rollback")
    assert "ersion 2 of s serve" in command(job, "models", "rollback")
    teach(job, 2, first=4)
    job.restart()
    teach(job, 1, first=6)
    assert {row["model_version"] for row in job.predictions[-300:]} == {6}
    assert [(note["version"], note["weights_of"]) for note in job.versions[4:]] == [(5, 3), (6, 2)]
    states = [each["state"] for each in as_json(job, "models", "list")]
    assert states == ["pruned", "kept", "kept", "kept", "kept", "pinned"]
    assert "Version 2 is pinned, so nothing is fitted (30 labels waiting)" in words(job, "status")
    assert as_json(job, "status")["streams"]["s"]["model_version"] == 6

    command(job, "models", "resume")
    job.live(10)
    note = as_json(job, "models", "show")
    assert (note["version"], note["human_labels"], note["state"]) == (7, 70, "serving")
    assert "no pinned version" in command(job, "models", "resume")


def test_a_version_that_cannot_serve_is_never_pinned(make_job):
    job = make_job(rate=0.1, keep_versions=2)
    teach(job, 1)
    with pytest.raises(LabelsieveError, match="no earlier version"):
        command(job, "models", "rollback")
    teach(job, 2, first=1)
    with pytest.raises(LabelsieveError, match="were pruned"):
        command(job, "models", "rollback", 1)
    with pytest.raises(LabelsieveError, match="no model version 9"):
        command(job, "models", "rollback", 9)
    assert job.ledger.stream("s").stats.controls.pinned is None


@EITHER_LEDGER
def test_a_rollback_waits_for_a_step_that_is_pruning_its_version(make_job, request, ledger, monkeypatch):
    job = make_job(rate=0.1, keep_versions=2, **(request.getfixturevalue(ledger) if ledger else {}))
    teach(job, 2)
    refusals = []

    def roll_back():
        with pytest.raises(LabelsieveError) as refusal, Editor(job.ledger) as editor:
            editor.edit("s", lambda work: controls.roll_back(work, 1))
        refusals.append(str(refusal.value))

    operator, prune = threading.Thread(target=roll_back), SqlVersions.prune

    def prune_while_the_operator_acts(*arguments):
        prune(*arguments)
        operator.start()
        operator.join(0.3)

    monkeypatch.setattr(SqlVersions, "prune", prune_while_the_operator_acts)
    teach(job, 1, first=2)
    operator.join()
    assert "were pruned" in refusals[0]


def test_a_stream_without_a_model_says_so(make_job):
    job = make_job()
    job.publish(blobs(20)[0])
    job.run()
    assert "no versions yet" in command(job, "models", "list")
    for action in ("show", "export"):
        with pytest.raises(LabelsieveError, match="no model yet"):
            command(job, "models", action)


def test_an_export_predicts_as_the_job_did_and_names_its_labels(make_job, tmp_path):
    job = make_job(rate=0.1)
    samples, truth = blobs(100)
    samples[0]["label"] = truth["s0"]
    job.learn(samples, truth)
    later, later_truth = blobs(100, first=100, spread=2)
    job.learn(later, later_truth, "later")
    folder = tmp_path / "exports" / "first"
    command(job, "models", "export", 1, "--out", folder)

    outside = [(row["label"], row["confidence"]) for row in load_model(folder).table(later).to_pylist()]
    assert outside == [(row["label"], row["confidence"]) for row in job.predictions[-100:]]
    assert json.loads((folder / "version.json").read_text()).items() >= job.versions[0].items()
    rows = {row["id"]: row for row in pq.read_table(folder / "labels.parquet").to_pylist()}
    assert rows.pop("s0") == samples[0] | {"task": "default", "human": True, "origin": "published"}
    assert rows.keys() == {request["sample_id"] for request in job.requests[:10]}
    for sample in samples:
        if row := rows.get(sample["id"]):
            assert (row["label"], row["origin"], row["features"]) == (truth[row["id"]], "bought", sample["features"])


def test_an_export_tells_pseudo_labels_from_human_ones(make_job, tmp_path):
    job = make_job(rate=0.1, learner="softmax")
    for batch in range(12):
        samples, truth = blobs(100, first=100 * batch, spread=2)
        for sample in samples:
            sample["links"] = [other for other in truth if truth[other] == truth[sample["id"]]][:4]
        job.learn(samples, truth, f"b{batch}")
        if job.versions[-1]["pseudo_labels"]:
            break
    command(job, "models", "export", "--out", tmp_path)
    labels = pq.read_table(tmp_path / "labels.parquet")
    human, pseudo = np.array(labels["human"]), np.array(labels["origin"]) == "pseudo"
    assert (human != pseudo).all()
    assert (human.sum(), pseudo.sum()) == (job.versions[-1]["human_labels"], job.versions[-1]["pseudo_labels"])
    assert pseudo.any()


def test_an_export_replaces_only_an_earlier_export(make_job, tmp_path):
    job = make_job(rate=0.1)
    teach(job, 2)
    (tmp_path / "labels.parquet").write_text("mine")
    with pytest.raises(LabelsieveError, match="not from an earlier export"):
        command(job, "models", "export", "--out", tmp_path)
    assert (tmp_path / "labels.parquet").read_text() == "mine"
    for version in (1, 2):
        command(job, "models", "export", version, "--out", tmp_path / "new")
    assert len(pq.read_table(tmp_path / "new" / "labels.parquet")) == 20
