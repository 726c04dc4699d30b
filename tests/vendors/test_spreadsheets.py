"""Requests out to a spreadsheet, and answers back in."""

import base64
import csv
import datetime
import io
import json
import zipfile
from functools import partial

import openpyxl
import pytest
from PIL import Image

from labelsieve.schemas.records import Topic
from tests.support.command import labelsieve
from tests.support.data import blobs
from tests.support.servers import environment
from tests.vendors.support import asked, command, labels_held

HOSTILE = ["=1+1", "@SUM(A1)", "-2+3", "+cmd", "\t=x", 'a;=HYPERLINK("x")', "a\n=2", "../<b>", 'say "hi", ok', "café"]


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_csv(path, rows, **dialect):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def sheet_of(path, requests, labels, **columns):
    rows = [
        {"request_id": r["request_id"], "label": label, **columns} for r, label in zip(requests, labels, strict=False)
    ]
    return write_csv(path, rows)


def test_the_round_trip_through_the_real_program(make_job, tmp_path):
    job = make_job(rate=1)
    _, truth = asked(job, 12)
    sheet, home = tmp_path / "out.csv", ("--home", job.settings.home)
    labelsieve("requests", "export", sheet, *home)
    rows = read_csv(sheet)
    assert [row["label"] for row in rows] == [""] * 12
    for row in rows[:9]:
        row["label"] = truth[row["sample_id"]]
    rows[9]["skip"], rows[10]["label"] = "X", "  "
    done = labelsieve("answers", "import", write_csv(sheet, rows), *home)
    assert done.stdout == "9 labels imported, 1 marked as skipped, 2 left blank.\n"
    job.run()
    assert job.stats().statuses == {"answered": 9, "skipped": 1, "pending": 2, "expired": 0}
    assert labels_held(job) == {row["sample_id"]: row["label"] for row in rows[:9]}
    assert not job.dead_letters


def test_an_export_holds_no_formula_and_hostile_labels_come_back_as_they_were(make_job, tmp_path):
    job = make_job(rate=1, classes=["=1+1", "-1", "@home"])
    samples, _ = blobs(len(HOSTILE))
    job.publish([sample | {"id": text, "text": text} for sample, text in zip(samples, HOSTILE, strict=True)], "=b")
    job.run()
    command(job, "requests", "export", tmp_path / "out.csv")
    text = (tmp_path / "out.csv").read_text("utf-8-sig")
    for dialect in ({"delimiter": ","}, {"delimiter": ";", "quoting": csv.QUOTE_NONE}):
        cells = [cell for row in csv.reader(io.StringIO(text), **dialect) for cell in row]
        assert not [cell for cell in cells if cell.startswith(tuple("=+-@\t"))]
    sheet_of(tmp_path / "in.csv", read_csv(tmp_path / "out.csv"), ["'=1+1", "-1", "@home"])
    command(job, "answers", "import", tmp_path / "in.csv")
    job.run()
    assert sorted(labels_held(job).values()) == ["-1", "=1+1", "@home"]

    command(job, "requests", "export", tmp_path / "out.xlsx")
    rows = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_rows(min_row=2))
    assert {cell.data_type for row in rows for cell in row if cell.value} == {"s"}
    assert {row[3].value for row in rows} == set(HOSTILE) - set(labels_held(job))


def test_a_workbook_shows_pictures_offers_classes_and_comes_back(make_job, tmp_path):
    picture = io.BytesIO()
    Image.new("L", (8, 8), 128).save(picture, "PNG")
    uris = [f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}", "data:image/png;base64,AAAA"]
    job = make_job(rate=1, classes=["007", "3", "1-2"])
    samples, _ = blobs(6, text="bell\a")
    job.publish([sample | {"uri": uris[n % 2]} for n, sample in enumerate(samples)])
    job.run()
    path = tmp_path / "out.xlsx"
    command(job, "requests", "export", path)
    assert sum("media/" in name for name in zipfile.ZipFile(path).namelist()) == 3
    book = openpyxl.load_workbook(path)
    sheet = book["requests"]
    assert [cell.value for cell in book["classes"]["A"]] == ["007", "3", "1-2"]
    assert "H2" in sheet.data_validations.dataValidation[0].sqref
    for line, label in enumerate(["007", 3, 3.0, datetime.date(2026, 1, 2), "#N/A"], 2):
        sheet[f"H{line}"] = label
    sheet.insert_rows(1, 2)
    sheet["A1"] = "Labels for March"
    book.create_sheet("notes", 0)["A1"] = "Ask Kim"
    book.save(path)
    done = command(job, "answers", "import", path)
    assert "line 7: rejected: label: the spreadsheet made a date of it" in done.stderr
    assert "line 8: rejected: label: holds the error #N/A" in done.stderr
    job.run()
    assert sorted(labels_held(job).values()) == ["007", "3", "3"]


