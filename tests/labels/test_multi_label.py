"""Tasks whose label is a set of classes."""

import csv
import json

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.util import assert_that, equal_to

from labelsieve import LabelsieveError, Predictor, Sieve, load_model
from labelsieve.learning.data.storage import pack, unpack
from labelsieve.monitoring.report.page import write_report
from labelsieve.schemas.codecs.mapping import own_message
from labelsieve.schemas.codecs.protobuf import ProtobufCodec
from labelsieve.schemas.codecs.samples import parse_json
from labelsieve.schemas.records import Topic
from labelsieve.schemas.registry_schemas import protobuf_schema
from labelsieve.transforms import ScoreSamples, ToPieces, WindowByBatch
from tests.support.command import json_lines, labelsieve
from tests.support.labels import exported

CLASSES = ["a", "b", "c"]


def world(rows, seed=0, noise=0.15):
    """Each class is there or not on its own, and shows in a feature of its own."""
    rng = np.random.default_rng(seed)
    there = rng.random((rows, 3)) < 0.4
    return there + rng.normal(0, noise, (rows, 3)), sets_of(there)


def sets_of(there):
    return [[name for name, present in zip(CLASSES, row, strict=True) if present] for row in there]


def share_right(predicted, truth):
    return np.mean([one == other for one, other in zip(predicted, truth, strict=True)])


def right(sieve, change=lambda label: label):
    features, truth = world(200, seed=9)
    return share_right(sieve.predict(features)["labels"].to_pylist(), list(map(change, truth)))


def asked(count=20, **settings):
    sieve = Sieve(**{"multi_label": True, "rate": 1} | settings)
    sieve.ask(world(count)[0])
    return sieve


def labels_of(sieve):
    return {row["id"]: row["label"] for row in sieve.export_labels().to_pylist()}


@pytest.mark.parametrize(
    "settings",
    [
        *({"strategy": name} for name in ("auto", "sfm", "typicality", "egl")),
        {"learner": "SVC"},
        {"learner": "KNeighborsClassifier", "objective": "balanced"},
    ],
    ids=str,
)
def test_the_loop_learns_sets(settings):
    (features, truth), sieve = world(300), Sieve(multi_label=True, rate=0.3, **settings)
    for rows in np.array_split(np.arange(300), 3):
        parents = [None if row % 4 == 0 else str(row - row % 4) for row in rows]
        requests = sieve.ask(features[rows], parent=parents).requests
        sieve.answer({each["sample_id"]: truth[int(each["sample_id"])] for each in requests})
    assert sieve.stats.fit_error is None
    assert right(sieve) > 0.85
    guessed = [each for each in requests if each["reason"] == "informative"]
    assert guessed
    assert all(each["multi_label"] and each["suggested"] is None for each in guessed)
    assert all(isinstance(each["suggested_labels"], list) for each in guessed)
    assert sieve.stats.labels == 90


def test_the_setting_makes_a_task_multi_label_and_keeps_its_single_labels(make_job):
    (features, truth), job = world(200), make_job(rate=0)
    samples = [{"id": row, "features": features[row].tolist(), "label": truth[row]} for row in range(200)]
    alone = [each | {"label": each["label"][0]} for each in samples[:100] if len(each["label"]) == 1]
    job.publish(alone)
    job.run()
    job.restart(multi_label=True)
    job.publish(samples[100:], "sets")
    job.run()
    assert {name: row["label"] for name, row in exported(job).items()} == {
        str(each["id"]): truth[each["id"]] for each in [*alone, *samples[100:]]
    }
    assert load_model(job.settings.home).predict([[1, 1, 0], [0, 0, 0]]) == [["a", "b"], []]


def test_first_labels_that_are_lists_make_a_task_multi_label():
    (features, truth), sieve = world(100), Sieve(rate=0)
    sieve.ask(features, label=truth)
    assert right(sieve) > 0.9
    given = sieve.ask([{"id": "odd", "features": [0, 0, 0], "label": ["c", "a"]}]).predictions.to_pylist()
    assert [(row["label"], row["labels"], row["confidence"]) for row in given] == [(None, ["a", "c"], 1)]
    assert Predictor(unpack(pack(sieve.model))).predict([[1, 1, 0], [0, 0, 0]]) == [["a", "b"], []]


