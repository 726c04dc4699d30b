import numpy as np
import pytest

from labelsieve import Sieve
from tests.learning.worlds import CENTRES, accuracy, learn, points


def spend(sieve, batches, *, meaning=(0, 1, 2, 3), rows=500, **shape):
    counts = []
    for batch in batches:
        features, labels = points(rows, batch, **shape)
        counts.append(len(learn(sieve, features, np.take(meaning, labels))))
    return counts


@pytest.mark.parametrize("meaning", [(1, 0, 2), (1, 1, 2), (3, 1, 2)], ids=["swapped", "merged", "renamed"])
@pytest.mark.slow
def test_a_change_of_meaning_raises_spending_and_sets_old_labels_aside(meaning):
    sieve = Sieve()
    before = spend(sieve, range(12), spread=0.8)
    during = spend(sieve, range(12, 26), meaning=meaning, spread=0.8)
    features, labels = points(500, 99, spread=0.8)
    # A calm stream has bursts too, whenever an audit is missed.
    assert np.median(during[:7]) > 2 * np.median(before[5:])
    assert sieve.stats.drifts
    nearest = np.square(features[:, None] - CENTRES[:3]).sum(axis=2).argmin(axis=1)
    best_possible = np.mean(np.take(meaning, nearest) == np.take(meaning, labels))
    assert accuracy(sieve, features, np.take(meaning, labels)) > best_possible - 0.03


@pytest.mark.slow
def test_spending_dies_down_on_classes_that_overlap_and_a_new_class_is_still_found():
    sieve = Sieve(learner="softmax")
    counts = spend(sieve, range(30), spread=2.5, rows=1_000)
    assert 0 < sum(counts[-5:]) < sum(counts[:5]) / 4
    assert not sieve.stats.drifts
    later = spend(sieve, range(30, 33), spread=2.5, classes=4, rows=1_000)
    assert "3" in sieve.model.tasks["default"].classes
    assert max(later) > 3 * counts[-1]


def test_spending_dies_down_while_there_is_only_one_class():
    counts = spend(Sieve(), range(25), classes=1, rows=1_000)
    assert 0 < counts[-1] < counts[0] / 5


@pytest.mark.slow
def test_samples_that_come_singly_get_their_share_on_a_plateau():
    sieve = Sieve(learner="softmax")
    spend(sieve, range(12), spread=2.5, rows=1_000)
    features = points(300, 99, spread=2.5)[0]
    reasons = [each["reason"] for row in features for each in sieve.ask(row[None]).requests]
    assert 3 <= reasons.count("informative") < 60


@pytest.mark.slow
def test_wrong_labels_are_not_taken_for_drift():
    sieve, rng = Sieve(rate=0.1), np.random.default_rng(0)
    for batch in range(20):
        features, labels = points(300, batch)
        learn(sieve, features, (labels + (rng.random(300) < 0.25) * rng.integers(1, 3, 300)) % 3)
    assert not sieve.stats.drifts
    assert accuracy(sieve, *points(300, 99)) > 0.93
