"""Labels as tools and spreadsheets save them are understood or refused, and never become classes by mistake."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook

from labelsieve import LabelsieveError, Publisher, SensorFeatures
from labelsieve.datasets.columns import Columns
from labelsieve.datasets.samples.reader import read_tables
from labelsieve.labeling.file_labels import check_labels
from labelsieve.schemas.settings import StreamSettings
from labelsieve.vendors.answer_files import Defaults, read_answers, read_file_labels
from tests.vendors.support import command, labels_held

LABELS = {"2": "scrap", "1": "good"}


def both(path, **columns):
    """What `labels import` reads, which must be what `answers import` does."""
    labels = {row.sample_id: row.label for _, row, _ in read_file_labels(path, Columns(**columns))}
    answers = [entry.answer for entry in read_answers(path, Defaults(stream="s"), Columns(**columns))]
    assert {each.sample_id: each.label for each in answers} == labels
    return labels


def saved(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    return tmp_path / name


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "ID;Class\n2 ;scrap\n1; good\n"),
        ("a.csv", "annotation_id,id,label,sample_id\n11,1,scrap,2\n12,2,good,1\n"),
        ("a.jsonl", '{"sample_id": "2", "label": ["scrap"]}\n{"sample_id": 1, "label": ["good"]}'),
        ("a.csv", 'sample_id,label\n2,"{""choices"": [""scrap""]}"\n1,[\'good\']\n'),
        ("a.csv", "sample_id,label,answered_at\n2,scrap,12/14/2025 10:00\n1,good,12/01/2025 9:00 AM\n"),
        ("a.manifest", '{"sample_id": "2", "label": "scrap"}\n{"sample_id": "1", "label": "good"}'),
    ],
)
def test_both_imports_read_the_same_labels(tmp_path, name, text):
    assert both(saved(tmp_path, name, text)) == LABELS


def test_both_imports_read_workbooks_and_parquet(tmp_path):
    book = Workbook()
    for row in (["Review"], ["sample_id", "label"], [2, "scrap"], [1, "good"]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    pq.write_table(pa.table({"id": [2, 1], "label": ["scrap", "good"]}), tmp_path / "a.parquet")
    assert both(tmp_path / "a.xlsx") == both(tmp_path / "a.parquet") == LABELS


@pytest.mark.parametrize(
    ("name", "text", "cause", "named"),
    [
        (
            "a.csv",
            "Input.key,Answer.kind\n2,scrap\n1,good\n",
            "--id-column",
            {"id": "Input.key", "label": "Answer.kind"},
        ),
        ("a.csv", "annotation_id,id,label,part\n11,1,scrap,2\n12,2,good,1\n", "--id-column", {"id": "part"}),
        ("a.csv", "id,label,label_name\n2,1,scrap\n1,0,good\n", "class numbers", {"label": "label_name"}),
        (
            "a.json",
            json.dumps([{"sample_id": each, "quality": label, "annotation_id": 5} for each, label in LABELS.items()]),
            "its columns are 'quality'",
            {"label": "quality"},
        ),
        (
            "a.jsonl",
            "\n".join(
                json.dumps({"id": n, "label": int(n), "meta": {"class-name": name}}) for n, name in LABELS.items()
            ),
            "--label-column 'meta.class-name'",
            {"label": "meta.class-name"},
        ),
    ],
)
def test_an_unclear_file_is_refused_with_the_flag_that_reads_it(tmp_path, name, text, cause, named):
    with pytest.raises(LabelsieveError, match=cause):
        read_file_labels(saved(tmp_path, name, text))
    assert both(tmp_path / name, named=named) == LABELS


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["good", "#N/A"], "line 3: label: holds the error #N/A"),
        (["#WERT!", "good"], "line 2: label: holds the error"),
        (["[1, 0]", "[0, 1]"], "one-hot"),
        (["[0. 0. 1.]", "[0. 0. 1.]"], "one-hot"),
        (["[0.9, 0.1]", "[0.2, 0.8]"], "scores"),
        (["good", "{'name': 'scrap'}"], "is a record"),
    ],
)
def test_an_encoded_label_is_no_class(tmp_path, cells, cause):
    path = saved(tmp_path, "a.csv", "id,f,label\n" + "".join(f'{n},1,"{cell}"\n' for n, cell in enumerate(cells)))
    for read in (read_file_labels, read_tables):
        with pytest.raises(LabelsieveError, match=cause):
            list(read(path))
    assert len(next(read_tables(path, columns=Columns(uses_labels=False)))) == 2


def test_class_numbers_are_read_from_a_column_or_by_their_names(tmp_path):
    def labels(name):
        return next(read_tables(tmp_path / name))["label"].to_pylist()

    np.savez(tmp_path / "column.npz", X=np.eye(2), y=[[1], [0]])
    assert labels("column.npz") == ["1", "0"]
    np.savez(tmp_path / "hot.npz", X=np.eye(2), y=np.eye(2))
    with pytest.raises(LabelsieveError, match="one-hot"):
        labels("hot.npz")
    about = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["good", "scrap"]}}}}
    table = pa.table({"f": [1, 2, 3], "label": [1, 0, -1]}, metadata={"huggingface": json.dumps(about)})
    pq.write_table(table, tmp_path / "hub.parquet")
    assert labels("hub.parquet") == ["scrap", "good", None]


def test_measurements_are_refused_however_often_they_repeat():
    with pytest.raises(LabelsieveError, match="measured numbers"):
        check_labels([("default", f"{n % 400 / 100}") for n in range(1_500)], StreamSettings())


def test_commands_take_the_flags_and_fail_without_any_label(make_job, tmp_path):
    job = make_job()
    pool = saved(tmp_path, "pool.csv", "id,f\n1,0.5\n2,7.5\n")
    assert "none was found" in command(job, "publish", pool, "--stream", "s", "--with-labels", fails=True).error
    command(job, "publish", pool, "--stream", "s")
    job.run()
    blank = saved(tmp_path, "blank.csv", "sample_id,label\n1,\n")
    sheet = saved(tmp_path, "a.csv", "Worker,Part,Kind,At\nann,2,scrap,03/04/2025\nann,1,good,03/04/2025\n")
    flags = [
        "--id-column",
        "Part",
        "--label-column",
        "Kind",
        "--annotator-column",
        "Worker",
        "--time-column",
        "At",
        "--day-first",
    ]
    for group in ("answers", "labels"):
        assert "no row has a label" in command(job, group, "import", blank, fails=True).error
        command(job, group, "import", sheet, *flags)
        job.run()
        assert labels_held(job) == LABELS


def test_a_log_of_periods_labels_the_windows_and_frames_inside(make_job, tmp_path):
    job, start = make_job(rate=0), 1_741_942_800
    sensor, times = SensorFeatures(["v"], 10, features="statistics"), start + np.arange(61.0)
    windows = {source: sensor.add(times, np.sin(times), source=source) for source in ("press", "pump")}
    frames = [{"id": f"f{n}", "task": "scene", "source": "gate", "time": start + n, "features": [n]} for n in range(4)]
    job.publish([*frames, frames[1] | {"id": "box", "task": "object", "parent": "f1"}])
    with Publisher("s", job.settings) as publisher:
        for table in windows.values():
            publisher.publish(table)
    job.run()
    log = saved(
        tmp_path,
        "log.csv",
        "id;Machine;Start;End;Label\n"
        "7;press;14.03.2025 10:00:05;14.03.2025 10:00:30;worn\n"
        "8;press;14.03.2025 10:00:30;14.03.2025 10:00:49;new\n"
        "9;gate;14.03.2025 10:00:01;14.03.2025 10:00:03;open\n"
        "10;mill;14.03.2025 10:00:00;14.03.2025 11:00:00;worn\n",
    )
    flags = "--source-column", "Machine"
    done = command(job, "labels", "import", log, *flags, "--time-zone", "Europe/Berlin")
    assert "1 period holds no sample" in done.stderr
    job.run()
    ids = windows["press"]["id"].to_pylist()
    command(job, "labels", "export", tmp_path / "out.parquet")
    held = {row["id"]: row["label"] for row in pq.read_table(tmp_path / "out.parquet").to_pylist()}
    assert held == {ids[1]: "worn", ids[2]: "worn", ids[3]: "new", ids[4]: "new", "f1": "open", "f2": "open"}
    assert job.versions[-1]["classes"] == {"default": ["worn", "new"]}

    log.write_text(log.read_text().replace("Machine", "source"))
    assert "--id-column ''" in command(job, "labels", "import", log, fails=True).error
    assert (
        "0 labels set, 6 unchanged"
        in command(job, "labels", "import", log, "--id-column", "", "--time-zone", "+01:00").stdout
    )