def test_many_classes_are_learnt_in_sets_that_never_came_together():
    rng, names = np.random.default_rng(0), np.array([f"c{number:02}" for number in range(60)])
    there = rng.random((600, 60)) < 0.1
    features, truth = there + rng.normal(0, 0.05, there.shape), [names[row].tolist() for row in there]
    sieve = Sieve(rate=0)
    sieve.ask(features[:500], label=truth[:500])
    assert share_right(sieve.predict(features[500:])["labels"].to_pylist(), truth[500:]) > 0.9


def test_every_way_to_write_a_set_gives_the_same_one():
    sieve = asked()
    ways = [["b", "a", "a"], {"a", "b"}, np.array(["a", "b"]), "a;b", "b; A", "a, b", "a | b", "['a' 'b']", '["b","a"]']
    sieve.answer(dict(enumerate(ways)) | {10: [], 11: "(none of these)", 12: None, 13: " ", 14: ["x, y"], 15: "x, y;a"})
    sets = {row: ["a", "b"] for row in range(len(ways))} | {10: [], 11: [], 14: ["x, y"], 15: ["a", "x, y"]}
    assert labels_of(sieve) == {str(row): label for row, label in sets.items()}
    assert sieve.classes == {"default": {"a": 10, "b": 9, "x, y": 2}}
    assert (sieve.stats.statuses["answered"], sieve.stats.statuses["skipped"], sieve.stats.pending) == (13, 1, 6)


@pytest.mark.parametrize("label", ["a;b", "b, a", ["a", "b"], []])
def test_a_single_label_task_refuses_several_classes_with_the_settings_name(label):
    sieve = asked(multi_label=False)
    sieve.answer({0: "a", 1: "b", 2: "red, or so"})
    with pytest.raises(LabelsieveError, match="multi_label"):
        sieve.answer({3: label})
    assert (list(sieve.classes["default"]), sieve.stats.pending) == (["a", "b", "red, or so"], 17)


def test_a_late_class_is_unknown_for_earlier_labels():
    (features, truth), sieve = world(340), Sieve(rate=0)
    sieve.ask(features[:300], label=[[name for name in each if name != "c"] for each in truth[:300]])
    sieve.ask(features[300:], label=truth[300:])
    assert right(sieve) > 0.9
    unknown = {row["id"]: row["unknown_classes"] for row in sieve.export_labels().to_pylist()}
    assert unknown == {str(row): ["c"] * (row < 300) for row in range(340)}


def test_votes_count_class_by_class_and_only_on_the_classes_that_were_offered():
    sieve = Sieve(rate=1, votes=3)
    sieve.ask([[9, 9, 9]], id=["known"], label=[CLASSES])
    first, second = (each["sample_id"] for each in sieve.ask(world(6)[0]).requests)
    for who, one, other in (("ann", "a;b", "a"), ("bob", "b;c", "a"), ("cy", "a;c", "a;new")):
        sieve.answer({first: one, second: other}, annotator=who)
    assert labels_of(sieve) == {"known": CLASSES, first: CLASSES, second: ["a", "new"]}


def test_a_tie_on_one_class_buys_one_more_vote():
    sieve = Sieve(multi_label=True, classes=CLASSES, rate=1, votes=2)
    sample = sieve.ask(world(4)[0]).requests[0]["sample_id"]
    sieve.answer({sample: "a;b"}, annotator="ann")
    sieve.answer({sample: "a"}, annotator="bob")
    assert (labels_of(sieve), sieve.stats.disputed) == ({}, 1)
    [again] = [each for each in sieve.ask(world(4, seed=1)[0]).requests if each["reason"] == "tie_break"]
    assert (again["sample_id"], again["classes"]) == (sample, CLASSES)
    sieve.answer({sample: "b"}, annotator="cy")
    assert (labels_of(sieve), sieve.stats.disputed) == ({sample: ["a", "b"]}, 0)


