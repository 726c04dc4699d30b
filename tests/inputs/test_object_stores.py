"""Commands on a real S3 server."""

import csv
import io
import json
import pickle
import sys

import httpx
import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from typer.testing import CliRunner

from labelsieve import LabelsieveError, load_model
from labelsieve.cli.main import app
from labelsieve.datasets.output.writer import write_tables
from labelsieve.datasets.samples.reader import read_tables
from labelsieve.datasets.storage.paths import to_path
from tests.support.command import labelsieve
from tests.support.data import blobs
from tests.vendors.support import command

pytestmark = [pytest.mark.s3, pytest.mark.slow]


def offline(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output


def sheet(path):
    return list(csv.DictReader(io.StringIO(path.read_text("utf-8-sig"))))


def test_the_whole_loop_needs_no_local_file(make_job, bucket, tmp_path, monkeypatch):
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    job = make_job(rate=1, max_open=100)
    samples, truth = blobs(40)
    pool, known = bucket / "my data/samples.parquet", bucket / "known #1.jsonl"
    write_tables(pool, [pa.Table.from_pylist(samples)])
    write_tables(known, [pa.Table.from_pylist([each | {"label": truth[each["id"]]} for each in samples])])
    (bucket / "settings.toml").write_text("batch_size = 500")
    command(job, "publish", pool.parent, "--stream", "s", "--config", bucket / "settings.toml")
    job.run()

    command(job, "requests", "export", todo := bucket / "todo.xlsx")
    assert "no row has a label" in command(job, "answers", "import", todo, fails=True).error
    (answers := bucket / "a.csv").write_text(
        "stream,sample_id,label\n" + "".join(f"s,{n},{c}\n" for n, c in truth.items())
    )
    assert "not yet imported" in command(job, "requests", "export", answers, fails=True).error
    command(job, "answers", "import", answers)
    job.run()

    command(job, "labels", "export", exported := bucket / "labels.csv")
    assert "40 unchanged" in command(job, "labels", "import", exported).stdout
    command(job, "models", "export", "--out", model := bucket / "model")
    assert load_model(str(model)).version == job.versions[-1]["version"]
    command(job, "predict", pool, "--model", model, "--out", bucket / "predicted.csv")
    assert {row["id"]: row["label"] for row in sheet(bucket / "predicted.csv")} == truth
    assert "is the input" in command(job, "predict", pool.parent, "--out", pool, fails=True).error
    command(job, "report", "--out", bucket / "report.html")
    assert "</html>" in (bucket / "report.html").read_text()
    offline("replay", known, "--out", bucket / "replay", "--batches", 2, "--strategy", "random", "--rate", 0.5)
    assert json.loads((bucket / "replay/report.json").read_text())["batches"] == 2
    offline("select", pool, "--count", 3, "--out", bucket / "picks.csv")
    offline("select", pool, "--count", 3, "--labels", bucket / "picks.csv", "--out", bucket / "more.csv")
    assert len({row["sample_id"] for name in ("picks.csv", "more.csv") for row in sheet(bucket / name)}) == 6
    assert list(empty.iterdir()) == []


def test_features_are_the_same_as_from_local_files(bucket, tmp_path):
    np.savetxt(tmp_path / "a.csv.gz", np.random.default_rng(0).random((50, 2)), header="x y", comments="")
    np.savez(tmp_path / "a.npz", X=np.eye(3))
    for name in ("a.csv.gz", "a.npz"):
        (bucket / name).write_bytes((tmp_path / name).read_bytes())
    for place in (tmp_path, bucket, bucket):
        offline("features", "sensor", place / "a.csv.gz", "--sample-rate", 10, "--window", 2, "--out", place / "out")
    for name in ("out", "a.npz"):
        assert next(read_tables(bucket / name)) == next(read_tables(tmp_path / name))


@pytest.mark.parametrize("name", ["run[1]", "a::b", "zip::x/*?", "50%20 #1"])
def test_no_character_of_a_key_has_a_meaning(bucket, name):
    folder, table = to_path(f"{bucket}{name}"), pa.table({"id": ["a"], "features": [[1.0]]})
    for path in (folder / "samples.parquet", folder / "in::ner/b[0].csv", bucket / "run1/samples.csv"):
        write_tables(path, [table])
    assert f"{bucket.drive}/{name}/samples.parquet" in bucket.fs.find(bucket.path)
    assert next(read_tables(folder))["id"].to_pylist() == ["a"]
    found = sorted(str(each) for each in folder.rglob("*") if each.is_file())
    assert found == [f"{bucket}{name}/in::ner/b[0].csv", f"{bucket}{name}/samples.parquet"]
    inner = to_path(found[0])
    assert (folder / inner.relative_to(folder), inner.parent.with_name("x::y").name) == (inner, "x::y")
    assert pickle.loads(pickle.dumps(folder)).is_dir()


def test_files_are_read_and_written_with_no_right_to_list(make_job, s3, bucket, tmp_path):
    job = make_job(rate=0.5)
    samples, truth = blobs(40)
    job.learn(samples, truth)
    write_tables(pool := bucket / "pool.jsonl", [pa.Table.from_pylist(samples)])
    write_tables(bucket / "theirs/samples.parquet", [pa.Table.from_pylist(samples)])
    np.savetxt(tmp_path / "a.csv", np.random.default_rng(0).random((50, 2)), header="x y", comments="")
    env = s3.unlisting | {"LABELSIEVE_HOME": str(job.settings.home)}
    sensor = ("features", "sensor", tmp_path / "a.csv", "--sample-rate", 10, "--window", 2, "--out")
    for *arguments, out in (
        ("predict", pool, "--out", "predicted.csv"),
        ("requests", "export", "todo.csv"),
        ("select", pool, "--count", 3, "--out", "picks.csv"),
        ("models", "export", "--out", "model"),
        (*sensor, "windows"),
    ):
        labelsieve(*arguments, bucket / out, env=env)
        assert (bucket / out).exists()
    assert "did not make" in labelsieve(*sensor, bucket / "theirs", env=env, check=False).stderr
    refused = labelsieve("publish", bucket / "windows", "--stream", "s", env=env, check=False).stderr
    assert f"{bucket / 'windows'}: " in refused
    assert "may not" in refused


def test_a_write_that_fails_leaves_the_object_as_it_was(bucket):
    def tables():
        yield pa.table({"a": [1]})
        raise LabelsieveError("stop")

    (path := bucket / "a.csv").write_text("mine")
    with pytest.raises(LabelsieveError, match="stop"):
        write_tables(path, tables())
    assert path.read_text() == "mine"


def test_faults_are_named_without_secrets(bucket, tmp_path, monkeypatch):
    arguments = ("publish", bucket / "absent.csv", "--stream", "s", "--home", tmp_path)
    assert "absent.csv: No such file" in labelsieve(*arguments, check=False).stderr
    refused = labelsieve(*arguments, env={"AWS_SECRET_ACCESS_KEY": "hunter2"}, check=False).stderr
    assert f"{bucket / 'absent.csv'}: Forbidden" in refused
    with pytest.raises(LabelsieveError, match="come from the environment") as caught:
        to_path("s3://key:hunter2@bucket/a.csv")
    assert "hunter2" not in refused + str(caught.value)
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(LabelsieveError, match=r"pip install '\.\[s3\]'"):
        to_path(bucket)


def test_only_named_buckets_get_links_and_the_job_keeps_none(make_job, bucket, tmp_path, monkeypatch):
    (picture := bucket / "gate 1/猫+#.png").write_bytes(b"picture")
    uris = [str(picture), "s3://other/a.png", f"{bucket}../other/a.png"]
    samples = [sample | {"uri": uri} for sample, uri in zip(blobs(3)[0], uris, strict=True)]
    job = make_job(rate=1)
    job.publish(samples)
    job.run()
    command(job, "requests", "export", tmp_path / "plain.csv")
    assert "link" not in sheet(tmp_path / "plain.csv")[0]

    monkeypatch.setenv("LABELSIEVE_SIGNED_BUCKETS", json.dumps([str(bucket)]))
    for name in ("todo.csv", "todo.xlsx"):
        command(job, "requests", "export", tmp_path / name)
    write_tables(tmp_path / "pool.jsonl", [pa.Table.from_pylist(samples)])
    offline("select", tmp_path / "pool.jsonl", "--count", 3, "--out", tmp_path / "picks.csv")
    cells = [cell for row in openpyxl.load_workbook(tmp_path / "todo.xlsx").active for cell in row]
    links = [cell.hyperlink.target for cell in cells if cell.hyperlink]
    links += [row["link"] for name in ("todo.csv", "picks.csv") for row in sheet(tmp_path / name) if row["link"]]
    assert [httpx.get(link, trust_env=False).content for link in links] == [b"picture"] * 3
    assert httpx.get(links[0].partition("?")[0], trust_env=False).status_code == httpx.codes.FORBIDDEN

    (tmp_path / "todo.csv").write_text((tmp_path / "todo.csv").read_text().replace(",,,,", ",,,cat,"))
    command(job, "answers", "import", tmp_path / "todo.csv")
    job.run()
    assert not any(b"X-Amz" in path.read_bytes() for path in job.settings.home.rglob("*") if path.is_file())


def test_a_folder_of_parts_and_a_workbook_are_read_from_a_bucket(bucket):
    table = pa.table({"id": list("abcd"), "width": [1.5, 2, 3, 4]})
    for number, site in enumerate(("north", "south")):
        write_tables(bucket / f"set.parquet/site={site}/part-0000{number}.parquet", [table.slice(2 * number, 2)])
    (bucket / "set.parquet/_SUCCESS").write_bytes(b"")
    write_tables(bucket / "set.xlsx", [table.append_column("site", [["north"] * 2 + ["south"] * 2])])
    [parts], [workbook] = read_tables(bucket / "set.parquet"), read_tables(bucket / "set.xlsx")
    assert parts.to_pylist() == workbook.to_pylist()
    assert parts["categories"][3].as_py() == [("site", "south")]
