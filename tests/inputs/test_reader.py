import csv
import gzip
import io
import json
from datetime import UTC, datetime

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from labelsieve import LabelsieveError
from labelsieve.datasets.columns import Columns
from labelsieve.datasets.formats import any_format as formats
from labelsieve.datasets.output.writer import write_tables
from labelsieve.datasets.samples.batches import in_batches
from labelsieve.datasets.samples.reader import FAULT, read_rows, read_tables
from labelsieve.datasets.storage import lines
from labelsieve.ledger.queries import label_export
from labelsieve.vendors.answer_files import read_file_labels, read_labels
from tests.inputs.support import PAST_A_CHUNK, padded

SAMPLES = [
    {"id": "007", "features": [0.5, -1250.25], "label": "NA"},
    {"id": "1e3", "features": [2.0, 3.0], "label": "3.0"},
]
FORMS = {
    "columns.csv": "id,f0,f1,label\n007,0.5,-1250.25,NA\n1e3,2,3,3.0\n",
    "reordered.csv": "Label,F1,ID,F0\nNA,-1250.25,007,0.5\n3.0,3,1e3,2\n",
    "european.csv": "Export;;;\n\nid;f0;f1;label\n007;0,5;-1.250,25;NA\n;;;\n1e3;2;3;3.0\n",
    "grouped.csv": 'id,f0,f1,label,\n007,5E-01,"−1,250.25",NA,\n1e3, 2 ,3,3.0,\nTotal,2.5,-1247.25,,\n',
    "framed.tsv": "\tsample_id\ta\tb\tnote\ttarget\n0\t007\t0.5\t-1250.25\tok\tNA\n1\t1e3\t2\t3\tfine\t3.0\n",
    "lists.csv": 'id,features,label\n007,"[0.5, -1250.25]",NA\n1e3,"[2,3]",3.0\n',
    "numpy.csv": 'id,embedding,label\n007,"[ 5.0e-01\n -1.25025e+03]",NA\n1e3,[2. 3.],3.0\n',
    "scalars.csv": 'id,vector,label\n007,"[np.float32(0.5), np.float64(-1250.25)]",NA\n1e3,"c(2, 3)",3.0\n',
    "tensors.csv": "id;vector;label\n007;tensor([[0.5, -1250.25]], device='cuda:0');NA\n1e3;[tensor(2.), 3.];3.0",
    "cells.csv": "id,a,b,label\n007,np.float32(0.5),np.float64(-1250.25),NA\n1e3,np.int64(2),tensor(3.),3.0\n",
    "closed.txt": "id,label,a,b;\n007,NA,0.5,-1250.25;\n1e3,3.0,2,3;\n",
    "r.txt": '"id" "a" "b" "label"\n"1" "007" 0.5 -1250.25 "NA"\n"2" "1e3" 2 3 "3.0"\n',
    "weka.arff": "% made up\n@RELATION r\n@attribute id string\n@attribute 'a b' real\n@attribute c real\n"
    "@attribute class {NA,3.0}\n\n@DATA\n'007',0.5,-1250.25,NA\n% next\n\"1e3\", 2, 3, 3.0\n",
    "lines.jsonl": "\n".join(map(json.dumps, SAMPLES)),
    "loose.JSONL": '\ufeff{"ID":"007","Features":["0.5","-1250.25"],"Label":"NA"},\r\n\r\n'
    '{"label":3.0,"id":"1e3","features":[2,3]}',
    "flat.ndjson": '{"id":"007","f0":0.5,"f1":-1250.25,"y":"NA"}\n{"id":"1e3","f1":3,"f0":2,"y":"3.0"}',
    "array.json": json.dumps(SAMPLES, indent=2),
    "minified.json": json.dumps(SAMPLES),
    "message.json": json.dumps({"stream": "s", "samples": SAMPLES}),
}


def rows_of(path, **columns):
    return [row for table in read_tables(path, columns=Columns(**columns)) for row in bare(table).to_pylist()]


def bare(table):
    return table.drop_columns(["feature_names"] if "feature_names" in table.column_names else [])


