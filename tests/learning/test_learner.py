from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax

from labelsieve import LabelsieveError, Predictor, Sieve
from labelsieve.learning.data.storage import pack, unpack
from labelsieve.learning.models.softmax_fit import fit_softmax
from tests.learning.worlds import accuracy, learn, points


@pytest.mark.parametrize("shape", [(80, 5), (15, 40)])
def test_the_fit_reaches_the_minimum_that_scipy_finds(shape):
    rng = np.random.default_rng(0)
    labels = np.arange(shape[0]) % 3
    features = ((rng.normal(size=(3, shape[1]))[labels] + rng.normal(size=shape)) / np.sqrt(shape[1])).astype("f4")
    features -= features.mean(axis=0)
    weights = rng.uniform(0.5, 1, shape[0]).astype("f4")

    def loss(flat, inverse_penalty):
        model = flat.reshape(3, -1)
        right = softmax(features @ model[:, :-1].T + model[:, -1], axis=1)[np.arange(shape[0]), labels]
        return weights @ (1 - right**0.3) / 0.3 + np.square(model[:, :-1]).sum() / (2 * inverse_penalty)

    start = np.zeros((3, shape[1] + 1), "f4")
    for each in (2, 50):
        least = minimize(loss, start.ravel().astype(float), each, method="L-BFGS-B").fun
        assert loss(fit_softmax(features, labels, weights, each, start), each) == pytest.approx(least, rel=0.02)


def test_classes_that_no_line_separates_are_learnt():
    features = np.random.default_rng(0).normal(size=(1_500, 2))
    labels = (features[:, 0] * features[:, 1] > 0).astype(int)
    sieve = Sieve(rate=0.15)
    for first in range(0, 1_000, 200):
        learn(sieve, features[first : first + 200], labels[first : first + 200])
    assert accuracy(sieve, features[1_000:], labels[1_000:]) > 0.93


def test_neighbours_in_time_raise_accuracy():
    found = []
    for context in (False, True):
        sieve = Sieve(rate=0.1, context=context)
        for batch in range(5):
            learn(sieve, *points(300, batch, spread=3, run=25), source="s", time=300 * batch + np.arange(300))
        found.append(accuracy(sieve, *points(600, 9, spread=3, run=25), source="t", time=np.arange(600)))
    assert found[1] > found[0] + 0.15


def test_labels_that_come_all_at_once_are_enough_for_links_to_be_used():
    (features, labels), found = points(600, 0, spread=3, run=25), []
    for context in (False, True):
        sieve = Sieve(rate=0, learner="softmax", context=context)
        sieve.ask(features, label=labels, source="s", time=np.arange(600))
        found.append(accuracy(sieve, *points(600, 9, spread=3, run=25), source="t", time=np.arange(600)))
    assert found[1] > found[0] + 0.1


def test_a_large_buffer_stays_bounded_and_keeps_learning():
    sieve = Sieve(rate=0, training_rows=4_000)
    for batch in range(5):
        features, labels = points(1_500, batch, classes=3 if batch < 4 else 4)
        sieve.ask(features, label=labels)
    assert sieve.stats.human_labels == 4_000
    assert accuracy(sieve, *points(500, 9, classes=4)) > 0.97


@pytest.mark.parametrize("batch_with_outlier", [0, 2])
def test_one_huge_row_does_not_spoil_the_scale(batch_with_outlier):
    sieve = Sieve(rate=0.2)
    for batch in range(4):
        features, labels = points(60, batch)
        features[5] *= 1e25 if batch == batch_with_outlier else 1
        learn(sieve, features, labels)
    assert accuracy(sieve, *points(200, 9)) > 0.93


def test_the_scale_follows_features_that_move_for_good():
    sieve = Sieve(rate=0.2, training_rows=100)
    for batch in range(14):
        features, labels = points(150, batch)
        learn(sieve, features + (1_000 if batch > 2 else 0), labels)
    features, labels = points(200, 99)
    assert accuracy(sieve, features + 1_000, labels) > 0.9


