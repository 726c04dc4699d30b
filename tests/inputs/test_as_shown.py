"""Workbooks and folders of parts give what their own programs would show, or are refused by name."""

import json
import re
from zipfile import ZipFile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from labelsieve import LabelsieveError
from labelsieve.datasets.samples.reader import read_tables
from labelsieve.vendors.answer_files import read_labels

LABELS = {f"00{n}": "ab"[n > 3] for n in range(1, 7)}


def read(path):
    return pa.concat_tables(read_tables(path))


def workbook(path, change=lambda _: None):
    """Ids are numbers with a format, and each label stands once over its three rows."""
    book = openpyxl.Workbook()
    sheet = book.active
    for row in [["Survey"], ["id", "x", "y", "label"], *([n, n / 2, 0, label] for n, label in enumerate("aaabbb", 1))]:
        sheet.append(row)
    for cells in "A1:D1", "D3:D5", "D6:D8":
        sheet.merge_cells(cells)
    for cell in sheet["A"][2:]:
        cell.number_format = "000"
    change(sheet)
    book.save(path)
    return path


def rewritten(path, pattern, replacement):
    with ZipFile(path) as old:
        files = {name: old.read(name) for name in old.namelist()}
    with ZipFile(path, "w") as new:
        for name, content in files.items():
            new.writestr(name, re.sub(pattern, replacement, content))
    return path


@pytest.mark.parametrize("is_strict", [False, True])
def test_merged_cells_and_padded_ids_are_read_as_shown(tmp_path, is_strict):
    path = workbook(tmp_path / "survey.xlsx")
    if is_strict:
        rewritten(
            path, rb"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006/", rb"purl.oclc.org/ooxml/\1/"
        )
    table = read(path)
    assert dict(zip(table["id"].to_pylist(), table["label"].to_pylist(), strict=True)) == LABELS
    assert read_labels([path]) == LABELS


@pytest.mark.parametrize("result", [b"<v/>", b"", b"<v>0</v>", b"<v>1.5</v>"])
def test_a_formula_needs_its_result(tmp_path, result):
    path = workbook(tmp_path / "survey.xlsx", lambda sheet: sheet.cell(5, 3, "=B5"))
    rewritten(path, rb"</f><v ?/>|</f><v></v>", b"</f>" + result)
    if b"1.5" in result:
        assert read(path)["features"][2].as_py() == [1.5, 1.5]
        return
    for reader in read, lambda each: read_labels([each]):
        with pytest.raises(LabelsieveError, match="formula in C5 of the sheet 'Sheet' was never calculated"):
            reader(path)


def test_a_result_of_zero_among_others_is_a_result(tmp_path):
    path = workbook(tmp_path / "survey.xlsx", lambda sheet: [sheet.cell(5 + n, 3, f"={n}") for n in range(2)])
    rewritten(path, rb"<f>(\d)</f>(?:<v ?/>|<v></v>)", rb"<f>\1</f><v>\1</v>")
    assert read(path)["features"].to_pylist()[2:4] == [[1.5, 0], [2, 1]]


def test_a_row_that_is_merged_over_two_lines_is_one_row(tmp_path):
    def heighten(sheet):
        for row in [7, 1, 1, "b"], [], [8, 2, 2, "b"]:
            sheet.append(row)
        for column in "ABCD":
            sheet.merge_cells(f"{column}9:{column}10")

    assert read(workbook(tmp_path / "survey.xlsx", heighten))["id"].to_pylist() == [*LABELS, "7", "8"]


def test_an_amount_of_money_stays_a_number(tmp_path):
    def price(sheet):
        for cell in sheet["C"][2:]:
            cell.value, cell.number_format = cell.row, '"$"00'

    assert read(workbook(tmp_path / "survey.xlsx", price))["features"][0].as_py() == [0.5, 3]


def write_parts(folder, *names):
    folder.mkdir(parents=True)
    for name in names:
        pq.write_table(pa.table({"x": [0.5, 1.5], "y": [2.5, 0.5]}), folder / name)


@pytest.mark.parametrize(("log", "kind"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")])
def test_a_folder_inside_a_table_with_deleted_rows_is_refused(tmp_path, log, kind):
    write_parts(tmp_path / "data/day=1", "part-0.parquet")
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).write_text("{}")
    with pytest.raises(LabelsieveError, match=kind):
        read(tmp_path / "data/day=1")


def test_a_streaming_sink_gives_only_its_committed_parts(tmp_path):
    write_parts(tmp_path / "day=1", "part-0-a.parquet", "part-0-failed.parquet", "part-0-b.parquet")
    (log := tmp_path / "_spark_metadata").mkdir()
    for batch, name in {"9.compact": "a", "10": "b"}.items():
        entry = {"path": f"s3a://elsewhere/day=1/part-0-{name}.parquet", "action": "add"}
        (log / batch).write_text(f"v1\n{json.dumps(entry)}")
    assert len(read(tmp_path)) == len(read(tmp_path / "day=1")) == 4
