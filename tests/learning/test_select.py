import csv

import numpy as np
import pytest

from labelsieve import LabelsieveError
from labelsieve.pipelines.pool_selection import Archive
from labelsieve.schemas.sample_input import to_samples
from labelsieve.schemas.settings import StreamSettings
from labelsieve.vendors.answer_files import read_labels
from tests.learning.worlds import points
from tests.support.command import labelsieve


def rounds(spread, **settings):
    features, labels = points(1_000, 0, spread=spread)
    pool, answers = to_samples(features)[0], {}
    while len((result := Archive(pool, answers, StreamSettings(**settings)).next_round(0.1, None)).picks):
        picks = result.picks["sample_id"].to_pylist()
        assert not answers.keys() & set(picks)
        answers |= {each: str(labels[int(each)]) for each in picks}
    return result


@pytest.mark.parametrize("strategy", ["auto", "sfm"])
def test_rounds_end_once_little_entropy_is_left(strategy):
    result = rounds(0.5, strategy=strategy)
    assert result.settled
    assert result.bits < 0.1
    assert result.labelled <= 200


@pytest.mark.parametrize("limit", [{"max_labels": 70}, {"rate": 0.07}])
def test_limits_count_the_labels_of_earlier_rounds(limit):
    result = rounds(3, **limit)
    assert (result.labelled, result.settled) == (70, False)


def test_copies_and_rows_left_blank_are_not_picked():
    pool = to_samples(np.tile(points(20, 0)[0], (5, 1)))[0]
    picks = Archive(pool, {"0": "a", "1": "b", "2": None}, StreamSettings()).next_round(0.1, 50).picks
    assert sorted(int(each) % 20 for each in picks["sample_id"].to_pylist()) == list(range(3, 20))


def test_labels_for_another_pool_are_refused():
    with pytest.raises(LabelsieveError, match="not in the pool, such as 'x'"):
        Archive(to_samples(points(5, 0)[0])[0], {"x": "a"}, StreamSettings()).next_round(0.1, None)


def test_label_files_are_read_as_people_save_them(tmp_path):
    (tmp_path / "a.csv").write_text("Round one\n\nID;Label\n007; cat\n'=x;NA\n3;\n4;old\n", encoding="utf-8-sig")
    (tmp_path / "b.jsonl").write_text('{"sample_id": 4, "label": "new"}\n{"sample_id": "007", "label": null}\n')
    assert read_labels([tmp_path / "a.csv", tmp_path / "b.jsonl"]) == {"007": "cat", "=x": "NA", "3": None, "4": "new"}


@pytest.mark.slow
def test_the_command_takes_back_the_sheet_that_it_wrote(tmp_path):
    features, labels = points(300, 0, spread=0.3)
    lines = [f"s{n}," + ",".join(map(str, row)) for n, row in enumerate(features)]
    (tmp_path / "pool.csv").write_text("\n".join(["id," + ",".join(f"f{n}" for n in range(8)), *lines]))
    labelsieve("select", "pool.csv", "--out", "1.csv", "--count", 120, cwd=tmp_path)
    ids = [row["sample_id"] for row in csv.DictReader((tmp_path / "1.csv").read_text().splitlines())]
    (tmp_path / "1.csv").write_text(
        "\n".join(["sample_id,label", *(f"{each},{labels[int(each[1:])]}" for each in ids)])
    )
    assert "exists" in labelsieve("select", "pool.csv", "--out", "1.csv", cwd=tmp_path, check=False).stderr
    done = labelsieve("select", "pool.csv", "--out", "2.csv", "--labels", "1.csv", cwd=tmp_path)
    assert "120 of 300" in done.stdout
    assert "Nothing more needs a label" in done.stdout
    assert not (tmp_path / "2.csv").exists()