def saved(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


@pytest.mark.parametrize("name", FORMS)
def test_every_text_form_gives_the_same_samples(tmp_path, name):
    assert rows_of(saved(tmp_path, name, FORMS[name])) == SAMPLES
    (packed := tmp_path / f"{name}.gz").write_bytes(gzip.compress(FORMS[name].encode()))
    assert rows_of(packed) == SAMPLES


def test_parquet_gives_the_same_samples_in_any_layout(tmp_path):
    table = pa.Table.from_pylist(SAMPLES)
    wide = table.drop_columns("features").append_column("a", [[0.5, 2]]).append_column("b", [[-1250.25, 3]])
    fixed = table.set_column(1, "vec", table["features"].cast(pa.list_(pa.float32(), 2)))
    for each in (table, wide, fixed, table.set_column(2, "label", table["label"].dictionary_encode())):
        pq.write_table(each, path := tmp_path / "a.parquet")
        assert rows_of(path) == SAMPLES
    for content in (path.read_bytes(), gzip.compress(path.read_bytes())):
        (packed := tmp_path / "a.parquet.gz").write_bytes(content)
        assert rows_of(packed) == SAMPLES


def test_made_up_ids_depend_on_the_content_alone(tmp_path):
    matrix = np.random.default_rng(0).integers(0, 3, (PAST_A_CHUNK, 2)) / 2
    np.save(tmp_path / "a.npy", matrix)
    np.save(tmp_path / "by_column.npy", np.asfortranarray(matrix))
    np.savez_compressed(tmp_path / "a.npz", X=matrix)
    np.savetxt(tmp_path / "a.csv", matrix, delimiter=",")
    np.savetxt(tmp_path / "a.txt.gz", matrix)
    np.savetxt(tmp_path / "frame.csv", matrix, delimiter=",", header="0,1", comments="")
    first, *others = map(rows_of, sorted(tmp_path.iterdir()))
    assert [row["features"] for row in first] == matrix.tolist()
    assert others == [first] * 5
    ids = {row["id"] for row in first}
    assert len(ids) == PAST_A_CHUNK

    np.save(tmp_path / "longer.npy", np.vstack([matrix, matrix]))
    assert rows_of(tmp_path / "longer.npy")[:PAST_A_CHUNK] == first
    np.save(tmp_path / "other.npy", np.vstack([[9, 9], matrix[1:]]))
    assert not ids & {row["id"] for row in rows_of(tmp_path / "other.npy")}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "5.5,3,setosa\n4,3.5,setosa\n"),
        ("a.csv", "0,1,kind\n5.5,3,setosa\n4,3.5,setosa\n"),
        ("a.csv", "id,400.5,410\na,5.5,3\nb,4,3.5\n"),
        ("a.json", "[[5.5,3],[4,3.5]]"),
        ("a.jsonl", "[5.5,3]\n[4,3.5]"),
    ],
)
def test_a_first_row_of_numbers_is_neither_lost_nor_invented(tmp_path, name, text):
    assert [row["features"] for row in rows_of(saved(tmp_path, name, text))] == [[5.5, 3], [4, 3.5]]


def test_flags_name_the_columns(tmp_path):
    path = saved(tmp_path, "a.csv", "Key,px10,px2,age,Kind,label\nk,1,2,3,cat,x\n")
    rows = rows_of(path, named={"id": "key", "label": "kind"}, features=["age", "px*"])
    assert rows == [{"id": "k", "features": [3, 2, 1], "label": "cat"}]
    with pytest.raises(LabelsieveError, match="no column 'name'; it has 'Key'"):
        rows_of(path, named={"id": "name"})


@pytest.mark.parametrize(
    "cell",
    [
        "2025-03-14T15:09:26.5Z",
        "2025-03-14 15:09:26.500",
        "2025-03-14T20:39:26.5+0530",
        "2025/03/14 15:09:26,5",
        "14/03/2025 15:09:26.5",
        "3/14/25 3:09:26.5 PM",
        "14.03.2025, 16:09:26.5 GMT+1",
        "14 Mar 2025 15:09:26.5 UTC",
        "March 14, 2025 10:09:26.5 -05:00",
        "Fri Mar 14 15:09:26.5 2025",
        "2025-03-14T16:09:26.5+01:00[Europe/Paris]",
        "2025-03-14T15:09:26.500Z[UTC]",
        "2025-03-14T16:09:26.5[Europe/Paris]",
        "2025-03-14 16:09:26.5 +0100 CET",
        "1741964966.5",
        "1741964966500",
        "1741964966500000000",
    ],
)
def test_times_are_read_as_people_write_them(tmp_path, cell):
    [row] = rows_of(saved(tmp_path, "a.csv", f'id,Timestamp,f\na,"{cell}",1\n'))
    assert row["time"] == pytest.approx(datetime(2025, 3, 14, 15, 9, 26, 500_000, UTC).timestamp(), abs=1e-4)


