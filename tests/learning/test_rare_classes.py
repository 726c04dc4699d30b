import numpy as np
import pytest

from labelsieve import LabelsieveError, Predictor, Sieve
from labelsieve.learning.data.storage import pack, unpack
from tests.learning.worlds import CENTRES, accuracy, learn, points


@pytest.mark.parametrize("rate", [None, 0.02])
def test_a_rare_class_that_the_model_is_sure_is_another_is_bought(rate):
    sieve = Sieve(rate=rate, audit_share=0, learner="softmax")
    for batch in range(4):
        features, labels = points(1_000, batch)
        if batch > 1:
            features[:2], labels[:2] = 3 * CENTRES[0] + features[:2] / 10, 3
        learn(sieve, features, labels)
    assert sieve.classes["default"].get("3")


def test_a_few_examples_of_a_weighted_class_bring_more_like_them():
    bought = []
    for weights in ({}, {"3": 5}):
        sieve = Sieve(class_weights=weights, audit_share=0, learner="softmax")
        features, labels = points(400, 0, classes=4)
        known = (labels < 3) | (np.cumsum(labels == 3) <= 3)
        sieve.ask(features[known], label=labels[known])
        features, labels = points(2_000, 1, classes=4)
        kept = (labels < 3) | (np.cumsum(labels == 3) <= 20)
        learn(sieve, features[kept], labels[kept])
        bought.append(sieve.classes["default"]["3"] - 3)
    assert bought[0] < 15 <= bought[1]
    sieve.rename_class("3", "rare")
    model = sieve.model.tasks["default"]
    assert model.class_weights[model.classes.index("rare")] == 5


def test_the_balanced_objective_raises_a_thin_classes_recall_and_is_stored():
    features, labels = points(900, 0, spread=2)
    known, (others, truth), recalls = (labels > 0) | (np.arange(900) < 30), points(900, 1, spread=2), []
    for objective in ("accuracy", "balanced"):
        sieve = Sieve(objective=objective, rate=0)
        sieve.ask(features[known], label=labels[known])
        recalls.append(accuracy(sieve, others[truth == 0], truth[truth == 0]))
    assert recalls[1] > recalls[0] + 0.1
    reloaded = Predictor(unpack(pack(sieve.model))).probabilities(others)
    assert np.array_equal(reloaded, Predictor(sieve.model).probabilities(others))


def test_classes_that_differ_only_among_extreme_readings_are_told_apart():
    def readings(count, seed):
        features, labels = np.random.default_rng(seed).normal(size=(count, 4)), np.zeros(count, int)
        labels[::10], labels[::20] = 1, 2
        features[:, 0] += np.array([0, 1e3, 1e6])[labels] * (1 + features[:, 1] ** 2)
        return features, labels

    sieve = Sieve(rate=0.05, objective="balanced")
    for batch in range(4):
        learn(sieve, *readings(400, batch))
    features, labels = readings(2_000, 9)
    assert min(accuracy(sieve, features[labels == each], labels[labels == each]) for each in range(3)) > 0.9


@pytest.mark.parametrize("settings", [{"objective": "f1"}, {"class_weights": {"a": 0}}, {"target_accuracy": 95}])
def test_a_goal_that_makes_no_sense_is_refused_by_name(settings):
    with pytest.raises(LabelsieveError, match=next(iter(settings))):
        Sieve(**settings)
