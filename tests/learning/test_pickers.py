"""Pickers of `auto` in the worlds that they are for. The others are in test_rare_classes."""

import numpy as np
import pytest

from labelsieve import Sieve


def sides(count, seed):
    """Two classes, on either side of zero in the first feature."""
    features = np.random.default_rng(seed).uniform(-1, 1, size=(count, 2))
    return features, (features[:, 0] > 0).astype(int)


def taught(count, **settings):
    sieve, (features, labels) = Sieve(audit_share=0, context=False, **settings), sides(count, 0)
    sieve.ask(features, id=[f"known {row}" for row in range(count)], label=labels)
    return sieve


def picked_rows(sieve, features, **columns):
    requests = sieve.ask(features, id=np.arange(len(features)), **columns).requests
    return np.array([int(each["sample_id"]) for each in requests])


@pytest.mark.parametrize("known", [24, 200])
def test_picks_lie_at_the_border_between_classes(known):
    features, _ = sides(1_000, 1)
    picks = picked_rows(taught(known, rate=0.02), features)
    assert len(picks) >= 20
    assert np.mean(np.abs(features[picks, 0]) < 0.25) > 0.8


def test_a_recording_is_also_asked_about_where_the_model_is_sure():
    """It crosses the border in its first fifth, and then stays well inside one class."""
    features, _ = sides(1_000, 1)
    features[:, 0] = np.r_[np.linspace(-0.3, 0.3, 200), np.full(800, 0.7)]
    picks = picked_rows(taught(200, rate=0.02), features, source="m", time=np.arange(1_000))
    assert set(picks // 200) == set(range(5))
