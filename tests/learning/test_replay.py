import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from threadpoolctl import threadpool_limits

from labelsieve import LabelsieveError
from labelsieve.pipelines.replay.data import Dataset
from labelsieve.pipelines.replay.replay import Replay
from labelsieve.pipelines.replay.vendor import Flaws, Vendor
from labelsieve.schemas.samples import feature_column
from labelsieve.schemas.settings import StreamSettings
from tests.learning.worlds import points
from tests.support.command import labelsieve


def table(count=600, **changes):
    features, labels = points(count, 0, spread=1.5, run=6)
    columns = {
        "id": np.arange(count).astype(str),
        "features": feature_column(features),
        "label": labels.astype(str),
        "source": (np.arange(count) * 8 // count).astype(str),
        "time": np.arange(count),
        "split": np.where(np.arange(count) < 0.75 * count, "Train", "TEST"),
    }
    return pa.table({name: column for name, column in (columns | changes).items() if column is not None})


def run(data, flaws, **settings):
    return Replay(Dataset.of(data), 6, flaws, points=2).run(StreamSettings(rate=0.15, **settings))


@pytest.mark.parametrize("flaws", [Flaws(), Flaws(2, 0.2, 0.1)])
@pytest.mark.slow
def test_labels_that_were_not_bought_have_no_influence(flaws):
    first = run(table(), flaws)
    bought = np.isin(table()["id"].to_pylist(), first.requests["sample_id"].to_pylist())
    scrambled = np.where(bought, table()["label"].to_pylist(), np.random.default_rng(0).choice(list("012xyz"), 600))
    second = run(table(label=scrambled), flaws)
    assert (first.requests, first.predictions) == (second.requests, second.predictions)
    assert first.requests != run(table(), flaws, seed=1).requests
    assert (np.cumsum(first.labels_per_batch) <= np.ceil(0.15 * 75 * np.arange(1, 7))).all()


def test_a_seed_gives_the_same_picks_and_predictions_at_any_thread_count():
    # Wide enough for BLAS to split its sums between threads.
    wide = feature_column(points(600, 0, spread=1.5, run=6)[0] @ np.random.default_rng(0).normal(size=(8, 150)))
    runs = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            runs.append(run(table(features=wide), Flaws()))
    assert runs[0].requests.equals(runs[1].requests)
    assert runs[0].predictions.equals(runs[1].predictions)


def test_accuracy_and_macro_f1_match_scikit_learn():
    from sklearn.metrics import accuracy_score, f1_score, recall_score

    result = run(table(), Flaws())
    pair = table()["label"].to_pylist()[450:], result.predictions["label"].to_pylist()
    assert result.quality[:3] == pytest.approx(
        (accuracy_score(*pair), f1_score(*pair, average="macro"), recall_score(*pair, average="macro"))
    )
    assert [result.quality.recall[name].estimate for name in "012"] == pytest.approx(recall_score(*pair, average=None))


def test_the_vendor_is_as_late_wrong_and_forgetful_as_asked():
    dataset = Dataset.of(table(4_000))
    vendor = Vendor(dataset, Flaws(2, 0.2, 0.1), 0)
    vendor.take(0, dataset.train["id"].to_pylist())
    assert vendor.answers(0) == vendor.answers(1) == {}
    answers = vendor.answers(2)
    assert len(answers) / 3_000 == pytest.approx(0.9, abs=0.02)
    assert np.mean([label != dataset.train_labels[int(row)] for row, label in answers.items()]) == pytest.approx(
        0.2, abs=0.02
    )


def test_without_a_split_neighbours_in_time_stay_on_one_side():
    several = Dataset.of(table(split=None))
    assert len(several.test) == 150
    assert not set(several.test["source"].to_pylist()) & set(several.train["source"].to_pylist())
    assert Dataset.of(table(split=None, source=["one"] * 600)).test["time"].to_pylist() == list(range(450, 600))
    assert len(Dataset.of(table(split=None, source=None)).test) == 150


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"label": None}, "needs a label column"),
        ({"split": ["tset"] * 600}, "tset"),
        ({"split": ["test"] * 600}, "no train rows"),
    ],
)
def test_data_that_cannot_be_replayed_is_refused_by_cause(changes, cause):
    with pytest.raises(LabelsieveError, match=cause):
        Dataset.of(table(**changes))