def test_an_unclear_date_is_settled_by_its_neighbours_or_a_flag(tmp_path):
    path = saved(tmp_path, "a.csv", "id,time,f\na,03/04/2025,1\n")
    with pytest.raises(LabelsieveError, match=r"03/04/2025.*--day-first"):
        rows_of(path)
    april = datetime(2025, 4, 3, tzinfo=UTC).timestamp()
    assert rows_of(path, day_first=True)[0]["time"] == april
    assert rows_of(saved(tmp_path, "b.csv", "id,time,f\na,03/04/2025,1\nb,23/04/2025,1\n"))[0]["time"] == april


def test_a_spreadsheets_day_numbers_are_pointed_out_and_read_by_a_flag(tmp_path, caplog):
    path = saved(tmp_path, "a.csv", "id,time,f\na,45726.5,1\n")
    assert rows_of(path)[0]["time"] == 45726.5
    assert "--time-unit excel" in caplog.text
    assert rows_of(path, time_unit="excel")[0]["time"] == datetime(2025, 3, 10, 12, tzinfo=UTC).timestamp()


def test_a_column_that_may_be_the_label_is_pointed_out(tmp_path, caplog):
    rows_of(saved(tmp_path, "a.csv", "p0,p1,p2,p3,digit\n0,0,0,1,7\n"))
    assert "read as features too: 'digit'" in caplog.text


def test_a_bad_row_keeps_its_place_and_says_why(tmp_path):
    text = "id,time,a,b\n1,0,1,2\n2,soon,1,2\n3,0,oops,2\n4,0,1,2,3\n5,0,1,2\n6,12:00 CET,1,2\n7,0,1,2\n"
    [table] = read_rows(saved(tmp_path, "a.csv", text))
    assert table[FAULT].to_pylist()[:5] == [
        None,
        "'soon' is not a time",
        "'oops' is not a number",
        "the row has 5 cells, but the header has 4",
        None,
    ]
    assert table["features"].to_pylist() == [[1, 2], None, None, None, [1, 2], None, [1, 2]]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", 'id,f\na,"1,234"\n', "could mark decimals or thousands"),
        ("a.csv", "id,note\na,red\n", "no features among the columns 'id', 'note'"),
        ("a.csv", "id,f,f\na,1,2\n", "more than one column is named 'f'"),
        ("a.parquet", "id,f\n", "not a whole .parquet file"),
        ("a.avro", "id,f\n", "not a whole .avro file"),
        ("a.arff", "@relation r\n@attribute a real\n@data\n{0 1}\n", "line 4: sparse ARFF"),
        ("a.npy", "id,f\n", "not a whole .npy file"),
        ("a.jsonl", "id,f\n", "line 1: not valid JSON"),
        ("a.xlsx", "", "not an Excel workbook"),
        ("a.xls", "", "save it as .xlsx or CSV"),
        ("a.json", '[\n{"id": 1,\n', "neither one JSON value nor"),
    ],
)
def test_an_unusable_file_is_refused_with_the_cause(tmp_path, name, text, cause):
    with pytest.raises(LabelsieveError, match=cause):
        rows_of(saved(tmp_path, name, text))


def test_a_pickled_array_is_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[1], [2, 3]], object))
    with pytest.raises(LabelsieveError, match="expected rows of numbers"):
        rows_of(tmp_path / "a.npy")


def test_a_folder_joins_its_links_to_its_samples(tmp_path):
    saved(tmp_path, "samples.csv", "id,f,links\na,1,\nb,2,\"['x y', 'c']\"\nc,3,a;b\n")
    pq.write_table(pa.table({"src": ["b", "a", "b", "z"], "dst": ["a", "c", "q", "a"]}), tmp_path / "links.parquet")
    assert [row["links"] for row in rows_of(tmp_path)] == [["c"], ["a", "q", "x y", "c"], ["a", "b"]]


def test_tables_have_the_rows_asked_for(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((2 * PAST_A_CHUNK + 5, 2)))
    assert [len(table) for table in read_tables(tmp_path / "a.npy", PAST_A_CHUNK)] == [PAST_A_CHUNK, PAST_A_CHUNK, 5]