def test_no_cell_is_longer_than_excel_allows(make_job, tmp_path):
    job = make_job(rate=1)
    asked(job, 1, uri="data:image/png;base64," + "A" * 100_000, text="x" * 32_768)
    command(job, "requests", "export", tmp_path / "out.csv")
    assert max(map(len, read_csv(tmp_path / "out.csv")[0].values())) <= 32_767


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("a.csv", "request_id,label\n{0},NA\n{1},007\n"),
        ("a.csv", "\ufeffLabel;Notes;Request ID\r\nNA;a, b;{0}\r\n;;\r\n\r\n007;;{1}\r\n"),
        ("a.TSV", "Week 12\r\rREQUEST_ID\tLABEL\r {0} \tNA \r{1}\t007"),
        ("a.csv", 'sep=;\n"request_id";"label"\n"{0}";"NA"\n"{1}";"007"\n'),
        ("a.csv", "sample_id,label\ns0,NA\ns1,007\n"),
        ("a.jsonl", '{{"request_id":"{0}","label":"NA"}}\r\n\r\n{{"stream":"s","sample_id":"s1","Label":"007"}}'),
        ("a.json", '[{{"request_id":"{0}","label":"NA"}},\n{{"request_id":"{1}","label":"007"}},{{"label":NaN}}]'),
    ],
)
@pytest.mark.slow
def test_files_as_people_save_them_give_the_same_answers(make_job, tmp_path, name, template):
    job = make_job(rate=1)
    requests, _ = asked(job, 3)
    (tmp_path / name).write_bytes(template.format(*(r["request_id"] for r in requests)).encode())
    assert not command(job, "answers", "import", tmp_path / name).stderr
    job.run()
    assert labels_held(job) == {"s0": "NA", "s1": "007"}


def test_rejected_rows_are_listed_while_the_rest_go_in(make_job, tmp_path):
    job = make_job(rate=1, classes=["ant", "bee"])
    ids = [request["request_id"] for request in asked(job, 8)[0]]
    rows = [
        ("Title", None),
        ("request_id,label,skip,answered_at", None),
        (f"{ids[0]},ANT,,", None),
        ("oops\x1b[2J,ant,,", "is not a request_id"),
        (f"{ids[1][:-4]}0000,ant,,", "no label was requested"),
        (f"{ids[2]},wasp,,", "'wasp' is not among the classes"),
        (f"{ids[3]},ant,x,", "both a label and a skip"),
        (f"{ids[4]},ant,,01/02/2026", "answered_at"),
        (f"{ids[5]},ant,,,bee", "more cells than the header"),
        (f"{ids[6]},,maybe,", "skip: write x or nothing"),
        (f"{ids[6]},{'a' * 300},,", "longer than the limit"),
        (",ant,,", "needs request_id"),
        (f"{ids[7]},bee", None),
    ]
    (tmp_path / "a.csv").write_text("\n".join(row for row, _ in rows))
    done = command(job, "answers", "import", tmp_path / "a.csv")
    expected = [(line, reason) for line, (_, reason) in enumerate(rows, 1) if reason]
    for warning, (line, reason) in zip(done.stderr.splitlines(), expected, strict=True):
        assert f"line {line}: rejected" in warning
        assert reason in warning
    assert "\x1b" not in done.stderr
    job.run()
    assert labels_held(job) == {"s0": "ant", "s7": "bee"}
    assert not job.dead_letters


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "request_id,answer\nr1,cat\n", "needs a `label` column"),
        ("a.csv", "request_id,label,Label\nr1,cat,dog\n", "two columns are named label"),
        ("a.csv", "request_id,label\nr1,cat\n", "every answer was rejected"),
        ("a.xlsx", "request_id,label\n", "not an Excel workbook"),
        ("a.json", '[{"request_id": ', "not valid JSON"),
        ("a.jsonl", "\n", "the file is empty"),
        ("a.jsonl", '{"request_id": "r1", "answer": "cat"}', "its columns are 'answer'"),
        ("a.xls", "", "save it as .xlsx"),
    ],
)
def test_a_file_that_cannot_be_used_is_an_error_that_names_the_cause(make_job, tmp_path, name, content, message):
    job = make_job(rate=1)
    (tmp_path / name).write_text(content)
    assert message in command(job, "answers", "import", tmp_path / name, fails=True).error


@pytest.mark.parametrize("job_is_running", [True, False])
def test_importing_again_changes_nothing_even_after_a_correction(make_job, tmp_path, job_is_running):
    job = make_job(rate=1)
    requests, _ = asked(job, 2)
    first = sheet_of(tmp_path / "first.csv", requests, ["cat", "CAT "])
    correction = sheet_of(tmp_path / "second.csv", requests, ["dog"])
    for path in (first, first, correction, correction, first):
        done = command(job, "answers", "import", path)
        if job_is_running:
            job.run()
    assert "line 2: passed over: it has since been corrected to 'dog'" in done.stderr
    assert len(job.rows(Topic.LABELS)) == 3
    job.run()
    assert labels_held(job) == {"s0": "dog", "s1": "cat"}

    command(job, "answers", "import", first, "--revert")
    job.run()
    assert labels_held(job) == {"s0": "cat", "s1": "cat"}


