"""Features by name: in any order, with categories and gaps, from any producer."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from typer.testing import CliRunner

from labelsieve import LabelsieveError, Predictor, Publisher, Sieve, load_model
from labelsieve.cli.main import app
from labelsieve.datasets.samples.reader import read_tables
from labelsieve.learning.columns.stream_columns import StreamColumns, Widths
from labelsieve.learning.data.storage import unpack
from labelsieve.ledger.stores.columns import SqlColumns
from labelsieve.schemas.codecs.mapping import own_message
from labelsieve.schemas.input_settings import InputSettings
from labelsieve.schemas.records import Topic
from labelsieve.schemas.sample_input import to_samples
from tests.support.command import json_lines
from tests.vendors.support import command


def parts(count, first=0, finishes=("matt", "gloss")):
    """Wide parts are scrap, as are those with a satin finish."""
    rng = np.random.default_rng(first)
    wide, finish = rng.random(count) < 0.5, rng.choice(finishes, count)
    return pa.table(
        {
            "id": [f"p{n}" for n in range(first, first + count)],
            "width": rng.normal(2 + 6 * wide, 0.5).round(2),
            "height": rng.normal(8 - 6 * wide, 0.5).round(2),
            "finish": finish,
            "coated": rng.choice(["yes", "no"], count),
            "label": np.where(wide | (finish == "satin"), "scrap", "good"),
        }
    )


def saved(tmp_path, table, name="a.csv"):
    pa.csv.write_csv(table, tmp_path / name)
    return tmp_path / name


def predicted(job, path, *flags):
    return [row["label"] for row in json_lines(command(job, "predict", path, *flags).stdout)]


@pytest.fixture
def job(make_job, tmp_path):
    made = make_job(rate=0)
    command(made, "publish", saved(tmp_path, parts(40)), "--stream", "s", "--with-labels")
    made.run()
    return made


def test_every_producer_is_matched_by_name(job, tmp_path):
    new = parts(12, 100)
    truth, turned = new["label"].to_pylist(), new.select(["coated", "height", "id", "finish", "width"])
    respelt = turned.rename_columns(["Coated", "HEIGHT", "id", "finish ", "Width"]).append_column("more", [[1.5] * 12])
    assert predicted(job, saved(tmp_path, respelt)) == truth
    typed = turned.set_column(0, "coated", [[each == "yes" for each in turned["coated"].to_pylist()]])
    records = [{"id": row.pop("id"), "features": row} for row in typed.to_pylist()]
    model = load_model(job.settings)
    assert model.columns == {"default": ["width", "height", "finish", "coated"]}
    for data in (turned, typed.to_pydict(), records, pa.Table.from_pylist(records)):
        assert model.predict(data) == truth

    paths = InputSettings(
        topic="t", stream="s", fields={"id": "id", "features": [f"features.{n}" for n in records[0]["features"]]}
    )
    command(job, "publish", saved(tmp_path, respelt.slice(0, 6)), "--stream", "s")
    job.publish(records[:9])
    job.send(Topic.SAMPLES, *(own_message(Topic.SAMPLES, dict(each), paths) for each in records))
    with Publisher("s", job.settings) as publisher:
        publisher.publish(typed)
    job.run()
    assert [job.standing[each]["label"] for each in new["id"].to_pylist()] == truth
    assert (job.stats().samples, job.dead_letters) == (52, [])


def test_a_missing_column_is_named_and_nothing_is_sent(job, tmp_path):
    lacking = parts(5, 100).drop_columns("height").append_column("batch_no", [[9] * 5])
    for arguments in (["predict"], ["publish", "--stream", "s"]):
        assert "needs the column 'height'" in command(job, *arguments, saved(tmp_path, lacking), fails=True).error
    with pytest.raises(LabelsieveError, match="needs the column 'height'"):
        load_model(job.settings).predict(lacking)
    row = {"width": 2, "height": 8, "finish": "matt", "coated": None}
    samples = {"a": {"width": 1}, "b": [1, 2], "c": dict.fromkeys(row), "d": row | {"width": "wide"}, "e": row}
    job.publish([{"id": name, "features": features} for name, features in samples.items()])
    job.run()
    assert {each["id"]: each["reason"] for each in job.dead_letters} == (
        dict.fromkeys("ab", "missing_column") | dict.fromkeys("cd", "bad_features")
    )
    assert job.standing["e"]["label"] == "good"


def test_a_category_that_appears_later_is_learnt_and_labels_go_to_another_job(job, make_job, tmp_path):
    later, probe = parts(120, 100, ("matt", "satin")), parts(30, 500, ("satin", "matt"))
    later = later.set_column(1, "width", pa.array(np.array(later["width"]), mask=np.arange(120) % 9 == 0))
    job.restart()
    command(job, "publish", saved(tmp_path, later), "--stream", "s", "--with-labels")
    job.run()
    assert load_model(job.settings).predict(probe) == probe["label"].to_pylist()
    for name in ("out.csv", "out.jsonl", "out.parquet"):
        command(job, "labels", "export", tmp_path / name, "--stream", "s")
        for stream in ("s", name):
            command(job, "publish", tmp_path / name, "--stream", stream, "--with-labels")
    job.run()
    assert (job.stats().samples, job.dead_letters) == (160, [])
    assert load_model(job.settings, stream="out.csv").predict(probe) == probe["label"].to_pylist()
    exported = {row["id"]: row for row in pq.read_table(tmp_path / "out.parquet").to_pylist()}["p100"]
    assert (exported["features"][0], exported["categories"][0]) == (None, ("finish", later["finish"][0].as_py()))


@pytest.mark.parametrize("stray", [{"test": 1}, {"width": 1}, {"a": 1, "b": 2}, [1, 2]])
def test_a_stray_first_sample_does_not_settle_the_columns(make_job, tmp_path, stray):
    job = make_job(rate=0)
    job.publish([{"id": "stray", "features": stray}])
    job.run()
    with Publisher("s", job.settings) as publisher:
        publisher.publish(parts(30))
    job.run()
    assert load_model(job.settings).columns == {"default": ["width", "height", "finish", "coated"]}
    assert [each["id"] for each in job.dead_letters] == ["stray"]


def test_a_task_without_names_takes_them_and_keeps_its_samples(make_job, tmp_path):
    """As a task that an earlier release stored, which read only the numbers, and an id as one of them."""
    job, table = make_job(rate=0), parts(30).drop_columns("id").add_column(0, "PartId", [range(1_000, 1_030)])
    numbers = np.column_stack(table.select(["PartId", "width", "height"]).columns)
    np.savez(tmp_path / "old.npz", X=numbers, y=table["label"].to_pylist())
    command(job, "publish", tmp_path / "old.npz", "--stream", "s", "--with-labels")
    job.run()
    first = command(job, "publish", saved(tmp_path, table), "--stream", "s")
    assert "takes 'PartId', 'width', 'height'" in first.stdout
    job.run()
    assert "takes" not in command(job, "publish", tmp_path / "a.csv", "--stream", "s").stdout
    job.run()
    assert (job.stats().samples, job.stats().repeated_samples, job.dead_letters) == (30, 60, [])
    turned = saved(tmp_path, table.select(["height", "PartId", "width"]))
    command(job, "models", "export", "--out", tmp_path / "model")
    assert predicted(job, turned) == predicted(job, turned, "--model", tmp_path / "model") == table["label"].to_pylist()
    assert load_model(job.settings).predict(numbers) == table["label"].to_pylist()


def test_columns_are_settled_by_one_row_whose_cells_are_empty():
    sieve, table = Sieve(rate=0), parts(120, finishes=("matt", "satin"))
    sieve.ask([{"id": "first", "features": {"width": None, "height": 2.5, "finish": None, "coated": "no"}}])
    assert sieve.ask(table.slice(20)).faults == []
    assert sieve.predict(table.slice(0, 20))["label"].to_pylist() == table["label"].to_pylist()[:20]


def test_categories_alone_are_enough_however_few_the_first_rows_hold():
    sieve, machines = Sieve(rate=0), [f"m{n % 5}" for n in range(100)] + [f"m{n % 200}" for n in range(800)]
    is_old = np.random.default_rng(0).random(200) < 0.5
    labels = ["old" if is_old[int(each[1:])] else "new" for each in machines]
    for rows in (slice(100), slice(100, None)):
        assert sieve.ask({"machine": machines[rows]}, label=labels[rows]).faults == []
    assert Predictor(sieve.model).predict({"machine": machines[-200:]}) == labels[-200:]


def test_labels_are_exported_with_categories_that_came_late(job, tmp_path):
    later = parts(300, 100, [f"finish {number}" for number in range(100)])
    command(job, "publish", saved(tmp_path, later), "--stream", "s", "--with-labels")
    job.run()
    command(job, "labels", "export", tmp_path / "out.parquet", "--stream", "s")
    found = {
        row["id"]: dict(row["categories"])["finish"] for row in pq.read_table(tmp_path / "out.parquet").to_pylist()
    }
    assert [found[each] for each in later["id"].to_pylist()] == later["finish"].to_pylist()


def test_a_table_of_many_categories_gives_a_narrow_model_that_finds_the_column_that_matters():
    codes = np.random.default_rng(0).integers(0, 20, (500, 200))
    columns = {f"c{place}": [f"v{code}" for code in column] for place, column in enumerate(codes.T)}
    (sieve := Sieve(rate=0)).ask(columns, label=np.where(codes[:, 150] % 2, "odd", "even"))
    assert sieve.model.tasks["default"].width <= 1_024
    probe = {name: ["v0"] * 20 for name in columns} | {"c150": [f"v{code}" for code in range(20)]}
    chances = np.asarray(Predictor(sieve.model).probabilities(probe))[
        :, sieve.model.tasks["default"].classes.index("odd")
    ]
    assert chances[1::2].min() > chances[::2].max()


def test_a_column_that_format_3_stored_still_hashes_its_late_categories():
    column = ["category-column", {"name": "machine", "slots": 8, "values": ["tuple", list("abcdef")]}]
    fields = {"numbers": ["tuple", []], "fills": ["array", 0], "categories": ["tuple", [column]], "width": 8, "key": 0}
    stored = {"format": 3, "value": ["task-columns", fields], "arrays": [["<f4", [0]]]}
    columns = StreamColumns.of({"default": unpack(json.dumps(stored).encode() + b"\n")})
    samples, widths = to_samples({"machine": list("afghijk")})[0], Widths({"default": 8})
    encoded, _ = columns.meeting(samples, widths).encoded(samples, widths)
    assert np.argmax(encoded["features"].to_pylist(), axis=1).tolist() == [0, 5, 7, 6, 6, 7, 7]


@pytest.mark.slow
def test_gaps_cost_no_more_than_they_cost_boosted_trees_and_may_tell_the_label():
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(1_200, 3))
    values, labels = (
        causes @ rng.normal(size=(3, 8)) + rng.normal(100, 0.3, (1_200, 8)),
        causes[:, 0] * causes[:, 1] > 0,
    )
    gaps = rng.random(values.shape) < 0.1
    for labels in (labels, gaps[:, 0]):  # noqa: B020
        table = pa.table({name: pa.array(values[:, n], mask=gaps[:, n]) for n, name in enumerate("abcdefgh")})
        (sieve := Sieve(rate=0)).ask(table.slice(0, 400), label=labels[:400].astype(int))
        ours = np.mean(np.array(Predictor(sieve.model).predict(table.slice(400)), int) == labels[400:])
        given = np.where(gaps, np.nan, values)
        assert (
            ours
            > HistGradientBoostingClassifier().fit(given[:400], labels[:400]).score(given[400:], labels[400:]) - 0.01
        )


def test_a_table_is_replayed_and_selected_from(tmp_path):
    table = parts(80, finishes=("matt", "satin"))
    table = table.set_column(1, "width", pa.array(np.array(table["width"]), mask=np.arange(80) % 9 == 0))
    run = lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)  # noqa: E731
    run("replay", saved(tmp_path, table), "--batches", 2, "--rate", 1, "--out", tmp_path / "report")
    assert json.loads((tmp_path / "report/report.json").read_text())["runs"][0]["accuracy"] > 0.9
    run("select", saved(tmp_path, table.drop_columns("label")), "--count", 5, "--out", tmp_path / "picks.csv")
    assert len((tmp_path / "picks.csv").read_text().splitlines()) == 6


def test_a_file_tells_features_from_ids_notes_and_files(tmp_path, caplog):
    count = 24
    table = parts(count).drop_columns("id")
    extra = {
        "PartId": range(count),
        "machine_id": [n % 3 for n in range(count)],
        "operator note": ["ok"] * count,
        "lot": [f"L-{n}" for n in range(count)],
        "made": ["2025-03-14"] * count,
        "filenames": [f"{n}.jpg" for n in range(count)],
        "label_id": [0] * count,
    }
    [read] = read_tables(saved(tmp_path, pa.table(table.to_pydict() | extra)))
    row = read.to_pylist()[1]
    assert (row["id"], row["text"], json.loads(row["feature_names"])) == ("1", "1.jpg", ["width", "height"])
    assert list(dict(row["categories"])) == ["finish", "coated", "machine_id"]
    assert "left out 'operator note', 'lot', 'made', 'label_id'" in caplog.text


def test_a_mapped_message_may_hold_a_null_but_not_lack_a_field(job):
    paths = {"width": "size.w", "height": "size.h", "finish": "f", "coated": "c"}
    source = InputSettings(topic="t", stream="s", fields={"id": "key", "features": paths})
    messages = [{"key": "null", "size": {"w": 8, "h": None}}, {"key": "lacking", "size": {"w": 8}}]
    job.send(Topic.SAMPLES, *(own_message(Topic.SAMPLES, each | {"f": "matt", "c": True}, source) for each in messages))
    job.run()
    assert job.standing["null"]["label"] == "scrap"
    assert [(each["id"], each["detail"][-8:]) for each in job.dead_letters] == [("lacking", "'height'")]


def test_shards_give_a_category_the_same_slot(make_job):
    job = make_job(rate=0, shards=3)
    with Publisher("s", job.settings) as publisher:
        for first, finish in enumerate(("matt", "gloss", "satin", "brushed")):
            publisher.publish(parts(30, 30 * first, (finish,)), batch=finish)
    job.run()
    probe = parts(40, 500, ("satin", "matt", "gloss"))
    assert load_model(job.settings).predict(probe) == probe["label"].to_pylist()


@pytest.mark.postgres
@pytest.mark.slow
def test_workers_that_meet_categories_at_once_lose_none(make_job, on_postgres):
    job = make_job(**on_postgres)
    job.ledger.register("s")

    def meet(number):
        samples = to_samples({"machine": [f"m{number}"]})[0]
        with job.ledger.database.writing() as connection:
            SqlColumns(job.ledger.database, connection, "s").change(lambda known: known.meeting(samples, Widths({})))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(meet, range(24)))
    with job.ledger.database.reading() as connection:
        [[columns]] = SqlColumns(job.ledger.database, connection, "s").read().by_task.values()
    assert len(columns.categories[0].values) == 24


def test_a_recording_with_categories_and_gaps_goes_round_the_loop():
    table = parts(480, finishes=("matt", "satin"))
    table = table.set_column(1, "width", pa.array(np.array(table["width"]), mask=np.arange(480) % 9 == 0))
    truth = dict(zip(table["id"].to_pylist(), table["label"].to_pylist(), strict=True))
    sieve, rows = Sieve(rate=0.3), table.drop_columns("label")
    for start in range(0, 480, 120):
        result = sieve.ask(rows.slice(start, 120), source="line", time=np.arange(start, start + 120))
        sieve.answer({each["sample_id"]: truth[each["sample_id"]] for each in result.requests})
    assert sieve.stats.fit_error is None
    assert np.mean([each["label"] == truth[each["id"]] for each in result.predictions.to_pylist()]) > 0.9
