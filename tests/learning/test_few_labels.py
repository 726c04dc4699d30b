import numpy as np

from labelsieve import Sieve
from tests.learning.worlds import accuracy


def test_the_first_picks_are_one_typical_row_of_each_cluster():
    rng = np.random.default_rng(0)
    clusters = np.repeat(np.arange(10), 60)
    features = np.vstack([3 * np.eye(10)[clusters] + 0.3 * rng.normal(size=(600, 10)), 3 * rng.normal(size=(20, 10))])
    picks = [int(each["sample_id"]) for each in Sieve(max_labels=10).ask(features).requests]
    assert max(picks) < 600
    assert sorted(clusters[picks]) == list(range(10))


def test_unlabelled_rows_move_the_border_into_the_gap_between_classes():
    """Two long bands, labelled at opposite ends."""
    rng = np.random.default_rng(0)
    labels = np.arange(600) % 2
    features = np.column_stack([rng.uniform(-1, 1, 600), labels + 0.05 * rng.normal(size=600)])
    features[:6, 0] = np.where(labels[:6], 0.6, -0.6) + 0.05 * rng.normal(size=6)
    features = np.column_stack([features[:, :1].repeat(2, axis=1), features[:, 1]])
    given, sure = [str(label) if row < 6 else None for row, label in enumerate(labels)], {}
    for teacher in (None, False):
        sieve = Sieve(rate=0, teacher=teacher, context=False)
        sieve.ask(features, label=given)
        sure[teacher] = accuracy(sieve, features, labels)
    assert sure[None] > sure[False] + 0.05
