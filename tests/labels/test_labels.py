"""Exporting, importing and erasing labels."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from labelsieve import LabelsieveError, Sieve, load_model
from labelsieve.ledger.queries.label_export import SCHEMA
from tests.operators.support import as_json, command
from tests.support.data import blobs
from tests.support.job import Job
from tests.support.labels import exported, with_labels


def described(count, **options):
    samples, truth = blobs(count, **options)
    return [
        each
        | {"text": f"=secret {each['id']}!", "uri": f"https://pictures.example/{each['id']}.png", "time": n}
        | {"source": f"camera {n % 2}"}
        for n, each in enumerate(samples)
    ], truth


@pytest.fixture
def job(make_job):
    """30 published labels, and 20 bought of 100 more samples."""
    job = make_job(rate=0.2, price=0.25, training_rows=25, context=False)
    samples, job.truth = described(130)
    job.samples = {each["id"]: each for each in samples}
    job.publish(with_labels(samples[:30], job.truth), "known")
    job.publish(samples[30:])
    job.run()
    job.answer(job.open_requests, job.truth, annotator="ann")
    job.run()
    job.bought = [request["sample_id"] for request in job.requests]
    job.unlabelled = sorted(job.truth.keys() - exported(job).keys())
    return job


def import_labels(job, text, *flags):
    (path := job.settings.home.parent / "labels.csv").write_text(text)
    return command(job, "labels", "import", path, *flags)


def test_an_export_has_every_label_with_its_sample(job):
    rows = exported(job)
    assert {name: row["label"] for name, row in rows.items()} == {
        name: job.truth[name] for name in [*list(job.truth)[:30], *job.bought]
    }
    for name, row in rows.items():
        assert list(row) == SCHEMA.names
        assert {field: row[field] for field in job.samples[name]} == job.samples[name]
        wanted = ("ann", 0.25) if name in job.bought else (None, None)
        assert (row["annotator"], row["price"], row["votes"]) == (*wanted, 1)
        assert (row["origin"] == "published") == (name not in job.bought)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
@pytest.mark.slow
def test_an_export_can_be_published_to_a_new_job_as_it_is(job, tmp_path, suffix):
    command(job, "labels", "export", path := tmp_path / f"all.{suffix}")
    other = Job(tmp_path / "other" / "home")
    command(other, "publish", path, "--stream", "s", "--with-labels")
    other.run()
    fields = "label", "task", "source", "time", "uri", "text", "features"
    before, after = ({name: [row[f] for f in fields] for name, row in exported(each).items()} for each in (job, other))
    assert (after, other.dead_letters, other.stats().human_labels) == (before, [], 50)
    other.close()
    assert "0 labels set, 50 unchanged" in command(job, "labels", "import", path)


def test_a_csv_export_keeps_awkward_ids(make_job, tmp_path):
    job, (samples, truth) = make_job(), blobs(4)
    ids = [" both ", "after ", "=1+1", "'-x"]
    job.publish([each | {"id": name} for each, name in zip(with_labels(samples, truth), ids, strict=True)])
    job.run()
    command(job, "labels", "export", path := tmp_path / "all.csv")
    assert "0 labels set, 4 unchanged" in command(job, "labels", "import", path)


def test_an_empty_export_has_its_columns(make_job, tmp_path):
    command(make_job(), "labels", "export", tmp_path / "none.parquet")
    assert pq.read_schema(tmp_path / "none.parquet").names == SCHEMA.names


def test_imported_labels_overrule_bought_and_published_ones(job):
    changed = ["s0", job.bought[0], job.unlabelled[0]]
    assert "3 labels set, 1 left blank" in import_labels(
        job, "id,label\ns1,\n" + "".join(f"{n},elk\n" for n in changed)
    )
    job.answer(job.requests[:1], job.truth | {job.bought[0]: "dog"}, annotator="ann")
    job.publish([job.samples["s0"] | {"label": "dog"}], "again")
    job.run()
    rows = exported(job)
    assert [(rows[name]["label"], rows[name]["origin"]) for name in changed] == [("elk", "imported")] * 3
    assert rows[changed[2]]["text"] == job.samples[changed[2]]["text"]
    assert "elk" in load_model(job.settings).classes["default"]


def test_a_sample_known_only_by_its_id_gets_its_features_from_the_topic(make_job):
    job = make_job(rate=0, pool_rows=100, recent_rows=0)
    samples, truth = described(600)
    job.publish(samples)
    job.run()
    import_labels(job, "id,label\n" + "".join(f"{name},{label}\n" for name, label in list(truth.items())[:200]))
    job.run()
    rows = exported(job)
    assert [(rows[each["id"]]["features"], rows[each["id"]]["uri"]) for each in samples[:200]] == [
        (each["features"], each["uri"]) for each in samples[:200]
    ]
    assert (job.stats().human_labels, job.stats().samples, job.stats().repeated_samples) == (200, 600, 0)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("id,label\ns0,elk\nnobody,elk\n", "line 3: the stream 's' remembers no sample 'nobody'"),
        ("id,label\ns0,elk\ns0,dog\n", "line 3: 's0' already has the label 'elk'"),
        ("id,label\ns0,elk\n,dog\n", "line 3: the id is missing"),
        ("id,label,task\ns0,elk,\ns1,elk,other\n", "line 3: 's1' is of the task 'default'"),
        ("id,label,stream\ns0,elk,s\ns1,elk,other\n", "line 3: there is no stream 'other'"),
        (f"id,label\ns0,elk\ns1,{'x' * 300}\n", "line 3: a label may have 256 bytes"),
        ("id,label\n" + "".join(f"s{n},{n}.5\n" for n in range(30)), "line 2: the labels look like measured numbers"),
    ],
)
@pytest.mark.slow
def test_a_bad_row_is_named_and_changes_nothing(job, rows, cause):
    before = exported(job), job.ledger.stream("s").stats.classes
    with pytest.raises(LabelsieveError, match=cause):
        import_labels(job, rows)
    assert (exported(job), job.ledger.stream("s").stats.classes) == before


def test_erased_samples_leave_no_trace_but_their_spend(job):
    gone = {name for name, sample in job.samples.items() if sample["source"] == "camera 0"} | {"s1"}
    command(job, "labels", "erase", "--source", "camera 0", "--id", "s1")
    job.answer(job.requests, job.truth, annotator="bob")
    command(job, "backfill")
    job.run()
    command(job, "labels", "erase", "--id", "s1")
    assert exported(job).keys() == {*list(job.truth)[:30], *job.bought} - gone
    assert as_json(job, "status")["streams"]["s"]["cost"] == 5
    assert [kept for _, kept in job.ledger.versions("s")].count(True) == 1

    stored = b"".join(path.read_bytes() for path in job.settings.home.iterdir())
    for name, sample in job.samples.items():
        traces = sample["text"].encode(), sample["uri"].encode(), np.float32(sample["features"]).tobytes()
        assert [trace in stored for trace in traces] == [name not in gone] * 3
    with pytest.raises(LabelsieveError, match="holds no sample of the source 'camera 7'"):
        command(job, "labels", "erase", "--source", "camera 7")


def test_a_sieve_exports_imports_retracts_and_erases():
    samples, truth = blobs(60)
    sieve = Sieve(rate=0)
    sieve.ask([*with_labels(samples[:40], truth), *samples[40:]])
    assert sieve.import_labels({"s0": "elk", "s50": "elk"}) == 2
    assert (sieve.retract("s1"), sieve.erase(["s2"])) == (1, 1)
    labels = {row["id"]: row["label"] for row in sieve.export_labels().to_pylist()}
    assert labels == {f"s{n}": truth[f"s{n}"] for n in range(3, 40)} | {"s0": "elk", "s50": "elk"}
    assert sorted(sieve.model.tasks["default"].trained_on.ids.to_pylist()) == sorted(labels)
    with pytest.raises(LabelsieveError, match="erased"):
        sieve.import_labels({"s2": "ant"})