def test_a_correction_beats_an_answer_from_a_clock_that_runs_ahead(make_job, tmp_path):
    job = make_job(rate=1)
    requests, _ = asked(job, 1)
    job.answer(requests, {"s0": "cat"}, answered_at="2999-01-01T00:00:00Z")
    command(job, "answers", "import", sheet_of(tmp_path / "a.csv", requests, ["dog"]))
    job.run()
    assert labels_held(job) == {"s0": "dog"}


def test_of_two_rows_for_one_request_the_later_counts(make_job, tmp_path):
    job = make_job(rate=1)
    requests, _ = asked(job, 1)
    path = sheet_of(tmp_path / "a.csv", requests * 2, ["cat", "dog"])
    for _ in range(2):
        assert "line 2: passed over: line 3 is a later answer" in command(job, "answers", "import", path).stderr
        job.run()
        assert labels_held(job) == {"s0": "dog"}


def test_votes_need_names_and_each_annotator_gets_what_is_left_for_them(make_job, tmp_path):
    job = make_job(rate=1, votes=2)
    requests, _ = asked(job, 4)
    path = sheet_of(tmp_path / "a.csv", requests, ["cat"])
    assert "takes 2 votes" in command(job, "answers", "import", path, fails=True).stderr
    command(job, "answers", "import", path, "--annotator", "ann")
    for name, left in (("ann", len(requests) - 1), ("bob", len(requests))):
        command(job, "requests", "export", tmp_path / f"{name}.csv", "--annotator", name)
        assert [row["annotator"] for row in read_csv(tmp_path / f"{name}.csv")] == [name] * left
    command(job, "answers", "import", path, "--annotator", "bob")
    job.run()
    assert job.stats().statuses["answered"] == 1


def test_an_export_neither_overwrites_work_nor_repeats_what_was_just_imported(make_job, tmp_path):
    job = make_job(rate=1)
    requests, _ = asked(job, 3)
    path = sheet_of(tmp_path / "a.csv", requests, ["cat"])
    assert "holds 1 answer not yet imported" in command(job, "requests", "export", path, fails=True).error
    command(job, "answers", "import", path)
    command(job, "requests", "export", path)
    assert [row["sample_id"] for row in read_csv(path)] == ["s1", "s2"]
    path.write_text("sample_id,label\ns1,dog\n")
    assert "holds 1 answer not yet imported" in command(job, "requests", "export", path, fails=True).error


def test_label_studios_json_export_tells_labels_skips_and_blanks_apart(make_job, tmp_path):
    def annotation(*choices, at=1, **fields):
        result = [{"from_name": "kind", "value": {"choices": list(choices)}}] if choices else []
        return {"completed_by": 4, "updated_at": f"2026-01-0{at}T00:00:00Z", "result": result, **fields}

    job = make_job(rate=1)
    requests, _ = asked(job, 5)
    annotations = [
        [annotation("dog", at=2), annotation("cat")],
        [annotation(was_cancelled=True)],
        [annotation()],
        [],
        [annotation("cat", "dog")],
    ]
    tasks = [{"data": request, "annotations": own} for request, own in zip(requests, annotations, strict=True)]
    (tmp_path / "a.json").write_text(json.dumps(tasks, indent=1))
    assert "record 5: rejected: label: has 2 values" in command(job, "answers", "import", tmp_path / "a.json").stderr
    job.run()
    assert labels_held(job) == {"s0": "dog"}
    assert job.stats().statuses == {"answered": 1, "skipped": 1, "pending": 3, "expired": 0}


def test_an_export_offers_the_classes_learnt_since_its_requests_were_made(make_job, tmp_path):
    job = make_job(rate=1)
    requests, _ = asked(job, 3)
    job.answer(requests[:2], {"s0": "cat", "s1": "dog"})
    job.run()
    command(job, "requests", "export", tmp_path / "a.csv")
    assert [row["classes"] for row in read_csv(tmp_path / "a.csv")] == ["cat | dog"]


@pytest.mark.kafka
@pytest.mark.postgres
@pytest.mark.slow
def test_the_commands_work_on_kafka_and_postgres(make_job, on_kafka, on_postgres, tmp_path):
    job = make_job(rate=1, max_open=100, **on_kafka, **on_postgres)
    run = partial(command, job, env=environment(**on_kafka, **on_postgres))
    _, truth = asked(job, 30, spread=0.1)
    run("requests", "export", tmp_path / "a.csv", "--annotator", "ann")
    rows = [row | {"label": (truth | {"s0": "elk"})[row["sample_id"]]} for row in read_csv(tmp_path / "a.csv")]
    assert run("answers", "import", write_csv(tmp_path / "a.csv", rows)).stdout == "30 labels imported.\n"
    assert "30 already imported" in run("answers", "import", tmp_path / "a.csv").stdout
    job.run()
    assert json.loads(run("answers", "doubts", "--json", "--top", 1).stdout)["sample_id"] == "s0"
    run("answers", "retract", "--id", "s0", "--annotator", "ann")
    job.run()
    assert job.versions[-1]["human_labels"] == 29
