"""Workbooks and folders of parts give the samples of the plain file."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook

from labelsieve import LabelsieveError
from labelsieve.datasets.columns import Columns
from labelsieve.datasets.samples.reader import read_tables

TABLE = pa.table(
    {"id": [f"p{n}" for n in range(12)], "a": [n / 2 for n in range(12)], "b": range(12), "label": ["x"] * 12}
)


def rows_of(path, **columns):
    return [row for table in read_tables(path, columns=Columns(**columns)) for row in table.to_pylist()]


@pytest.fixture
def clean(tmp_path):
    pq.write_table(TABLE, tmp_path / "clean.parquet")
    return rows_of(tmp_path / "clean.parquet")


def test_a_workbooks_only_table_is_found_and_one_of_several_is_named(tmp_path, clean):
    book, path = Workbook(), tmp_path / "a.xlsx"
    book.active.append(["Read me"])
    sheet = book.create_sheet("March")
    for row in (["Export"], [], TABLE.column_names, *(list(row.values()) for row in TABLE.to_pylist())):
        sheet.append(row)
    book.save(path)
    assert rows_of(path) == clean
    book.copy_worksheet(sheet).title = "April"
    book.save(path)
    with pytest.raises(LabelsieveError, match="--sheet which of 'March', 'April'"):
        rows_of(path)
    assert rows_of(path, sheet="april") == clean


@pytest.mark.parametrize("name", ["part-{}-a1-c000.snappy.parquet", "samples.{}.parquet", "data/{}_0"])
def test_every_part_of_a_folder_is_read_in_order(tmp_path, clean, name):
    (folder := tmp_path / "set.parquet").joinpath("data").mkdir(parents=True)
    (folder / "_SUCCESS").touch()
    for number in range(12):
        pq.write_table(TABLE.slice(number, 1), folder / name.format(number))
    assert rows_of(folder) == clean


def test_the_names_of_parts_give_columns_and_splits(tmp_path, clean):
    (folder := tmp_path / "set" / "label=x").mkdir(parents=True)
    for split, rows in (("test", TABLE.slice(0, 4)), ("train", TABLE.slice(4))):
        pq.write_table(rows.drop_columns("label"), folder / f"{split}-00000-of-00001.parquet")
    assert rows_of(folder.parent) == [row | {"split": "test" if n < 4 else "train"} for n, row in enumerate(clean)]


def test_a_folder_that_is_not_one_plain_table_is_refused(tmp_path):
    pq.write_table(TABLE, tmp_path / "part-0.parquet")
    pq.write_table(TABLE.drop_columns("b"), tmp_path / "part-1.parquet")
    with pytest.raises(LabelsieveError, match="differ in the columns 'b'"):
        rows_of(tmp_path)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(LabelsieveError, match="Delta Lake"):
        rows_of(tmp_path)


def test_sparks_vectors_are_read_dense_or_sparse(tmp_path):
    vectors = [
        {"type": 0, "size": 3, "indices": [0, 2], "values": [2.5, 9.0]},
        {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0, 3.0]},
        {"type": 0, "size": 3, "indices": [], "values": []},
    ]
    pq.write_table(pa.table({"scaled": vectors}), tmp_path / "a.parquet")
    (tmp_path / "a.csv").write_text('id,features\na,"(3,[0,2],[2.5,9.0])"\nb,"[1.0,2.0,3.0]"\nc,"(3,[],[])"\n')
    for name in ("a.parquet", "a.csv"):
        assert [row["features"] for row in rows_of(tmp_path / name)] == [[2.5, 0, 9], [1, 2, 3], [0, 0, 0]]
    (tmp_path / "a.txt").write_text("1 1:2.5 3:9\n2 1:1 2:2\n")
    with pytest.raises(LabelsieveError, match="LIBSVM"):
        rows_of(tmp_path / "a.txt")
