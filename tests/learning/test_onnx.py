"""An ONNX file gives what `Predictor` gives for a row on its own."""

import json

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pytest

from labelsieve import LabelsieveError, Predictor, Sieve
from labelsieve.learning.export.onnx_model import to_onnx
from tests.learning.worlds import learn, points
from tests.operators.support import command, teach, words
from tests.support.data import blobs


def plain(seed):
    features, labels = points(300, seed, classes=4, spread=1.5)
    return np.column_stack([features, np.exp(2 * features[:, 0]), 300 * seed + np.arange(300)]), labels, {}


def wide(seed):
    features, labels = points(300, seed, spread=1.5)
    return np.tanh(features @ np.random.default_rng(0).normal(size=(8, 150))), labels, {}


def word_counts(seed):
    features, labels, _ = wide(seed)
    return np.hstack([features > 0.9999, features < -0.9999]).astype(float), labels, {}


def recording(seed):
    return *points(300, seed, spread=2, run=20), {"source": "m", "time": 300 * seed + np.arange(300)}


def linked(seed):
    features, labels = points(300, seed, spread=2, run=20)
    return features, labels, {"links": [[str(300 * seed + max(row - 1, 0))] for row in range(300)]}


def sets(seed):
    features, labels, _ = plain(seed)
    return features, [[str(each)] + ["high"] * int(row[1] > 0) for each, row in zip(labels, features, strict=True)], {}


def outside(seed):
    features, labels, _ = plain(seed)
    return features, labels, {"probabilities": [{str(each): 0.6} for each in labels]}


def run(sieve, **inputs):
    [(task, own)] = sieve.model.tasks.items()
    graph = to_onnx(own, sieve.model.columns.get(task), {})
    onnx.checker.check_model(graph, full_check=True)
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, inputs)


def assert_same(sieve, found, rows):
    predictor = Predictor(sieve.model)
    table = pa.concat_tables(predictor.table(row) for row in rows).to_pydict()
    is_usual = np.array(table["novelty"]) < (1 if sieve.model.multi_label else 0.35)
    assert np.abs(found[0] - np.vstack([predictor.probabilities(row) for row in rows]))[is_usual].max() < 1e-4
    assert found[1] == pytest.approx(table["novelty"], abs=1e-4)
    if not sieve.model.multi_label:
        assert found[0].max(axis=1) == pytest.approx(table["confidence"], abs=1e-4)
        assert np.array(predictor.classes["default"])[found[0].argmax(axis=1)].tolist() == table["label"]


@pytest.mark.parametrize(
    ("world", "settings"),
    [
        *((world, {}) for world in (plain, wide, word_counts, recording, linked, sets, outside)),
        (plain, {"learner": "softmax"}),
        (recording, {"learner": "softmax"}),
        (plain, {"objective": "balanced", "class_weights": {"1": 3}}),
        (sets, {"multi_label": True, "class_weights": {"high": 3}}),
    ],
)
def test_probabilities_and_novelty_are_the_predictors(world, settings):
    sieve = Sieve(rate=0.2, **settings | ({"multi_label": True} if world is sets else {}))
    for seed in range(3):
        features, labels, columns = world(seed)
        learn(sieve, features, labels, **columns)
    rows = world(9)[0][::12].astype(np.float32)
    rows[0], rows[1], rows[2] = 0, 30 * rows[1], 2.5 * rows[2]
    assert_same(sieve, run(sieve, features=rows), rows[:, None])


def test_a_table_may_have_gaps_and_categories():
    rng, (features, labels) = np.random.default_rng(0), points(330, 0, spread=1.5)
    features = features.astype(np.float32)
    features[rng.random(features.shape) < 0.1] = features[(labels == 1) & (rng.random(330) < 0.6), 2] = np.nan
    colours = np.where(rng.random(330) < 0.5, "grey", np.array(["red", "green", "blue"])[labels])
    colours[-2:] = "pink", ""
    table = pa.table({f"x{n}": features[:, n] for n in range(8)} | {"colour": [each or None for each in colours]})
    sieve = Sieve(rate=0)
    sieve.ask(table[:300], label=labels[:300])
    found = run(sieve, features=features[300:], categories=colours[300:, None].astype(object))
    assert_same(sieve, found, [table[row : row + 1] for row in range(300, 330)])