def test_rows_that_the_stream_has_seen_are_predicted_like_any_others():
    sieve = Sieve(rate=0.2)
    features, labels = points(200, 0, spread=2, run=10)
    learn(sieve, features, labels, source="s", time=np.arange(200))
    again = sieve.predict(features, id=np.arange(200), source="s", time=np.arange(200))
    fresh = sieve.predict(features, source="other", time=np.arange(200))
    assert again["confidence"].to_pylist() == pytest.approx(fresh["confidence"].to_pylist(), abs=1e-5)


def test_a_model_keeps_nothing_of_withdrawn_labels():
    models = []
    for shift in (1, 2):
        sieve = Sieve(strategy="random", rate=0.3, audit_share=0)
        for batch in range(4):
            features, labels = points(100, batch, run=10)
            requests = sieve.ask(features, source="s", time=100 * batch + np.arange(100)).requests
            answers = {
                each["sample_id"]: (labels[int(each["sample_id"]) % 100] + shift * (batch == 2)) % 3
                for each in requests
            }
            sieve.answer(answers, annotator="careless" if batch == 2 else "careful")
        sieve.retract(annotator="careless")
        models.append(pack(replace(sieve.model, version=0)))
    assert models[0] == models[1]


def test_the_training_set_is_bounded_though_every_label_is_kept():
    sieve = Sieve(rate=0.5, training_rows=40)
    for batch in range(6):
        sieve.ask((rows := points(40, batch))[0], label=rows[1])
    assert (sieve.stats.human_labels, len(sieve.export_labels())) == (40, 240)


@pytest.mark.parametrize(
    ("learner", "options", "classes"),
    [
        ("SVC", {"C": 10}, 3),
        ("sklearn.svm.LinearSVC", {}, 2),
        ("RandomForestClassifier", {"n_estimators": 5}, 3),
        ("KNeighborsClassifier", {}, 3),
    ],
)
def test_a_scikit_learn_classifier_learns_and_predicts_the_same_after_a_reload(learner, options, classes):
    sieve = Sieve(learner=learner, learner_options=options, rate=0.2)
    for batch in range(2):
        learn(sieve, *points(100, batch, classes=classes))
    features, labels = points(100, 9, classes=classes)
    assert accuracy(sieve, features, labels) > 0.8
    reloaded = Predictor(unpack(pack(sieve.model)))
    assert np.array_equal(reloaded.probabilities(features), Predictor(sieve.model).probabilities(features))


class Stranger:
    def __setstate__(self, state):
        raise AssertionError("code ran on loading")


def test_a_stored_classifier_of_an_unknown_type_is_refused():
    from skops.io import dumps

    sieve = Sieve(learner="SVC", rate=0.5)
    learn(sieve, *points(40, 0))
    task = sieve.model.tasks["default"]
    member = task.mixture.members["estimator"]
    member = replace(member, model=replace(member.model, archive=dumps(Stranger())))
    forged = replace(task, mixture=replace(task.mixture, members={"estimator": member}))
    with pytest.raises(LabelsieveError, match="not safe to load"):
        Predictor(unpack(pack(replace(sieve.model, tasks={"default": forged})))).predict(points(3, 1)[0])


@pytest.mark.parametrize(
    "settings",
    [
        {"learner": "os.system"},
        {"learner": "SVR"},
        {"learner": "SVC", "learner_options": {"C": -1}},
        {"learner": "SVC", "learner_options": {"c": 1}},
    ],
)
def test_an_unusable_learner_is_refused_at_the_start(settings):
    with pytest.raises(LabelsieveError, match=r"^learner"):
        Sieve(**settings)


def test_a_very_wide_model_serves_with_few_members_and_still_learns_a_new_class():
    def widened(count, seed, classes):
        features, labels = points(count, seed, classes=classes)
        return np.tanh(features @ np.random.default_rng(0).normal(size=(8, 4_096)) / 3), labels

    sieve = Sieve(rate=0.2)
    features, labels = widened(660, 0, 3)
    sieve.ask(features, id=np.arange(660), label=labels.astype(str))
    [task] = sieve.model.tasks.values()
    assert len(task.mixture.members) == 1
    learn(sieve, *widened(200, 1, 3))
    assert accuracy(sieve, *widened(200, 3, 3)) > 0.95
    learn(sieve, *widened(200, 2, 4))
    assert accuracy(sieve, *widened(200, 3, 4)) > 0.9
