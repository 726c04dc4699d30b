import numpy as np
import pytest

from labelsieve import Predictor, Sieve
from tests.learning.worlds import learn, points

JUNK = {
    "zeros": lambda rng, count: np.zeros((count, 8)),
    "stuck": lambda rng, count: 16 + 0.3 * rng.normal(size=(count, 8)),
    "noise": lambda rng, count: 20 * rng.normal(size=(count, 8)),
}


def trained(classes=3, **settings):
    sieve = Sieve(**settings)
    for seed in range(3):
        learn(sieve, *points(300, seed, classes=classes))
    return sieve


@pytest.mark.parametrize("classes", [2, 3])
def test_junk_is_unknown_and_doubted_and_ordinary_rows_are_not(classes):
    predictor, rng = Predictor(trained(classes, rate=0.1).model), np.random.default_rng(0)
    assert np.mean(predictor.table(points(1_000, 9, classes=classes)[0])["unknown"]) <= 0.05
    junk = np.vstack([make(rng, 20) for make in JUNK.values()])
    for row in predictor.table(junk).to_pylist():
        assert (row["unknown"], row["label"] is None) == (True, False)
        assert row["confidence"] < 0.5 < row["novelty"] <= 1
    assert np.median(predictor.probabilities(junk).max(axis=1)) < 1 / classes + 0.01


def test_a_class_without_labels_is_more_novel_and_is_asked_about():
    sieve, (features, labels) = trained(), points(400, 9, classes=4)
    novelty = np.array(sieve.predict(features)["novelty"])
    assert np.mean(novelty[labels == 3, None] > novelty[labels != 3]) > 0.9
    learn(sieve, features, labels)
    assert np.mean(sieve.predict(points(400, 10, classes=4)[0])["unknown"]) < 0.05
    assert "3" in sieve.classes["default"]


def test_a_counter_among_the_features_does_not_make_later_rows_unknown():
    (features, labels), sieve = points(1_500, 0), Sieve(rate=0.2)
    features = np.column_stack([features, np.arange(1_500) ** 2])
    learn(sieve, features[:400], labels[:400])
    assert np.mean(sieve.predict(features[1_000:])["unknown"]) < 0.05


@pytest.mark.parametrize("kind", ["stuck", "noise"])
@pytest.mark.parametrize("answer", [None, "broken"])
@pytest.mark.slow
def test_a_broken_sensor_costs_a_few_labels(kind, answer):
    sieve, rng, asked = trained(rate=0.1, audit_share=0), np.random.default_rng(0), []
    for batch in range(6):
        features, labels = points(150, 20 + batch)
        ids, sources = [f"{batch}-{n}" for n in range(300)], ["sound"] * 150 + ["broken"] * 150
        truth = dict(zip(ids, [*labels, *[answer] * 150], strict=True))
        requests = sieve.ask(np.vstack([features, JUNK[kind](rng, 150)]), id=ids, source=sources).requests
        sieve.answer({each["sample_id"]: truth.get(each["sample_id"]) for each in requests})
        asked += [each["source"] for each in requests]
    assert 1 <= asked.count("broken") <= (25 if answer else 6)
    assert len(asked) > 170


def test_a_sample_that_comes_with_its_label_keeps_its_confidence():
    [row] = trained().ask(np.full((1, 8), 16), id=["given"], label=["1"]).predictions.to_pylist()
    assert (row["label"], row["confidence"], row["unknown"]) == ("1", 1, True)
