import gzip
import lzma

import pytest

from labelsieve import LabelsieveError
from labelsieve.datasets.formats.delimited import read_sheet
from labelsieve.schemas.spelling import name_key

ROWS = [["007", "NA", "a, b"], ["2", "", "c"]]
FORMS = {
    "clean": 'id,label,note\n007,NA,"a, b"\n2,,c\n',
    "semicolons": "id;label;note\n007;NA;a, b\n2;;c",
    "tabs": "id\tlabel\tnote\r\n007\tNA\ta, b\r\n2\t\tc\r\n",
    "bars": "id|label|note\r007|NA|a, b\r2||c\r",
    "marked": "\ufeffsep=;\nID;Label;Note\n007;NA;a, b\n2;;c\n",
    "fenced": '```csv\nid,label,note\n007,NA,"a, b"\n2,,c\n```\n',
    "spaced": 'id , label, note\n007, NA, "a, b"\n2, , c\n',
    "titled": 'Batch 7, final\nMade by,Ann,\n,,\n\nid,label,note\n007,NA,"a, b"\n2,,c\n',
    "gappy": 'id,label,note\n---,---,---\n007,NA,"a, b"\n,,\n  \n# checked\nid,label,note\n2,,c\n\n\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(tmp_path, form):
    (path := tmp_path / "a.csv").write_bytes(FORMS[form].encode())
    sheet = read_sheet(path, ["id", "label"])
    assert list(map(name_key, sheet.header.cells)) == ["id", "label", "note"]
    assert [row.cells for row in sheet.rows] == ROWS


def test_the_header_is_found_by_its_shape_alone(tmp_path):
    (path := tmp_path / "a.csv").write_text("Readings;;\nx;y;z\n1,5;2,5;3,5\n4,5;5,5;6,5\n")
    sheet = read_sheet(path)
    assert (sheet.separator, sheet.header) == (";", (2, ["x", "y", "z"]))


def test_rows_know_their_lines(tmp_path):
    (path := tmp_path / "a.csv").write_text('Title\n\nid,label\n1,"two\nlines"\n\n2,b\n')
    assert [row.line for row in read_sheet(path, ["id"]).rows] == [4, 7]


@pytest.mark.parametrize(("suffix", "compress"), [("GZ", gzip.compress), ("xz", lzma.compress)])
def test_compressed_files_are_read_unless_cut_short(tmp_path, suffix, compress):
    (path := tmp_path / f"a.csv.{suffix}").write_bytes(compress(FORMS["clean"].encode()))
    assert [row.cells for row in read_sheet(path).rows] == ROWS
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(LabelsieveError, match="cut short"):
        list(read_sheet(path).rows)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n \n", "empty"),
        (b"id,label\n1,caf\xe9\n", "UTF-8"),
        ("id,label\n".encode("utf-16"), "UTF-8"),
        ("id,label\n".encode("utf-16-le"), "UTF-8"),
        (b'id,label\n1,a\n2,"b\n3,c\n', "line 3: a quote"),
    ],
)
def test_an_unreadable_file_is_refused_with_the_cause(tmp_path, content, cause):
    (path := tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(LabelsieveError, match=cause):
        list(read_sheet(path).rows)