def test_categories_are_read_as_predict_reads_them():
    rng, names = np.random.default_rng(0), [f"pump {n} (é.)" for n in range(150)]

    def table(machines):
        switches = rng.choice(["true", "false"], len(machines))
        labels = [f"{machine % 2}{switch}" for machine, switch in zip(machines, switches, strict=True)]
        return pa.table({"machine": [names[each] for each in machines], "open": switches}), labels

    sieve = Sieve(rate=0)
    for machines in rng.integers(5, size=100), rng.integers(150, size=900):
        rows, labels = table(machines)
        sieve.ask(rows, label=labels)
    cells = [(" PUMP 3 (É.)\t", "Yes"), ("pump 148 (é.)", "TRUE"), ("Pump 77 (é.)", "0"), ("pump 7 (éx)", "n/a")]
    found = run(sieve, categories=np.array(cells, object))
    assert_same(sieve, found, [pa.table({"machine": [machine], "open": [switch]}) for machine, switch in cells])
    classes = np.array(Predictor(sieve.model).classes["default"])
    assert classes[found[0].argmax(axis=1)][:3].tolist() == ["1true", "0true", "1false"]


def test_letter_case_is_folded_as_predict_folds_it():
    sieve, places = Sieve(rate=0), ["izmir", "οδος", "οδοσ", "bern"] * 20
    sieve.ask(pa.table({"place": places}), label=places)
    cells = ["İzmir", "ΟΔΟΣ", "Οδος", "BERN"]
    found = run(sieve, categories=np.array(cells, object)[:, None])
    assert_same(sieve, found, [pa.table({"place": [each]}) for each in cells])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bare_vector_that_is_not_finite_is_refused(value):
    sieve, (features, labels) = Sieve(rate=0), points(60, 0)
    sieve.ask(features, label=labels)
    features[3, 2] = value
    with pytest.raises(Exception, match="features must be finite"):
        run(sieve, features=features.astype(np.float32))


def test_another_learner_is_refused():
    sieve = Sieve(rate=0.2, learner="GaussianNB")
    learn(sieve, *points(200, 0))
    with pytest.raises(LabelsieveError, match="only the built-in members"):
        run(sieve)


def test_the_command_writes_a_file_that_names_its_classes(make_job, tmp_path):
    job = make_job(rate=0.2)
    teach(job, 2)
    assert "neighbours" not in words(job, "models", "export", "--format", "onnx", "--out", tmp_path / "m.onnx")
    session, (samples, truth) = onnxruntime.InferenceSession(tmp_path / "m.onnx"), blobs(50, first=900)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    chances, _ = session.run(None, {"features": np.float32([each["features"] for each in samples])})
    assert np.mean(np.array(classes)[chances.argmax(axis=1)] == list(truth.values())) > 0.9


def test_the_command_says_what_a_recording_loses_without_its_neighbours(make_job, tmp_path):
    job, (features, labels, _) = make_job(rate=0.2), recording(0)
    samples = [{"id": str(n), "features": row, "source": "m", "time": n} for n, row in enumerate(features.tolist())]
    job.learn(samples, {str(n): str(label) for n, label in enumerate(labels)})
    said = words(job, "models", "export", "--format", "onnx", "--out", tmp_path)
    assert "agrees with the job on" in said
    assert "Its accuracy on them is about" in said


def test_a_folder_names_the_features(make_job, tmp_path):
    job = make_job(rate=0)
    (tmp_path / "a.csv").write_text(
        "id,x,y,shade,label\n" + "".join(f"{n},{n % 2},{n},s{n % 3},c{n % 2}\n" for n in range(20))
    )
    command(job, "publish", tmp_path / "a.csv", "--stream", "s", "--with-labels")
    job.run()
    command(job, "models", "export", "--out", tmp_path / "m")
    [inputs] = json.loads((tmp_path / "m/version.json").read_text())["inputs"]
    assert (inputs["features"], inputs["categories"]) == (["x", "y"], {"shade": ["s0", "s1", "s2"]})