def test_a_batch_ends_early_rather_than_part_a_family():
    ids, parents = list("abcdefghijkl"), [None, "a", None, "e", None, "e", *[None] * 2, *"hhhh"]
    tables = [pa.table({"id": ids, "parent": parents}).slice(start, 5) for start in (0, 5, 10)]
    assert ["".join(batch["id"].to_pylist()) for batch in in_batches(tables, 4)] == ["abc", "defg", "hijk", "l"]


def avro(path, rows, codec="null", **kinds):
    fields = [{"name": name, "type": ["null", kind]} for name, kind in kinds.items()]
    with path.open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "Row", "fields": fields}, rows, codec)
    return path


def array_of(kind):
    return {"type": "array", "items": kind}


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard"])
def test_avro_gives_the_same_samples_unless_cut_short(tmp_path, codec):
    rows = [each | {"time": datetime.fromtimestamp(5.5, UTC)} for each in SAMPLES]
    time = {"type": "long", "logicalType": "timestamp-millis"}
    path = avro(tmp_path / "a.avro", rows, codec, id="string", features=array_of("float"), label="string", time=time)
    assert rows_of(path) == [each | {"time": 5.5} for each in SAMPLES]
    path.write_bytes(path.read_bytes()[:-25])
    with pytest.raises(LabelsieveError, match=r"not a whole \.avro file"):
        rows_of(path)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ('"","f","label"\n"1",1,NA\n"2",2,"NA"\n"3",3,"a,NA,b"\n', [None, "NA", "a,NA,b"]),
        ('"f" "label"\n"1" 1 NA\n"2" 2 0\n', [None, "0"]),
        ('f,label\n1,"ok"\n2,NULL\n', ["ok", None]),
        ("f,label\n1,NA\n2,EU\n", ["NA", "EU"]),
        ('f,label\n1,NA\n2,"Asia, East"\n', ["NA", "Asia, East"]),
        ('"f","label"\n1,NA\n2,EU\n', ["NA", "EU"]),
        ("@relation r\n@attribute f real\n@attribute class {'a, b'}\n@data\n1,?\n2,'a, b'\n", [None, "a, b"]),
    ],
)
def test_a_bare_na_is_no_label_only_where_text_is_quoted(tmp_path, text, labels):
    assert [row["label"] for row in rows_of(saved(tmp_path, "a.csv", text))] == labels


def test_lists_of_labels_stay_lists(tmp_path):
    labels = [["a", "7"], [], None, ["b"]]
    rows = [{"id": str(n), "f": 1.0, "label": label} for n, label in enumerate(labels)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    avro(tmp_path / "a.avro", rows, id="string", f="double", label=array_of("string"))
    saved(tmp_path, "a.json", json.dumps(rows).replace('"7"', "7").replace('["b"]', '"b"'))
    for path in list(tmp_path.iterdir()):
        [table] = read_rows(path)
        assert (table["label"].type, table["label"].to_pylist()) == (pa.list_(pa.string()), labels)
        assert list(read_labels([path]).values()) == ['["7","a"]', "[]", None, "b"]
    write_tables(path := tmp_path / "a.csv", [table.select(["id", "label"])])
    assert [row.label for _, row, _ in read_file_labels(path)] == ['["7","a"]', "[]", "", "b"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "f,p_cat,p_dog\n1,0.75,0.25\n"),
        ("a.csv", "f,probabilities\n1,\"{'cat': 0.75, 'dog': 0.25}\"\n"),
        ("a.jsonl", '{"f": 1, "probabilities": {"cat": 0.75, "dog": 0.25}}'),
    ],
)
def test_probabilities_are_no_features(tmp_path, name, text):
    [row] = rows_of(saved(tmp_path, name, text))
    assert (row["features"], row["probabilities"]) == ([1], [("cat", 0.75), ("dog", 0.25)])


def test_pressures_are_features_and_probabilities_need_their_classes(tmp_path):
    assert rows_of(saved(tmp_path, "a.csv", "p_in,p_out\n3,2\n"))[0]["features"] == [3, 2]
    with pytest.raises(LabelsieveError, match="line 2: probabilities must give a number for each class"):
        rows_of(saved(tmp_path, "a.csv", 'f,probabilities\n1,"[0.5, 0.5]"\n'))


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl", "parquet"])
def test_exported_labels_come_back_unchanged(tmp_path, suffix):
    awkward = ["=1+1", "'=1+1", "-a", "007", "NA", 'a;@b,"c"', "'", "猫"]
    rows = [
        {"id": each, "label": each, "source": each, "text": f"\t{each}\n=2 ", "features": [0.1, -n], "time": 1.5}
        for n, each in enumerate(awkward)
    ]
    rest = {"stream": "s", "annotator": "@ann", "votes": 1, "price": 0.5, "labelled_at": "2025-03-14T15:09:26Z"}
    table = pa.Table.from_pylist([row | rest for row in rows], label_export.SCHEMA)
    write_tables(path := tmp_path / f"a.{suffix}", [table])
    assert next(read_tables(path)).select(list(rows[0])) == table.select(list(rows[0]))
    assert [(stream, *row[1:5]) for stream, row, _ in read_file_labels(path)] == [
        ("s", each, each, None, "@ann") for each in awkward
    ]