def test_class_changes_reach_inside_sets():
    sieve, truth = asked(100), world(100)[1]
    sieve.answer(dict(enumerate(truth[:99])))
    sieve.rename_class("a", "z")
    assert right(sieve, lambda label: sorted("z" if name == "a" else name for name in label)) > 0.9
    sieve.merge_classes("b", into="z")
    sieve.drop_class("c")
    sieve.answer({99: "a;c"})
    sets = [["z"] if {"a", "b"} & set(each) else [] for each in truth[:99]] + [["z"]]
    assert labels_of(sieve) == {str(row): label for row, label in enumerate(sets)}
    assert (sieve.classes, sieve.stats.labels) == ({"default": {"z": sum(map(len, sets))}}, 100)
    assert right(sieve, lambda label: ["z"] if {"a", "b"} & set(label) else []) > 0.85


def test_neighbours_in_time_sharpen_sets_and_teach():
    rng = np.random.default_rng(0)
    there = (rng.random((40, 3)) < 0.4).repeat(30, axis=0)
    features, truth = there + rng.normal(0, 0.45, there.shape), sets_of(there)
    sieve = Sieve(multi_label=True, rate=0.2, learner="softmax", strategy="random")
    for rows in np.array_split(np.arange(900), 6):
        requests = sieve.ask(features[rows], source="s", time=rows).requests
        sieve.answer({each["sample_id"]: truth[int(each["sample_id"])] for each in requests})
    alone, linked = (
        share_right(sieve.predict(features[900:], **links)["labels"].to_pylist(), truth[900:])
        for links in ({}, {"source": "t", "time": np.arange(300)})
    )
    assert linked > alone + 0.15
    pseudo = [row for row in sieve.export_labels(pseudo=True).to_pylist() if row["origin"] == "pseudo"]
    assert len(pseudo) > 20
    assert share_right([row["label"] for row in pseudo], [truth[int(row["id"])] for row in pseudo]) > 0.9


def test_audits_measure_whole_sets_and_the_recall_of_each_class():
    (features, truth), sieve = world(1_200, noise=0.3), Sieve(multi_label=True, rate=0.8, audit_share=1)
    for rows in np.array_split(np.arange(1_200), 4):
        requests = sieve.ask(features[rows]).requests
        sieve.answer({each["sample_id"]: truth[int(each["sample_id"])] for each in requests})
    unseen, unseen_truth = world(1_000, seed=1, noise=0.3)
    accuracy = sieve.accuracy()
    assert accuracy["low"] < share_right(sieve.predict(unseen)["labels"].to_pylist(), unseen_truth) < accuracy["high"]
    assert sorted(accuracy["recall"]) == CLASSES
    assert min(accuracy["recall"].values()) > 0.8


def test_a_users_own_probabilities_give_sets_before_any_label():
    sieve, features = Sieve(multi_label=True, rate=0), world(2)[0]
    chances = {"a": [0.9, 0.1], "b": [0.8, 0.2]}
    sieve.ask(features, probabilities=chances)
    assert sieve.predict(features, probabilities=chances)["labels"].to_pylist() == [["a", "b"], []]


def test_the_transforms_predict_sets():
    (features, truth), sieve = world(100), Sieve(rate=0)
    sieve.ask(features, label=truth)
    samples = [{"id": "x", "features": [1, 0, 1]}, {"id": "y", "features": [0, 0, 0]}]
    with beam.Pipeline("FnApiRunner") as pipeline:
        pieces, _ = pipeline | beam.Create(samples) | ToPieces("s")
        scored = pieces | WindowByBatch() | ScoreSamples(sieve.model)
        found = scored | beam.FlatMap(lambda each: [(row["id"], row["labels"]) for row in each.predictions()])
        assert_that(found, equal_to([("x", ["a", "c"]), ("y", [])]))


@pytest.mark.parametrize(("fields", "label"), [({"label_list": ["a", "b"]}, ["a", "b"]), ({"label": "[]"}, "[]")])
def test_protobuf_carries_a_set(fields, label):
    codec = ProtobufCodec(protobuf_schema(Topic.SAMPLES))
    sent = codec.encode({"stream": "s", "samples": [{"id": "a", "features": [1], **fields}]})
    assert parse_json(own_message(Topic.SAMPLES, codec.decode(sent)))["samples"][0]["label"] == label


