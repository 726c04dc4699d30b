import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from labelsieve import LabelsieveError, Publisher, load_model
from labelsieve.schemas import limits
from labelsieve.schemas.records import Topic
from tests.support.command import json_lines, labelsieve
from tests.support.data import blobs


def saved(path, samples):
    path.write_text("\n".join(map(json.dumps, samples)))
    return path


def test_a_file_published_twice_is_handled_once_and_keeps_its_labels_back(make_job, tmp_path):
    job = make_job()
    samples, truth = blobs(50)
    rows = [{"features": each["features"], "label": truth[each["id"]]} for each in samples]
    path = saved(tmp_path / "a.jsonl", rows)
    done = labelsieve("publish", path, path, "--stream", "s", "--batch-size", 20, "--home", job.settings.home)
    assert "100 samples in 6 batches" in done.stdout
    assert "--with-labels" in done.stdout
    job.run()
    assert not any(row.get("label") for row in job.rows(Topic.SAMPLES))
    assert (job.stats().samples, job.stats().repeated_samples, job.dead_letters) == (50, 50, [])


def test_bad_rows_are_named_and_dead_lettered_for_their_true_reason(make_job, tmp_path):
    job = make_job()
    lines = ["id,time,a,b,label", "1,0,1,2,x", "2,soon,1,2,x", "3,0,oops,2,x", "4,0,,,x", "5,0,1,2,x,9", "6,1,3,4,x"]
    (sheet := tmp_path / "a.csv").write_text("\n".join(lines))
    (broken := tmp_path / "b.jsonl").write_text('{"id": "7", "features": [5, 6]}\n{"id": "8", "feat\n')
    done = labelsieve("publish", sheet, broken, "--stream", "s", "--home", job.settings.home)
    assert "line 4: 'oops' is not a number" in done.stderr
    assert "5 bad rows" in done.stderr
    job.run()
    details = {letter["id"]: letter["detail"] for letter in job.dead_letters}
    causes = {"2": "'soon'", "3": "'oops'", "4": "every feature is missing", "5": "6 cells", None: "not valid JSON"}
    assert details.keys() == causes.keys()
    assert all(cause in details[sample_id] for sample_id, cause in causes.items())
    assert sorted(row["id"] for row in job.predictions) == ["1", "6", "7"]


def test_the_publisher_sends_on_what_it_cannot_put_in_a_column(make_job):
    job = make_job()
    rows = [{"id": n, "features": np.ones(2) * n} for n in range(4)]
    rows[1]["time"], rows[2]["text"] = "soon", "x" * 2_000_000
    with Publisher("s", job.settings) as publisher:
        assert [fault.row for fault in publisher.publish(rows).faults] == [1, 2]
    assert max(len(record.value) for record in job.topics.read(Topic.SAMPLES)) < limits.PART_BYTES
    job.run()
    assert {letter["id"]: letter["reason"] for letter in job.dead_letters} == {"1": "bad_field", "2": "too_large"}
    assert [row["id"] for row in job.predictions] == ["0", "3"]


def test_arrays_without_ids_neither_collide_nor_count_twice(make_job):
    job = make_job()
    one, other = np.random.default_rng(0).normal(size=(2, 5, 3))
    with Publisher("s", home=job.settings.home) as publisher:
        receipts = [publisher.publish(matrix) for matrix in (one, other, one)]
    job.run()
    assert receipts[0] == receipts[2]
    assert (job.stats().samples, job.dead_letters) == (10, [])
    assert {row["id"] for row in job.predictions} == {each for receipt in receipts for each in receipt.ids.to_pylist()}


def test_a_published_split_trains_a_model_that_predicts_the_rest(make_job, tmp_path):
    job = make_job()
    samples, truth = blobs(120, task="kind")
    rows = [
        each | {"label": truth[each["id"]], "split": "Train" if n < 80 else "test"} for n, each in enumerate(samples)
    ]
    pq.write_table(pa.Table.from_pylist(rows), path := tmp_path / "a.parquet")
    home = ("--home", job.settings.home)
    labelsieve("publish", path, "--stream", "s", "--split", "train", "--with-labels", *home)
    job.run()
    assert (job.stats().samples, job.stats().requested) == (80, 0)

    new = [{"id": each["id"], "features": each["features"]} for each in samples[80:]]
    path = saved(tmp_path / "new.jsonl", [*new, {"id": "=1+1", "features": [1]}])
    done = labelsieve("predict", path, *home)
    *good, bad = json_lines(done.stdout)
    assert np.mean([row["label"] == truth[row["id"]] for row in good]) > 0.9
    assert (bad["label"], bad["error"]) == (None, "the task 'kind' has 8 features, but this sample has 1")
    assert "line 41" in done.stderr

    (exported := tmp_path / "model.npz").write_bytes(job.ledger.weights("s", 1))
    labelsieve("predict", path, "--model", exported, "--out", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        *written, last = csv.DictReader(file)
    assert [row["label"] for row in written] == [row["label"] for row in good]
    assert last["id"] == "'=1+1"

    matrix = np.array([each["features"] for each in new])
    for source in (exported, tmp_path, job.settings, job.settings.home):
        model = load_model(source)
        assert model.predict(matrix) == [row["label"] for row in good]
    assert [model.classes["kind"][best] for best in model.probabilities(matrix).argmax(axis=1)] == model.predict(matrix)
    with pytest.raises(LabelsieveError, match="row 0: the task 'kind' has 8 features"):
        model.predict(matrix[:, :3])
    with pytest.raises(LabelsieveError, match="no model version 9"):
        load_model(job.settings, version=9)
    with pytest.raises(LabelsieveError, match="not a whole model"):
        load_model(path)


@pytest.mark.parametrize(("extractor", "letters"), [("dinov2-8c41f7b2", 0), ("mine", 1)])
def test_a_frame_that_was_embedded_again_on_another_machine_is_a_repeat(make_job, extractor, letters):
    job = make_job()
    for last in (2.0, 2.004):
        job.publish([{"id": "gate-1", "task": "scene", "extractor": extractor, "features": [1, last]}], str(last))
    job.run()
    assert (job.stats().samples, len(job.dead_letters)) == (1, letters)