@pytest.mark.parametrize(
    "odd",
    [
        '{"id": 12345678901234567890123, "a": 1, "label": 3}',
        '{"id": 9, "a": -0, "label": 3.0}',
        '{"id": 9, "a": Inf}',
        '{"id": 9, "a": "x", "source": "late"}',
        '{"id": 9, "a": 1}{"id": 10, "a": 2}\n',
        '{"id": 9, "a": 1, "label": "\\udc00"}',
        "# a comment",
    ],
)
def test_json_lines_mean_the_same_in_any_chunk(tmp_path, monkeypatch, odd):
    usual = [json.dumps({"id": n, "a": n / 2, "label": [1, 1.0, 2.5][n % 3]}) for n in range(8)]
    path = saved(tmp_path, "a.jsonl", "\n".join([*usual, odd, *usual]))

    def read():
        table = pa.concat_tables(read_rows(path), promote_options="default")
        return repr(table.select(["id", "features", "label", "place", FAULT]).to_pylist())

    whole = read()
    # The point is one file under two sizes of chunk, which no input can give.
    monkeypatch.setattr(formats, "_CHUNK_BYTES", 100)
    assert read() == whole


def test_a_key_that_changes_its_letter_case_in_a_later_chunk_stays_in_its_column(tmp_path):
    rows = [{"id": n, "a": n, "label": "x"} if n < 8 else {"ID": n, "A": n, "Label": "x"} for n in range(24)]
    read = rows_of(saved(tmp_path, "a.jsonl", "\n".join(padded(map(json.dumps, rows), a_chunk=5))))
    assert [(row["id"], row["features"], row["label"]) for row in read] == [(str(n), [n], "x") for n in range(24)]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_lines_are_whole_wherever_a_read_ends(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(lines, "_READ_BYTES", 3)
    written = [text + ending for text in ("a", "", "größer", "bc", "d")] + ["last"]
    file = lines.Lines(saved(tmp_path, "a.txt", "\ufeff" + "".join(written)))
    assert list(file.ahead()) == written
    assert (file.take(2).lines, file.take_past(1).numbers, list(file.rest())) == (written[:2], range(3, 4), written[3:])


def test_ids_of_a_file_without_any_stay_the_same(tmp_path):
    assert [row["id"] for row in rows_of(saved(tmp_path, "a.csv", "a,b\n1,2\n3,4.5\n"))] == [
        "row1-c986c309d2",
        "row2-9c86a9c0ea",
    ]


@pytest.mark.parametrize(("sign", "is_id"), [("+", True), ("-", False), ("", False)])
def test_a_column_of_fractions_gives_the_ids_only_if_they_have_a_plus(tmp_path, sign, is_id):
    text = "a,offset_id\n" + "".join(f"{n % 7},{sign}{n}.5\n" for n in range(60))
    first = rows_of(saved(tmp_path, "a.csv", text))[0]
    assert (first["id"] == f"{sign}0.5", len(first["features"])) == (is_id, 1 if is_id else 2)


def test_text_files_are_written_as_python_would(tmp_path):
    texts, numbers = ["a", 'b,"c"', "é,\nf", None, "a"], [1.0, 1e-5, 1e16, None, 0.1]
    table = pa.table({"te,xt": texts, "number": numbers, "none": pa.nulls(5), "flag": [True, False, None, True, True]})
    write_tables(tmp_path / "a.csv", [table[:2], table[:0], table[2:]])
    write_tables(tmp_path / "a.jsonl", [table[:2], table[:0], table[2:]])
    csv.writer(expected := io.StringIO()).writerows([table.column_names, *map(dict.values, table.to_pylist())])
    assert (tmp_path / "a.csv").read_bytes() == expected.getvalue().encode()
    assert list(map(json.loads, (tmp_path / "a.jsonl").read_bytes().splitlines())) == table.to_pylist()