def write_csv(path, features, truth):
    with path.open("w", newline="") as file:
        rows = ([row, *features[row], ";".join(label) or "none"] for row, label in enumerate(truth))
        csv.writer(file).writerows([["id", "f1", "f2", "f3", "label"], *rows])
    return path


@pytest.mark.slow
def test_sets_go_from_a_file_through_a_spreadsheet_to_a_model_and_back(make_job, tmp_path):
    job, (features, truth) = make_job(rate=0.5), world(120)
    home, sheet = ("--home", job.settings.home), tmp_path / "sheet.csv"
    seeds = write_csv(tmp_path / "seeds.csv", features, truth[:40])
    assert "--multi-label" in labelsieve("publish", seeds, "--stream", "s", "--with-labels", *home, check=False).stderr
    labelsieve("publish", seeds, "--stream", "s", "--with-labels", "--multi-label", *home)
    job.run()
    job.publish([{"id": row, "features": features[row].tolist()} for row in range(40, 120)])
    job.run()
    assert share_right([job.standing[str(row)]["labels"] for row in range(120)], truth) > 0.9

    labelsieve("requests", "export", sheet, *home)
    rows = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
    assert sorted(rows[0]["classes"].split(" | ")) == ["(none of these)", *CLASSES]
    assert any(" | " in row["suggested"] for row in rows)
    filled = [(row["request_id"], ", ".join(truth[int(row["sample_id"])]) or "(none of these)") for row in rows]
    with sheet.open("w", newline="") as file:
        csv.writer(file).writerows([("request_id", "label"), *filled])
    assert "40 labels imported" in labelsieve("answers", "import", sheet, *home).stdout
    job.run()
    assert (job.dead_letters, job.stats().labels) == ([], 80)

    labelsieve("labels", "export", exported := tmp_path / "labels.csv", *home)
    labels = {row["id"]: json.loads(row["label"]) for row in csv.DictReader(exported.read_text().splitlines())}
    assert labels == {each: truth[int(each)] for each in labels}
    assert "0 labels set, 80 unchanged" in labelsieve("labels", "import", exported, *home).stdout
    assert (
        share_right([row["labels"] for row in json_lines(labelsieve("predict", seeds, *home).stdout)], truth[:40]) > 0.9
    )
    assert load_model(job.settings).predict([[0, 1, 1]]) == [["b", "c"]]
    labelsieve("models", "export", "--out", tmp_path / "model", *home)
    assert [] in pq.read_table(tmp_path / "model" / "labels.parquet")["label"].to_pylist()
    job.answer(rows[:1], {rows[0]["sample_id"]: (wrong := sorted({*CLASSES} - {*labels[rows[0]["sample_id"]]}))})
    job.run()
    [doubt] = json_lines(
        labelsieve("answers", "doubts", "--top", 1, "--json", "--out", tmp_path / "d.xlsx", *home).stdout
    )
    assert (doubt["given"], doubt["suggested"]) == (wrong, labels[rows[0]["sample_id"]])
    write_report(job.ledger, report := tmp_path / "report.html")
    assert "(none of these)" in report.read_text()


@pytest.mark.slow
def test_select_and_replay_take_sets(tmp_path):
    features, truth = world(160)
    pool, picks = tmp_path / "pool.parquet", tmp_path / "picks.csv"
    pq.write_table(pa.table({"id": range(160), "features": list(features), "label": truth[:60] + [None] * 100}), pool)
    assert "60 of 160" in labelsieve("select", pool, "--count", 20, "--out", picks).stdout
    rows = list(csv.DictReader(picks.read_text().splitlines()))
    cells = ["; ".join(truth[int(row["sample_id"])]) or "(none of these)" for row in rows]
    assert share_right([row["suggested"] for row in rows], cells) > 0.6

    data = write_csv(tmp_path / "data.csv", features, truth)
    labelsieve("replay", data, "--multi-label", "--rate", 0.5, "--batches", 2, "--out", tmp_path / "out")
    summary = json.loads((tmp_path / "out" / "report.json").read_text())
    assert (summary["measure"], sorted(summary["runs"][0]["recall"])) == ("macro_f1", CLASSES)
    assert summary["runs"][0]["macro_f1"] > 0.9