def test_bad_and_repeated_rows_are_left_out_with_a_warning():
    features = points(600, 0)[0]
    features[3, 0] = np.nan
    dataset = Dataset.of(table(features=feature_column(features), id=["0", *map(str, range(599))]))
    assert (len(dataset.train), len(dataset.warnings)) == (448, 2)


@pytest.mark.slow
def test_the_command_compares_strategies_and_writes_its_report(tmp_path):
    pq.write_table(table(), tmp_path / "<b>data.parquet")
    flags = "--out", "out", "--rate", 0.1, "--batches", 4, "--strategy", "sfm", "--strategy", "margin"
    assert "bought 45 of 450 labels" in labelsieve("replay", "<b>data.parquet", *flags, cwd=tmp_path).stdout
    summary = json.loads((tmp_path / "out/report.json").read_text())
    runs, needed = summary["runs"], summary["random_labels_to_match"]
    assert summary["best"] == max(runs[:2], key=lambda each: each["accuracy"])["name"]
    assert summary["verdict"][0] in (f"{summary['best']} did best.", "sfm and margin tie, within what chance does.")
    assert (len(needed), summary["labels_saved"]) == (3, needed[1] and needed[1] - 45)
    assert runs[2]["range"][0] <= runs[2]["accuracy"] <= runs[2]["range"][1]
    assert [(each["name"], each["labels"]) for each in (*runs[:3], runs[-1])] == [
        ("sfm", 45),
        ("margin", 45),
        ("random picks", 45),
        ("all labels", 450),
    ]
    assert pq.read_table(tmp_path / "out/predictions.parquet")["id"] == table()["id"][450:]
    assert len(pq.read_table(tmp_path / "out/margin/requests.parquet")["sample_id"].unique()) == 45
    assert "&lt;b&gt;data" in (tmp_path / "out/report.html").read_text()


@pytest.mark.slow
def test_with_surroundings_the_vendor_marks_periods_and_the_report_counts_them(tmp_path):
    pq.write_table(table(), tmp_path / "data.parquet")
    flags = "--out", "out", "--batches", 4, "--max-labels", 8, "--surroundings", 10
    done = labelsieve("replay", "data.parquet", *flags, cwd=tmp_path)
    best, *_, everything = json.loads((tmp_path / "out/report.json").read_text())["runs"]
    assert best["labels"] == 8 < best["periods_drawn"]
    assert f"bought 8 answers, in which {best['periods_drawn']} periods were drawn" in " ".join(done.stdout.split())
    assert (everything["labels"], everything["periods_drawn"]) == (450, 0)


def test_the_vendor_marks_each_run_of_its_own_source_within_the_stretch():
    labels = ["a", "a", "b", None, "b", "b"] * 100
    vendor = Vendor(Dataset.of(table(label=labels, time=np.arange(600) % 75)), Flaws(), 0)
    vendor.take_requests(0, [{"sample_id": "2", "start": 1, "end": 5}])
    assert [tuple(each.values()) for each in vendor.answers(0)["2"]] == [(1, 2, "a"), (2, 3, "b"), (4, 5, "b")]


def test_test_rows_need_no_labels(tmp_path):
    pq.write_table(table(label=table()["label"].to_pylist()[:450] + [None] * 150), tmp_path / "samples.parquet")
    done = labelsieve("replay", ".", "--out", "out", "--batches", 3, "--max-per-day", 20, cwd=tmp_path)
    assert "bought 20 of 450" in done.stdout
    assert "accuracy was not measured" in done.stdout
    assert pq.read_table(tmp_path / "out/predictions.parquet")["label"].null_count == 0
